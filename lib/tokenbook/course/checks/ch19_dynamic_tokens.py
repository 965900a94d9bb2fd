"""Checks for chapter 19: pooling, batch merges, LZW both ways, and every spelling of a text."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tokenbook.course.checks.framework import Attempt, Call, Checks, brief
from tokenbook.course.checks.framework.compare import same

Random = np.random.Generator
Phrase = tuple[int, ...]

CHECKS = Checks()


def _expect_tuples(call: Call, want: list[Any], mistakes: Mapping[str, Any], other: str) -> None:
    """Like `expect`, but a phrase of the wrong length is a wrong value, and not a wrong form."""

    def alike(got: Any, like: Any) -> bool:
        if isinstance(like, tuple):
            return isinstance(got, tuple) and all(np.isscalar(token) for token in got)
        return isinstance(got, list) and all(map(alike, got, like))

    known = any(same(call.value, result, 0) for result in (want, *mistakes.values()))
    if not known and alike(call.value, want):
        call.fail(other, f"expected: {brief(want)}")
    call.expect(want, mistakes)


mean_pool = CHECKS.exercise("mean_pool")


@mean_pool.part("values", points=2)
def _pool_values(attempt: Attempt, random: Random) -> None:
    for lengths in [2, 1], [3, 2, 1, 3], [2, 0, 3]:
        table = random.integers(1, 20, (5, 2)).astype(float)
        ids = np.array([random.permutation(5)[:3] for _ in lengths])
        sums = np.array([table[row[:n]].sum(axis=0) for row, n in zip(ids, lengths, strict=True)])
        counts, everything = np.maximum(lengths, 1)[:, None], table[ids].sum(axis=1)
        mistakes = {
            "You average the padding too. Use only a phrase's first `lengths` ids.": everything / 3,
            "The padding is still in the sum. Mask it first.": everything / counts,
            "You divide by M. Divide each phrase by its own length.": sums / 3,
            "This is the sum. Divide by the phrase's length.": sums,
            "A phrase of length 0 gives 0/0. It should give zeros.": np.where(
                np.array(lengths)[:, None] > 0, sums / counts, np.nan
            ),
        }
        for said, real in (
            ("Padding may be any id, and 0 is a real one. Go by `lengths`.", ids != 0),
            ("You take one id too many. Compare with `<`.", np.arange(3) <= np.c_[lengths]),
        ):
            mistakes[said] = (table[ids] * real[..., None]).sum(axis=1) / counts
        attempt(table, ids, np.array(lengths)).expect(sums / counts, mistakes)
    twice = "An id that occurs twice in a phrase counts twice."
    attempt(np.array([[3.0], [9.0]]), np.array([[0, 0, 1]]), np.array([3])).expect(
        np.array([[5.0]]), {twice: np.array([[6.0]])}
    )


_ACROSS = "You merge across words. The right-hand phrase must not begin with an id in `starts`."
_LEFT = "You test the left-hand phrase. A word's first token may be merged with what follows it."
_ONCE = "You merge a pair that occurs only once. Stop when none occurs twice."
_TIE = "Among equally frequent pairs, take the smallest, and not the first or the largest."
_JOINED = "You count a pair that spans the end of one row and the start of the next."
_ALONE = "Each row chooses its own merges. Count the pairs of the whole batch together."


def _merged(
    rows: list[list[int]], starts: set[int], merges: int, fault: str = "", largest: bool = False
) -> list[list[Phrase]]:
    """Merging by erasing the boundaries between tokens. With no `fault`, this is the oracle."""
    if fault == _ALONE:
        return [_merged([row], starts, merges)[0] for row in rows]
    cuts = [list(range(len(row) + 1)) for row in rows]

    def phrases() -> list[list[Phrase]]:
        return [[tuple(r[a:b]) for a, b in pairwise(c)] for r, c in zip(rows, cuts, strict=True)]

    for _ in range(merges):
        now = phrases()
        counted = [[phrase for row in now for phrase in row]] if fault == _JOINED else now
        counts = Counter(
            pair
            for row in counted
            for pair in pairwise(row)
            if fault == _ACROSS or pair[fault != _LEFT][0] not in starts
        )
        if (most := max(counts.values(), default=0)) < (1 if fault == _ONCE else 2):
            break
        tied = [pair for pair, count in counts.items() if count == most]
        best = max(tied) if largest else tied[0] if fault == _TIE else min(tied)
        for row, cut in zip(now, cuts, strict=True):
            for pair, (left, middle) in zip(pairwise(row), pairwise(list(cut)), strict=False):
                if pair == best and left in cut:
                    cut.remove(middle)
    return phrases()


merge_in_words = CHECKS.exercise("merge_in_words")


def _expect_merges(
    attempt: Attempt,
    rows: list[list[int]],
    starts: set[int],
    merges: int,
    other: str = "These are not the phrases that the three steps give. Follow them by hand.",
) -> None:
    faults = _ACROSS, _LEFT, _ONCE, _TIE, _JOINED, _ALONE
    mistakes = {fault: _merged(rows, starts, merges, fault) for fault in faults}
    mistakes["Among equally frequent pairs, take the smallest."] = _merged(
        rows, starts, merges, largest=True
    )
    mistakes["You stop after one merge. Count again, and go on."] = _merged(rows, starts, 1)
    call, want = attempt(rows, starts, merges), _merged(rows, starts, merges)
    _expect_tuples(call, want, mistakes, other)


@merge_in_words.part("batch", points=2)
def _batch(attempt: Attempt, random: Random) -> None:
    _expect_merges(attempt, [[1, 2, 3], [2, 3]], set(), 1)
    _expect_merges(attempt, [[4, 5, 1], [2, 1, 2]], set(), 0)
    _expect_merges(attempt, [[1, 2, 1, 2, 3], []], set(), 5)
    _expect_merges(attempt, [[3, 4, 3, 4], [1, 2, 1, 2]], set(), 1)
    _expect_merges(attempt, [[5, 6, 5, 6, 1], [2, 1, 2]], set(), 1)
    _expect_merges(attempt, [[1, 2, 3], [1, 2, 3]], set(), 2)
    _expect_merges(attempt, [[7, 7, 7, 7, 7]], set(), 1)
    _expect_merges(attempt, [[1, 2, 3, 4, 5]] * 2, set(), 9, "Here a phrase may have any length.")
    tie = "In a tie, compare the pairs (left, right), and not the joined phrases."
    _expect_merges(attempt, [[1, 4], [1, 2, 3], [5, 6]] * 2 + [[1, 2]], set(), 2, tie)


@merge_in_words.part("words", points=1)
def _words(attempt: Attempt, random: Random) -> None:
    _expect_merges(attempt, [[1, 2], [1, 2]], {1}, 1)
    _expect_merges(attempt, [[1, 2, 3], [1, 2, 3]], {1, 3}, 5)
    for merges in range(1, 13):
        _expect_merges(attempt, random.integers(4, size=(3, 9)).tolist(), {0}, merges)


_V, _STOP = 10, 0
_LONG = "An entry is too long. A phrase of `longest` tokens defines nothing."
_FULL = "The table grows past `capacity`. When it is full, use it but add nothing."
_AFTER = "An entry begins with `stop`. That id is in no entry."
_BEFORE = "An entry ends with `stop`. That id is in no entry."
_GIVEN = "Use the `V` and `stop` that you are given. Here 0 is an ordinary token."
_TABLE_FAULTS = _LONG, _FULL, _AFTER, _BEFORE


def _defines(entry: Phrase, size: int, longest: int, capacity: int, fault: str) -> bool:
    broken = len(entry) > longest, size >= capacity, entry[0] == _STOP, entry[-1] == _STOP
    return not any(b and fault != rule for b, rule in zip(broken, _TABLE_FAULTS, strict=True))


def _encoded(ids: list[int], longest: int, capacity: int, fault: str = "") -> list[int]:
    """By search for the longest known prefix."""
    table: list[Phrase] = [(token,) for token in range(_V)]
    rest, codes = tuple(ids), []
    while rest:
        match = max((entry for entry in table if rest[: len(entry)] == entry), key=len)
        codes.append(table.index(match))
        if _defines(entry := rest[: len(match) + 1], len(table) - _V, longest, capacity, fault):
            table.append(entry)
        rest = rest[len(match) :]
    return codes


def _decoded(codes: list[int], longest: int, capacity: int, fault: str = "") -> list[Phrase] | None:
    """An entry is a span of the text, copied token by token, so it may overlap its own copy."""
    text: list[int] = []
    spans: list[range] = []
    phrases: list[Phrase] = []
    for code in codes:
        start, last = len(text), phrases[-1] if phrases else ()
        ends = _STOP if code == _STOP else _V  # no rule cares which other token it is
        if last and _defines((*last, ends), len(spans), longest, capacity, fault):
            spans.append(range(start - len(last), start + 1))
        if not 0 <= code < _V + len(spans):
            return None
        if code < _V:
            text.append(code)
        else:
            for place in spans[code - _V]:
                text.append(text[place])
        phrases.append(tuple(text[start:]))
    return phrases


def _plain_texts(random: Random) -> list[tuple[list[int], int, int]]:
    texts = [[1, 2, 1, 2], [1, 2, 3, 2, 3, 1, 2], [1, 2, 1, 2, 1, 2, 1], [3] * 6, [4], []]
    texts += random.integers(1, 3, (6, 24)).tolist()
    return [(text, 99, 99) for text in texts]


def _limited_texts(random: Random) -> list[tuple[list[int], int, int]]:
    cases = [([1] * 9, 2, 99), ([1, 2, 1, 2, 2, 1], 9, 1), ([0, 1, 2, 1, 2], 9, 9)]
    cases += [([3, 0, 3, 0], 9, 9), ([1, 2] * 6, 2, 9), ([1] * 4 + [2] * 4, 2, 9)]
    cases += [([3, 0, 1, 2, 1, 2], 9, 9)]
    for _ in range(30):
        text = random.choice(3, 30, p=[0.1, 0.6, 0.3]).tolist()
        cases.append((text, int(random.integers(1, 5)), int(random.integers(12))))
    return cases


lzw_encode = CHECKS.exercise("lzw_encode")


def _expect_codes(attempt: Attempt, ids: list[int], longest: int, capacity: int) -> None:
    want = _encoded(ids, longest, capacity)
    mistakes = {fault: _encoded(ids, longest, capacity, fault) for fault in _TABLE_FAULTS}
    mistakes |= {
        "The last phrase is never sent. Send it when the text ends.": want[:-1],
        "An entry may have exactly `longest` tokens.": _encoded(ids, longest - 1, capacity),
        "The table fills too soon. `capacity` counts hypertokens alone.": _encoded(
            ids, longest, capacity - _V
        ),
        "The first hypertoken's id is `V` itself.": [code + (code >= _V) for code in want],
        "Hypertokens' ids begin at `V`, after the tokens'.": [c - _V * (c >= _V) for c in want],
    }
    attempt(ids, _V, longest, capacity, _STOP).expect(want, mistakes)


@lzw_encode.part("codes", points=2)
def _codes(attempt: Attempt, random: Random) -> None:
    for case in _plain_texts(random):
        _expect_codes(attempt, *case)


@lzw_encode.part("limits", points=1)
def _encode_limits(attempt: Attempt, random: Random) -> None:
    for case in _limited_texts(random):
        _expect_codes(attempt, *case)
    call, want = attempt([0, 1, 0, 1, 3, 1, 3, 1], 4, 4, 9, 3), [0, 1, 4, 3, 1, 3, 1]
    if not same(call.value, want, 0):
        call.fail(_GIVEN, f"expected: {want}")


_EARLY = "A code may be the very entry that it completes. It then ends with its own first token."

lzw_decode = CHECKS.exercise("lzw_decode", errors=dict.fromkeys(("IndexError", "KeyError"), _EARLY))


def _expect_phrases(attempt: Attempt, codes: list[int], longest: int, capacity: int) -> None:
    call, want = attempt(codes, _V, longest, capacity, _STOP), _decoded(codes, longest, capacity)
    faulty = {fault: _decoded(codes, longest, capacity, fault) for fault in _TABLE_FAULTS}
    mistakes: dict[str, object] = {
        fault: wrong for fault, wrong in faulty.items() if wrong is not None
    }
    if want is None:
        if call.value is not None:
            named = (fault for fault, wrong in mistakes.items() if repr(wrong) == repr(call.value))
            call.fail(next(named, "One of these codes is not defined yet. Return None."))
        return
    if call.value is None and not codes:
        call.fail("No codes stand for no phrases. Return an empty list.")
    if call.value is None:
        call.fail(f"Every one of these codes is defined. {_EARLY}")
    flat = [token for phrase in want for token in phrase]
    mistakes["Return one tuple for each code, and not the flat text."] = flat
    if len(codes) > 1 and want[-1] == (*want[-2], want[-2][0]):
        said = "The unfinished entry ends with its own first token, and not with its last."
        mistakes[said] = [*want[:-1], (*want[-2], want[-2][-1])]
    if _V in codes and isinstance(call.value, list) and repr((_V,)) in map(repr, call.value):
        call.fail("`V` is the first hypertoken's id, and not a token.")
    other = (
        "Your table differs. An entry is one phrase plus the first token of the next,"
        " and is added even if the table holds it already."
    )
    _expect_tuples(call, want, mistakes, other)


@lzw_decode.part("phrases", points=2)
def _phrases(attempt: Attempt, random: Random) -> None:
    for ids, longest, capacity in _plain_texts(random):
        _expect_phrases(attempt, _encoded(ids, longest, capacity), longest, capacity)


@lzw_decode.part("limits", points=2)
def _decode_limits(attempt: Attempt, random: Random) -> None:
    for ids, longest, capacity in _limited_texts(random):
        _expect_phrases(attempt, _encoded(ids, longest, capacity), longest, capacity)
    for codes in [1, 2, 1, 2, 12], [1, 2, 11, 12], [1, 2, 3, 12], [0, 10], [10], [1, 11]:
        for capacity in 9, 2:
            _expect_phrases(attempt, codes, 2, capacity)
    call = attempt([0, 1, 3, 1, 2, 4, 5], 4, 4, 9, 3)
    phrases = [(0,), (1,), (3,), (1,), (2,), (0, 1), (1, 2)]
    if not same(call.value, phrases, 0):
        call.fail(_GIVEN, f"expected: {phrases}")


def _given_decode(
    codes: list[int], V: int, longest: int, capacity: int, stop: int
) -> list[Phrase] | None:
    return _decoded(list(codes), longest, capacity)  # the checks always pass _V and _STOP


def _given_encode(ids: list[int], V: int, longest: int, capacity: int, stop: int) -> list[int]:
    return _encoded(ids, longest, capacity)


spellings = CHECKS.exercise(
    "spellings",
    given={"lzw_encode": _given_encode, "lzw_decode": _given_decode},
    errors={"RecursionError": "Give up on a branch as soon as it stops matching the text."},
)


def _spellings(ids: list[int], longest: int, capacity: int) -> list[list[int]]:
    """Breadth first, trying every code that could exist."""
    found: list[list[int]] = []
    level: list[list[int]] = [[]]
    while level:
        read = [(codes, _decoded(codes, longest, capacity)) for codes in level]
        texts = [(codes, [*chain(*phrases)]) for codes, phrases in read if phrases is not None]
        found += [codes for codes, text in texts if text == ids]
        alive = [c for c, text in texts if len(text) < len(ids) and text == ids[: len(text)]]
        level = [[*codes, code] for codes in alive for code in range(_V + len(codes))]
    return sorted(found)


@spellings.part("every_one", points=4)
def _every_spelling(attempt: Attempt, random: Random) -> None:
    cases = [([1, 2, 1, 2], 4, 9), ([1, 1, 1], 4, 9), ([1, 2] * 3, 2, 9), ([1] * 5, 4, 2)]
    cases += [([1, 0, 1, 0], 4, 9), ([], 4, 9), ([1] * 6, 2, 9)]
    cases += [(text, 3, 5) for text in random.integers(1, 3, (3, 7)).tolist()]
    for ids, longest, capacity in cases:
        want = _spellings(ids, longest, capacity)
        cuts = [_decoded(codes, longest, capacity) for codes in want]
        mistakes = {
            "This is only the encoder's spelling. A model may choose shorter phrases.": [
                _encoded(ids, longest, capacity)
            ],
            "You miss the code that arrives while it is being defined.": [
                codes for codes in want if not _uses_newest(codes, longest, capacity)
            ],
            "Two entries can hold the same phrase. Each of their codes makes a spelling.": [
                codes for i, codes in enumerate(want) if cuts[i] not in cuts[:i]
            ],
            "Two codes for one phrase make two spellings. Keep both.": [
                codes for i, codes in enumerate(want) if cuts[i] not in cuts[i + 1 :]
            ],
            _LONG: _spellings(ids, longest + 1, capacity),
        }
        if not ids:
            mistakes = {"The empty text has one spelling, so return `[[]]`.": []}
        call = attempt(ids, _V, longest, capacity, _STOP)
        got = call.value
        if (
            isinstance(got, list)
            and got != want
            and sorted(map(str, got)) == sorted(map(str, want))
        ):
            call.fail("These are the right spellings. Sort them.")
        call.expect(want, mistakes)


def _uses_newest(codes: list[int], longest: int, capacity: int) -> bool:
    """Whether some code would have been refused one position sooner, even as the newest."""
    return any(
        code >= _V and _decoded([*codes[: i - 1], code], longest, capacity) is None
        for i, code in enumerate(codes)
    )
