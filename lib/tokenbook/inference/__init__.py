"""Loading a model and generating from it: prefill, cached decode, sampling and stopping."""

from tokenbook.inference.decoder import CachedDecoder
from tokenbook.inference.detokenizer import Completion, DraftCounts, TextStream
from tokenbook.inference.forms import json_object, one_of
from tokenbook.inference.language_model import LanguageModel, generate_constrained
from tokenbook.inference.loading import load
from tokenbook.inference.sampling import Sampling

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
