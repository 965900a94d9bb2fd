"""Needle-in-a-haystack tasks, with distractors: as bare tokens, or as English or Chinese text.

One seed gives the same facts and questions at every length and for any number of look-alikes, so
that two conditions differ in one thing only. The people are invented.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, cycle
from typing import Self

import numpy as np

from tokenbook.core.errors import InputError, check_choice, check_integer, check_seed
from tokenbook.data.tasks.lookup_words import WORDS

NAMES = 32  # bare tokens: this many first names, then as many surnames, then as many values
VOCAB_SIZE = 3 * NAMES
MOST_TOKENS = 1_000_000
MOST_LOOKALIKES = 7

Line = Sequence[int]


@dataclass(frozen=True, eq=False)
class Haystack:
    """T tokens with facts spread evenly from the start to the end, and Q questions about them."""

    tokens: np.ndarray  # [T]
    positions: np.ndarray  # [T]
    filler: np.ndarray  # [T], true for a token of filler
    needles: np.ndarray  # [Q], the index in `tokens` of each answer
    questions: Sequence[Line]  # each stops just before its answer
    choices: np.ndarray  # [Q, choices], the tokens among which each answer is picked

    @property
    def answers(self) -> np.ndarray:
        """The right token for each question."""
        return self.tokens[self.needles]

    def masked(self) -> Self:
        """The haystack with its filler masked from attention. The rest keeps its positions."""
        kept = ~self.filler
        return replace(
            self,
            tokens=self.tokens[kept],
            positions=self.positions[kept],
            filler=self.filler[kept],
            needles=np.cumsum(kept)[self.needles] - 1,
        )

    def removed(self) -> Self:
        """The haystack with its filler deleted, and the gaps closed."""
        rest = self.masked()
        return replace(rest, positions=np.arange(len(rest.tokens)))


def token_haystack(length: int, lookalikes: int = 0, seed: int = 0) -> Haystack:
    """Five facts, each a line of first name, surname and value, in at most `length` tokens.

    Each has `lookalikes` lines that share one of its names. Filler shares no name with any.
    """
    _check(length, lookalikes, seed)
    random, Q = np.random.default_rng(seed), 5
    firsts, lasts, values = (NAMES * part + random.permutation(NAMES) for part in range(3))
    facts = [[firsts[q], lasts[q], values[q]] for q in range(Q)]

    def stranger() -> list[int]:
        return [part[random.integers(Q, NAMES)] for part in (firsts, lasts, values)]

    alike = [stranger() for _ in range(MOST_LOOKALIKES * Q)]
    for i, line in enumerate(alike):
        line[i % 2] = facts[i % Q][i % 2]
    filler = (stranger() for _ in count())
    used = alike[: lookalikes * Q]
    parts = _arrange(([], []), [(fact, 2) for fact in facts], used, filler, length, seed)
    return Haystack(*parts, [fact[:2] for fact in facts], np.tile(np.sort(values), (Q, 1)))


def text_haystack(
    encode: Callable[[str], list[int]],
    length: int,
    lookalikes: int = 0,
    seed: int = 0,
    language: str = "en",
) -> Haystack:
    """Twelve facts, each of its own kind, in whole sentences that take at most `length` tokens.

    Questions 0 to 11 repeat each fact's words, and 12 to 23 reword them. Each fact has `lookalikes`
    sentences that say the same of someone else, with another value. Filler is about other things.
    """
    _check(length, lookalikes, seed)
    check_choice("language", language, WORDS)
    random, words = np.random.default_rng(seed), WORDS[language]
    people, F = random.permutation(words.people), len(words.kinds)
    facts, reworded, choices, alike = [], [], [], []
    for person, kind in zip(people, random.permutation(F), strict=False):
        says, asks, listed = words.kinds[kind]
        values = _distinct([encode(words.space + v) for v in random.permutation(listed.split())])
        who = [person, *random.choice(people[F:], MOST_LOOKALIKES, replace=False)]
        starts = [encode(words.space + says.format(name)) for name in who]
        ends = chain(values[:1], cycle(values[1:]))
        lines = [start + next(ends) + encode(words.stop) for start in starts]
        facts.append((lines[0], len(starts[0])))
        alike.append(lines[1:])
        reworded.append(encode(words.space + asks.format(person)))
        choices.append(np.resize(sorted(value[0] for value in values), len(listed.split())))

    def sentence() -> list[int]:
        phrases = (words.space + part[random.integers(len(part))] for part in words.filler)
        return encode("".join(phrases) + words.stop)

    used = [lines[i] for i in range(lookalikes) for lines in alike]
    frame, filler = (encode(words.title), encode(words.lead_in)), (sentence() for _ in count())
    tokens, positions, spare, needles = _arrange(frame, facts, used, filler, length, seed)
    questions = [line[:answer] for line, answer in facts] + reworded
    return Haystack(tokens, positions, spare, np.tile(needles, 2), questions, np.array(choices * 2))


def _distinct(values: list[list[int]]) -> list[list[int]]:
    """An answer is a value's first token, which may be part of a character. Keep one of each."""
    kept = list({value[0]: value for value in values if value}.values())
    if len(kept) < 2:
        raise InputError(
            "This tokenizer starts every value with the same token, so no answer can be told "
            "from another. Use one whose tokens are longer than a byte."
        )
    return kept


def _arrange(
    frame: tuple[Line, Line],
    facts: Sequence[tuple[Line, int]],
    alike: Sequence[Line],
    filler: Iterator[Line],
    length: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give each line a depth, and sort. A fact comes with the index of its answer."""
    lines = [*(line for line, _ in facts), *alike, *frame]
    room, needed = length - sum(map(len, lines)), len(lines)
    if room < 0:
        raise InputError(
            f"With no filler at all this haystack takes {length - room} tokens, and the length is "
            f"{length}. Make it longer, or ask for fewer look-alikes."
        )
    while (room := room - len(line := next(filler))) >= 0:
        lines.append(line)
    scattered = np.random.default_rng([seed, 1]).random(len(alike))
    even = np.linspace(0, 1, len(lines) - needed + 2)[1:-1]
    order = np.argsort(np.r_[np.linspace(0, 1, len(facts)), scattered, -1, 2, even], kind="stable")
    sizes = np.array([len(lines[i]) for i in order])
    starts = (np.cumsum(sizes) - sizes)[np.argsort(order)]
    tokens = np.array([token for i in order for token in lines[i]], np.int32)
    needles = starts[: len(facts)] + [answer for _, answer in facts]
    return tokens, np.arange(len(tokens)), np.repeat(order >= needed, sizes), needles


def _check(length: int, lookalikes: int, seed: int) -> None:
    check_integer("length", length, 1, MOST_TOKENS)
    check_integer("lookalikes", lookalikes, 0, MOST_LOOKALIKES)
    check_seed(seed)
