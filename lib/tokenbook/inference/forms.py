"""Forms, the grammars of constrained decoding: one of some strings, or a flat JSON object.

A form is an automaton over bytes, not over characters, because a token may end inside a character.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tokenbook.core.errors import InputError, check_integer
from tokenbook.tokenization.base import check_text

MAX_STATES = 20_000
MAX_DIGITS = 18  # so that every integer fits 64 bits
Field: TypeAlias = type | Sequence[str]

_DIGITS, _HEX, _TAIL = b"0123456789", b"0123456789abcdefABCDEF", range(0x80, 0xC0)
# The well-formed UTF-8 characters of two to four bytes: what each byte of one may be.
_MULTIBYTE = (
    (range(0xC2, 0xE0), _TAIL),
    ([0xE0], range(0xA0, 0xC0), _TAIL),
    ([*range(0xE1, 0xED), 0xEE, 0xEF], _TAIL, _TAIL),
    ([0xED], range(0x80, 0xA0), _TAIL),
    ([0xF0], range(0x90, 0xC0), _TAIL, _TAIL),
    (range(0xF1, 0xF4), _TAIL, _TAIL, _TAIL),
    ([0xF4], range(0x80, 0x90), _TAIL, _TAIL),
)


@dataclass(frozen=True, eq=False)
class Form:
    """A finite automaton (DFA). It starts in state 0, and `moves[state][byte]` is the next.

    A byte with no move breaks the form. The text is whole in the `final` states.
    """

    moves: Sequence[Mapping[int, int]]
    final: frozenset[int]

    def after(self, state: int, data: bytes) -> int | None:
        """The state after reading `data`, or None if it breaks the form."""
        for byte in data:
            if byte not in self.moves[state]:
                return None
            state = self.moves[state][byte]
        return state


def one_of(choices: Sequence[str]) -> Form:
    """Exactly one of `choices`. Include the space with which a word would start, if any.

    Args:
        choices: A list or tuple of the texts that the model may write, such as `[" yes", " no"]`,
            of up to about 20,000 bytes in all.

    Returns:
        A form to pass as `form` to `LanguageModel.generate` or `generate_constrained`.
    """
    builder = _Builder()
    ends = [end for choice in _checked(choices) for end in builder.text([0], choice)]
    return Form(builder.moves, frozenset(ends))


def json_object(fields: Mapping[str, Field]) -> Form:
    """A JSON object on one line, with these keys in this order.

    Each field is `str`, `int` (of up to 18 digits), `bool`, or a list of the strings it may be.

    Args:
        fields: Each key and what it may hold, as in `{"name": str, "size": ["S", "M", "L"]}`. There
            is at least one, and the model must write them all.

    Returns:
        A form to pass as `form` to `LanguageModel.generate` or `generate_constrained`.
    """
    if not isinstance(fields, Mapping) or not fields:
        raise InputError('Give the fields as a dict, such as {"name": str, "age": int}.')
    builder, ends = _Builder(), [0]
    for i, (key, kind) in enumerate(fields.items()):
        check_text(key)
        (start,) = builder.text(ends, f"{', ' if i else '{'}{_quoted(key)}: ")
        if kind is str:
            ends = builder.string(start)
        elif kind is int:
            ends = builder.integer(start)
        elif kind is bool or isinstance(kind, list | tuple):
            words = ["true", "false"] if kind is bool else map(_quoted, _checked(kind))
            ends = [end for word in words for end in builder.text([start], word)]
        else:
            raise InputError(
                f"The field {key!r} must be str, int, bool or a list of strings, not {kind!r:.80}."
            )
    return Form(builder.moves, frozenset(builder.text(ends, "}")))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _checked(choices: object) -> list[str]:
    if not isinstance(choices, list | tuple) or not choices:
        raise InputError(f"Give a list of at least one string to choose from, not {choices!r:.80}.")
    for choice in choices:
        check_text(choice)
    return list(choices)


class _Builder:
    """Builds the automaton. Each method goes on from given states, and returns its end states."""

    def __init__(self) -> None:
        self.moves: list[dict[int, int]] = [{}]

    def step(
        self, sources: Sequence[int], allowed: Iterable[int], target: int | None = None
    ) -> int:
        """Add a transition on each `allowed` byte to `target`, by default a new state."""
        if target is None:
            target = len(self.moves)
            check_integer("The size of the form, about its bytes,", target + 1, 1, MAX_STATES)
            self.moves.append({})
        for source in sources:
            self.moves[source].update(dict.fromkeys(allowed, target))
        return target

    def text(self, sources: Sequence[int], text: str) -> list[int]:
        """Fixed text. Texts that start alike share their first states."""
        for byte in text.encode():
            sources = [self.moves[sources[0]].get(byte) or self.step(sources, [byte])]
        return list(sources)

    def integer(self, start: int) -> list[int]:
        signed = [start, self.step([start], b"-")]
        ends = [self.step(signed, b"0"), self.step(signed, _DIGITS[1:])]
        for _ in range(MAX_DIGITS - 1):
            ends.append(self.step(ends[-1:], _DIGITS))
        return ends

    def string(self, start: int) -> list[int]:
        inside = self.step([start], b'"')
        self.step([inside], set(range(0x20, 0x80)) - set(b'"\\'), inside)
        for character in _MULTIBYTE:
            self._chain(inside, character, inside)
        escape = self.step([inside], b"\\")
        self.step([escape], b'"\\/bfnrt', inside)
        code = self.step([escape], b"u")  # never a surrogate, which alone would not be text
        self._chain(code, [set(_HEX) - set(b"dD"), _HEX, _HEX, _HEX], inside)
        self._chain(code, [b"dD", _DIGITS[:8], _HEX, _HEX], inside)
        return [self.step([inside], b'"')]

    def _chain(self, state: int, sets: Sequence[Iterable[int]], target: int) -> None:
        for allowed in sets[:-1]:
            state = self.step([state], allowed)
        self.step([state], sets[-1], target)
