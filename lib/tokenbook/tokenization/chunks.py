"""Encode long text in chunks, because a tokenizer needs 100 bytes of memory or more a byte."""

import itertools
import re
from collections.abc import Callable, Iterator

CHUNK = 1 << 16
_CONTEXT = 256
_TRIES = 8
_WORD_EDGE = re.compile(r"(?<=\w)(?=[ \n])|(?<=\w)(?=[,.;，。、])")


def cut_safely(text: str, encode: Callable[[str], list[int]]) -> Iterator[str]:
    """Yield chunks of `text`, cut only where the surrounding text encodes the same either way."""
    start = 0
    for near in range(CHUNK, len(text) - _CONTEXT, CHUNK):
        edges = (edge.start() for edge in _WORD_EDGE.finditer(text, near, near + CHUNK // 2))
        for cut in itertools.chain(itertools.islice(edges, _TRIES), range(near, near + _TRIES)):
            before, after = text[cut - _CONTEXT : cut], text[cut : cut + _CONTEXT]
            if encode(before) + encode(after) == encode(before + after):
                yield text[start:cut]
                start = cut
                break
    yield text[start:]
