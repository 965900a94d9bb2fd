"""A value found in a text, in canonical form, and how one is matched with another."""

import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

# One character for one, so that offsets in the normalized text hold in the original.
_NORMALIZED = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"}
_NORMALIZED |= str.maketrans(
    "\u3000\xa0\u2009\u202f\u2212\u2010\u2011\u2013\u2019￥￡", "    ----'¥£"
)
_COMMON = """
a about according after all also although an and answer any as at based because before both but by
can could dear did do does each either every first for from he hello her here his how however i if
in is it its let many maybe more most mr mrs ms my neither next no none not note nothing now of ok
on once one only or otherwise our per perhaps please see she since so some sorry such sure thank
thanks that the their then there therefore these they this those thus to under unfortunately unless
until upon was we well what when where which while who why with within without yes you your
"""
COMMON_WORDS = frozenset(_COMMON.split())

Details = tuple[frozenset[Hashable], ...]


class Value(NamedTuple):
    """A value's span in the text, what it may mean, and the vaguer values that it implies."""

    start: int
    end: int
    meanings: tuple[Hashable, ...]
    implies: tuple[Hashable, ...] = ()
    details: Details = ()
    """The nouns counted, and the unit of a rate. They must overlap where both texts give them."""


def unmatched(claimed: Iterable[Value], given: Iterable[Value]) -> list[Value]:
    """The claimed values that none of those given means or implies."""
    known: dict[Hashable, set[Details]] = {}
    for value in given:
        for meaning in *value.meanings, *value.implies:
            known.setdefault(meaning, set()).add(value.details)
    return [
        value
        for value in claimed
        if not any(
            all(a & b for a, b in zip(value.details, found, strict=False) if a and b)
            for meaning in value.meanings
            for found in known.get(meaning, ())
        )
    ]


def normalize(text: str) -> str:
    """`text` with full-width digits, letters and signs in their usual forms, at the same length."""
    return text.translate(_NORMALIZED)


def ascii_lower(text: str) -> str:
    """`text` with A to Z in lower case. Unlike `str.lower`, this keeps the length."""
    return re.sub("[A-Z]+", lambda found: found[0].lower(), text)


def blank(text: str, values: list[Value]) -> str:
    """`text` with a filler over each of `values`, so that no later search reads them again."""
    characters = list(text)
    for value in values:
        characters[value.start : value.end] = "\0" * (value.end - value.start)
    return "".join(characters)
