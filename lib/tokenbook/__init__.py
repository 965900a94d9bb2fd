"""Tokenbook: how language models read, write and cost."""

import sys
from typing import TYPE_CHECKING

from tokenbook.core import TokenbookError, TokenbookWarning
from tokenbook.core.lazy import lazy_names
from tokenbook.core.notebooks import share_gpu

if TYPE_CHECKING:
    from tokenbook.data import load_corpus, read_text
    from tokenbook.inference import load
    from tokenbook.tokenization import load_tokenizer

__all__ = [
    "TokenbookError",
    "TokenbookWarning",
    "load",
    "load_corpus",
    "load_tokenizer",
    "read_text",
]

if "ipykernel" in sys.modules:
    share_gpu()

__getattr__ = lazy_names(
    __name__,
    {
        "load": "inference",
        "load_corpus": "data",
        "load_tokenizer": "tokenization",
        "read_text": "data",
    },
)
