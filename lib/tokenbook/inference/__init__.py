"""Loading a model and generating from it: prefill, cached decode, sampling and stopping."""

from tokenbook.inference.decoder import CachedDecoder
from tokenbook.inference.decoder import UncachedDecoder as UncachedDecoder
from tokenbook.inference.detokenizer import Completion, DraftCounts, TextStream
from tokenbook.inference.forms import json_object, one_of
from tokenbook.inference.language_model import LanguageModel, generate_constrained
from tokenbook.inference.loading import load
from tokenbook.inference.roofline import Roofline as Roofline
from tokenbook.inference.roofline import cache_bytes as cache_bytes
from tokenbook.inference.roofline import measure_roofline as measure_roofline
from tokenbook.inference.roofline import step_work as step_work
from tokenbook.inference.sampling import Sampling
from tokenbook.inference.timing import Speed as Speed
from tokenbook.inference.timing import time_generation as time_generation

__all__ = [
    "CachedDecoder",
    "Completion",
    "DraftCounts",
    "LanguageModel",
    "Sampling",
    "TextStream",
    "generate_constrained",
    "json_object",
    "load",
    "one_of",
]
