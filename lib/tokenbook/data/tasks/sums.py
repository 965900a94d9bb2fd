"""Sums of the digits 0 to 4, modulo 5, answered directly or with a chain of thought.

In a scrambled sum each new total is replaced by its entry in a table. Order then matters, and the
digits can no longer be added all at once.

A problem is held out by its first four digits. So no test problem is in training, and none is the
beginning of a longer training problem, whose steps would give its answer away.
"""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from tokenbook.core.errors import InputError, check_choice, check_integer, check_number

BASE = 5
SYMBOLS = "01234_?=."  # one token each, so a digit is its own id
SCRAMBLE = (2, 0, 3, 4, 1)  # not of the form a * x + b, which would leave a weighted sum
STYLES = ("direct", "filler", "unread", "steps")
LONGEST = 8  # digits in a problem; a shorter question is padded with blanks

_OPENINGS = sorted(itertools.product(range(BASE), repeat=4), key=lambda d: zlib.crc32(bytes(d)))
_HELD_OUT = frozenset(_OPENINGS[: len(_OPENINGS) // 5])

Batch = tuple[Int[np.ndarray, "B T"], Int[np.ndarray, "B T"], Bool[np.ndarray, "B T"]]
"""The inputs, the target at each position, and the loss mask."""


def encode(text: str) -> list[int]:
    """The id of each character."""
    if unknown := set(text) - set(SYMBOLS):
        raise InputError(f"A sum is written in {SYMBOLS!r}, which lacks {min(unknown)!r}.")
    return [SYMBOLS.index(symbol) for symbol in text]


def training_problem(random: np.random.Generator, length: int) -> list[int]:
    """Random digits that do not begin with a held-out opening."""
    check_integer("length", length, 1, LONGEST)
    while True:
        digits = random.integers(BASE, size=length).tolist()
        if tuple(digits[:4]) not in _HELD_OUT:
            return digits


def held_out_problems(random: np.random.Generator, length: int) -> list[list[int]]:
    """One problem for each of the 125 held-out openings, with a random ending."""
    check_integer("length", length, 4, LONGEST)
    endings = random.integers(BASE, size=(len(_HELD_OUT), length - 4)).tolist()
    return [[*opening, *end] for opening, end in zip(sorted(_HELD_OUT), endings, strict=True)]


def running_totals(
    digits: Sequence[int], scrambled: bool = False, slips: Sequence[int] = ()
) -> list[int]:
    """The total after each digit. `slips[i]` is added to total i by mistake, and carried on."""
    if not set(digits) <= set(range(BASE)):
        raise InputError(f"A problem is a list of digits from 0 to {BASE - 1}, not {digits!r}.")
    if len(slips) not in (0, len(digits)):
        raise InputError(f"Give one slip for each of the {len(digits)} digits, or none.")
    table, totals = SCRAMBLE if scrambled else range(BASE), [0]
    for digit, slip in itertools.zip_longest(digits, slips, fillvalue=0):
        totals.append((table[(totals[-1] + digit) % BASE] + slip) % BASE)
    return totals[1:]


def write_out(
    digits: Sequence[int], style: str, scrambled: bool = False, slips: Sequence[int] = ()
) -> str:
    """A question, padded with blanks, and its reply."""
    check_choice("style", style, ("direct", "filler", "steps"))
    check_integer("The number of digits", len(digits), 1, LONGEST)
    totals = "".join(map(str, running_totals(digits, scrambled, slips)))
    scratch = {"direct": "", "filler": "." * len(digits), "steps": totals}[style]
    return f"{''.join(map(str, digits)):_<{LONGEST}}?{scratch}={totals[-1]}"


def reply_batch(
    random: np.random.Generator,
    style: str,
    size: int,
    scrambled: bool = False,
    slip_rate: float = 0,
) -> Batch:
    """Training problems of every length. Only the reply counts, and all styles have one shape.

    "unread" predicts the steps, but reads filler where they would stand. A generator in a given
    state gives the same problems in every style.
    """
    check_choice("style", style, STYLES)
    check_integer("size", size, 1)
    check_number("slip_rate", slip_rate, 0, 1)
    read, taught = ("filler", "steps") if style == "unread" else (style, style)
    tokens, targets = np.zeros((2, size, 2 * LONGEST + 2), np.int32)
    marked = np.zeros(tokens.shape, bool)
    slips = random.integers(1, BASE, (size, LONGEST)) * (random.random((size, LONGEST)) < slip_rate)
    for row, length in enumerate(random.integers(1, LONGEST + 1, size).tolist()):
        digits, slipped = training_problem(random, length), slips[row, :length].tolist()
        seen, wanted = (encode(write_out(digits, s, scrambled, slipped)) for s in (read, taught))
        end = len(seen) - 1
        tokens[row, :end], targets[row, :end] = seen[:-1], wanted[1:]
        marked[row, LONGEST:end] = True
    return tokens, targets, marked


def totals_batch(problems: Sequence[Sequence[int]], scrambled: bool = False) -> Batch:
    """A "?" and then the digits. The target at each digit is the total so far, never read back."""
    if len({len(digits) for digits in problems}) != 1:
        raise InputError("Give one or more problems, all of the same length.")
    targets = np.array([[0, *running_totals(digits, scrambled)] for digits in problems], np.int32)
    # With no mark for the start, rotary positions could not tell 3 from 3 3.
    tokens = np.array([[SYMBOLS.index("?"), *digits] for digits in problems], np.int32)
    return tokens, targets, tokens < BASE
