"""Checks for chapter 3: longest match, the language tax, superwords, Viterbi, expected counts."""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from tokenbook.course.checks.framework import Attempt, Checks, Mistake

Random = np.random.Generator
Pair = tuple[str, str]

CHECKS = Checks()


def _word(random: Random, longest: int, letters: str = "ab") -> str:
    return "".join(random.choice(list(letters), random.integers(1, longest + 1)))


def _cuts(word: str, pieces: Collection[str]) -> list[list[str]]:
    """Every way to spell `word`, by brute force."""
    if not word:
        return [[]]
    heads = [piece for piece in sorted(pieces) if word.startswith(piece)]
    return [[head, *rest] for head in heads for rest in _cuts(word[len(head) :], pieces)]


def _longest_first(word: str, pieces: Collection[str]) -> list[str]:
    return max(_cuts(word, {*pieces, *word}), key=lambda cut: list(map(len, cut)))


@contextmanager
def _at_most(lines: int, diagnosis: str) -> Iterator[None]:
    """Stop an answer once it has run so many of its own lines. Unlike a timer, this is exact."""
    count, earlier = itertools.count(), sys.gettrace()

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_globals.get("__name__") != "__main__":
            return None
        if next(count) > lines:
            raise Mistake(diagnosis)
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(earlier)


longest_match = CHECKS.exercise(
    "longest_match",
    forbid=("WordPiece",),
    errors={"empty": "Nothing matched here. A character that starts no piece stands alone."},
)


def _while_growing(word: str, pieces: Collection[str]) -> list[str]:
    cut: list[str] = []
    for letter in word:
        cut[-1:] = [cut[-1] + letter] if cut and cut[-1] + letter in pieces else [*cut[-1:], letter]
    return cut


@longest_match.part("cuts", points=2)
def _matches(attempt: Attempt, random: Random) -> None:
    cases = [
        ("abc", {"a", "b", "c", "ab", "bc"}),
        ("abcd", {"a", "b", "c", "d", "abc"}),
        ("abcde", {"a", "b", "c", "d", "e", "ab", "bcde"}),
        ("ab", {"a", "b", "ab"}),
        ("床前明月", {"床", "明月"}),
        ("", {"a"}),
        (" To be", {" To", " to", " be"}),
        ("unquestionableness", {"un", "unquestionable", "unquestionableness"}),
        *((_word(random, 9), {_word(random, 4) for _ in range(6)}) for _ in range(20)),
    ]
    for word, pieces in cases:
        want = _longest_first(word, pieces)
        mirrored = _longest_first(word[::-1], {piece[::-1] for piece in pieces})
        mistakes = {
            "You match from the right. Start at the left.": [p[::-1] for p in mirrored[::-1]],
            "You take the shortest piece that fits. Try the longest first, and "
            "remember that it may run to the end of the word.": list(word),
            "A longer piece fits. Do not stop at the first miss, or at a fixed length.": (
                _while_growing(word, pieces)
            ),
            "This cut has the fewest pieces, but longest match does not look ahead.": min(
                _cuts(word, {*pieces, *word}), key=len
            ),
            "A character that starts no piece is lost. It should stand alone.": [
                piece for piece in want if piece in pieces
            ],
        }
        if word == "abcd":  # here single letters come from another mistake
            mistakes = dict(list(mistakes.items())[2:])
        stuck = f"Your loop never ends on {word!r}. Move on by a character if nothing matches."
        with _at_most(200_000, stuck):
            call = attempt(word, pieces)
        call.expect_form(want)
        if "".join(map(str, call.value)) != word:
            mistakes["Your pieces do not join to give the word. Keep every character."] = call.value
        elif any(len(piece) > 1 and piece not in pieces for piece in call.value):
            mistakes["If no piece fits, take just one character, and try again."] = call.value
        else:
            mistakes["A longer piece fits. Try every length, the longest first."] = call.value
        call.expect(want, mistakes)


language_tax = CHECKS.exercise(
    "language_tax", errors={"KeyError": 'Each message has the keys "en" and `language`.'}
)


def _check_tax(
    attempt: Attempt,
    encode: Callable[[str], list[Any]],
    pairs: list[Pair],
    language: str,
    third: str = "",
) -> None:
    kept = [(english, other) for english, other in pairs if english != other]

    def ratio(size: Callable[[str], int], among: list[Pair]) -> float:
        return sum(size(other) for _, other in among) / sum(size(english) for english, _ in among)

    def tokens(text: str) -> int:
        return len(encode(text))

    tax = ratio(tokens, kept)
    wrong_taxes = {
        "Your ratio is upside down. English goes underneath.": 1 / tax,
        "This is the mean of each message's ratio. Divide one total by the other.": float(
            np.mean([ratio(tokens, [pair]) for pair in kept])
        ),
        "Untranslated messages pull your tax towards 1. Leave them out.": ratio(tokens, pairs),
        "Leave out only exactly equal texts. Compare them, not their token counts.": ratio(
            tokens, [(en, other) for en, other in kept if tokens(en) != tokens(other)] or kept
        ),
        "You count characters. Count the tokens that `encode` returns.": ratio(len, kept),
        "Return the ratio itself, so that no tax is 1 and not 0.": tax - 1,
        "You join the messages before encoding. Encode each by itself.": ratio(
            tokens, [("".join(en for en, _ in kept), "".join(other for _, other in kept))]
        ),
    }
    messages = [{"en": english, language: other} for english, other in pairs]
    if third:
        messages[0][third] = messages[0]["en"]
        wrong_taxes["Only `language` decides whether a message stays."] = ratio(tokens, kept[1:])
    call = attempt(encode, messages, language)
    call.expect_form((tax, tax))
    for diagnosis, wrong in wrong_taxes.items():
        if not math.isclose(wrong, tax, rel_tol=1e-3) and np.isclose(call.value[0], wrong, 1e-4):
            call.fail(diagnosis, f"expected: a tax of {tax:.6g}")
    mistakes = {
        "30% more tokens is not 30% less text. The window holds 1 / tax as much.": (tax, tax - 1),
        "This is the share that still fits. Return the share that is lost.": (tax, 1 / tax),
        "Return a share, such as 0.23, and not a percentage.": (tax, 100 - 100 / tax),
        "The tax comes first, and then the share.": (1 - 1 / tax, tax),
        "The share has the wrong sign. It is negative just when the tax is below 1.": (
            tax,
            1 / tax - 1,
        ),
        "Do not round the results.": (round(tax, 3), round(1 - 1 / tax, 3)),
    }
    call.expect((tax, 1 - 1 / tax), mistakes)


def _split_at_spaces(text: str) -> list[str]:
    return text.split()


def _two_bytes_each(text: str) -> list[int]:
    return list(text.encode()[::2])


@language_tax.part("totals", points=2)
def _totals(attempt: Attempt, random: Random) -> None:
    _check_tax(attempt, _split_at_spaces, [("a", "x y z w"), ("b c d", "u v w")], "de")
    _check_tax(attempt, _two_bytes_each, [("Log in", "登录"), ("Yesterday", "昨天")], "zh")
    for language in "zh", "ja":
        pairs = [(_word(random, 9), _word(random, 9, "床前")) for _ in range(6)]
        _check_tax(attempt, _two_bytes_each, pairs, language)


@language_tax.part("untranslated", points=1)
def _untranslated(attempt: Attempt, random: Random) -> None:
    _check_tax(attempt, _split_at_spaces, [("a", "x y z"), ("URL", "URL")], "de")
    _check_tax(attempt, _two_bytes_each, [("IP", "IP"), ("No", "Нет"), ("Go", "go")], "ru")
    _check_tax(attempt, _split_at_spaces, [("a", "w x y z"), ("b c", "u v w")], "de", third="fr")


superword_merges = CHECKS.exercise(
    "superword_merges", errors={"empty": "No pairs are left. Stop early when that happens."}
)


def _merges(
    phrases: list[list[str]],
    limit: int,
    *,
    least: int = 2,
    ties: Callable[[list[Pair]], Pair] = min,
    once: bool = False,
) -> list[Pair]:
    # With a bar on each side of every token, str.replace merges from the left without overlap.
    texts, merges = ["".join(f"|{token}|" for token in phrase) for phrase in phrases], list[Pair]()
    for _ in range(limit):
        counts = Counter(p for text in texts for p in itertools.pairwise(text[1:-1].split("||")))
        most = max([least, *counts.values()])
        if leaders := [pair for pair, count in counts.items() if count == most]:
            merges.append(ties(leaders))
            old, new = "|{}||{}|".format(*merges[-1]), "|{}{}|".format(*merges[-1])
            texts = [text.replace(old, new, 1 if once else -1) for text in texts]
    return merges


def _check_merges(
    attempt: Attempt, phrases: list[list[str]], limit: int, traps: Mapping[str, Any] | None = None
) -> None:
    want = _merges(phrases, limit)
    counts = Counter(pair for phrase in phrases for pair in itertools.pairwise(phrase))
    ranked = sorted((p for p in counts if counts[p] > 1), key=lambda pair: (-counts[pair], pair))
    mistakes = {
        "Return each merge as the pair of its halves, not joined.": list(map("".join, want)),
        "You count only once. Apply each merge, and count again.": ranked[:limit],
        "You merge a pair that occurs only once. Stop there.": _merges(phrases, limit, least=1),
        "Ties go to the pair that sorts first, not to the first one seen.": _merges(
            phrases, limit, ties=lambda leaders: leaders[0]
        ),
        "Ties go to the pair that sorts first, not last.": _merges(phrases, limit, ties=max),
        "You count pairs across the ends of phrases.": _merges(
            [list(itertools.chain(*phrases))], limit
        ),
        "You merge only the first match in a phrase.": _merges(phrases, limit, once=True),
        "One merge too many: make at most `limit`.": _merges(phrases, limit + 1),
    }
    with _at_most(200_000, "Your loop never ends. Stop when no pair occurs twice."):
        call = attempt(phrases, limit)
    call.expect(want, {**mistakes, **(traps or {})})


@superword_merges.part("merges", points=2)
def _superwords(attempt: Attempt, random: Random) -> None:
    lord = [[" my", " good", " lord"], [" my", " good", " lord"], [" my", " good", " sir"]]
    for limit in 1, 2, 5:
        _check_merges(attempt, lord, limit)
    _check_merges(attempt, [[" I", " am"], [" so"], [" I", " am"], [" so"]], 3)
    every = "Count every occurrence of a pair, even within one phrase."
    _check_merges(attempt, [[" to", " be", " or", " to", " be"]], 1, {every: []})
    _check_merges(attempt, [[" to", " be", " to", " be"], [" to", " be", " to", " be"]], 2)


@superword_merges.part("edges", points=1)
def _superword_edges(attempt: Attempt, random: Random) -> None:
    _check_merges(attempt, [[" of", " it"], [" by", " me"], [" to", " be"]] * 2, 2)
    _check_merges(attempt, [[" no"] * 3] * 2, 3)
    halves = "Two pairs can join to the same text. Compare the halves, not what they join to."
    _check_merges(attempt, [[" a", "long"], [" al", "ong"]] * 2, 2, {halves: [(" a", "long")]})
    _check_merges(attempt, [[], ["床前"]], 2)
    _check_merges(attempt, [[" a", " b"]] * 2, 0)
    for _ in range(10):
        phrases = [[f" {letter}" for letter in _word(random, 7, "abc")] for _ in range(6)]
        _check_merges(attempt, phrases, 6)


def _random_model(random: Random) -> dict[str, float]:
    pieces = sorted({"a", "b", *(_word(random, 4) for _ in range(7))})
    return {piece: -round(float(random.uniform(0.5, 5)), 2) for piece in pieces}


_RUNS = {"a": -1.0, "aa": -2.5, "aaa": -3.5, "aaaa": -3.0, "aaaaa": -5.5}
_TOO_SLOW = "You seem to try every cut, and 20 letters have some 400,000. Keep a table by position."

viterbi = CHECKS.exercise(
    "viterbi",
    forbid=("Unigram",),
    errors={"KeyError": "Not every stretch of the word is a piece. Test with `in` first."},
)


def _check_cut(attempt: Attempt, word: str, log_p: Mapping[str, float]) -> None:
    def score(cut: list[str]) -> float:
        return sum(log_p[piece] for piece in cut)

    with _at_most(200_000, f"Your loop never ends on {word!r}. Does the word have a cut?"):
        call = attempt(word, log_p)
    cuts = _cuts(word, log_p)
    if not cuts:
        if call.value is not None:
            call.fail("No cut spells this word, so return None.")
        return
    want = max(cuts, key=score)
    if call.value is None:
        call.fail(
            "You return None, but this word has a cut. A piece can be of any length, "
            "and can reach past a prefix that has no cut.",
            f"expected: {want}",
        )
    call.expect_form(want)
    if list(call.value) in cuts and math.isclose(score(list(call.value)), score(want)):
        return
    mistakes = {
        "The pieces are in reverse order. Turn the list round after walking back.": want[::-1],
        "This is longest match. A shorter piece can lead to a likelier whole.": _longest_first(
            word, log_p
        ),
        "This cut has the fewest pieces. Find the one with the highest sum.": min(cuts, key=len),
        "This is the least likely cut. Keep the highest sum.": min(cuts, key=score),
        "You take the likeliest piece at each step. Compare the sums of whole cuts.": max(
            cuts, key=lambda cut: [log_p[piece] for piece in cut]
        ),
    }
    call.expect(want, mistakes)


@viterbi.part("likeliest", points=2)
def _likeliest(attempt: Attempt, random: Random) -> None:
    letters = {"a": -2.0, "b": -3.0, "c": -3.0, "d": -3.0}
    _check_cut(attempt, "abc", letters | {"ab": -4.0, "bc": -2.0})
    _check_cut(attempt, "abcd", letters | {"ab": -2.5, "cd": -1.0, "abc": -4.0})
    _check_cut(attempt, "abcd", letters | {"ab": -4.0, "bcd": -10.0})
    _check_cut(attempt, "ab", letters | {"ab": -6.0})
    for _ in range(20):
        _check_cut(attempt, _word(random, 9), _random_model(random))


@viterbi.part("edges", points=1)
def _viterbi_edges(attempt: Attempt, random: Random) -> None:
    _check_cut(attempt, "床前月", {"床": -1.0, "床前": -1.0, "前月": -2.0})
    _check_cut(attempt, "abc", {"a": -1.0, "c": -1.0})
    _check_cut(attempt, "", {"a": -1.0})
    _check_cut(attempt, "abc", {"ab": -1.0, "c": -1.0})
    _check_cut(attempt, "a" * 30, {"a" * 30: -2.0})


@viterbi.part("long_word", points=1)
def _viterbi_long(attempt: Attempt, random: Random) -> None:
    with _at_most(200_000, _TOO_SLOW):
        call = attempt("a" * 20, _RUNS)
    call.expect(["aaaa"] * 5)  # the piece that costs least for each letter


expected_counts = CHECKS.exercise("expected_counts")


def _uses(
    word: str,
    log_p: Mapping[str, float],
    weigh: Callable[[np.ndarray], np.ndarray] = lambda chances: chances / chances.sum(),
    tally: Callable[[list[str]], Collection[str]] = list,
) -> dict[str, float]:
    cuts, uses = _cuts(word, log_p), dict.fromkeys(log_p, 0.0)
    chances = np.exp([sum(log_p[piece] for piece in cut) for cut in cuts])
    for cut, weight in zip(cuts, weigh(chances), strict=True):
        for piece in tally(cut):
            uses[piece] += float(weight)
    return uses


@expected_counts.part("values", points=2)
def _expected(attempt: Attempt, random: Random) -> None:
    model = {"a": math.log(0.5), "b": math.log(0.2), "ab": math.log(0.3)}
    cases = [
        ("ab", model),
        ("abc", model | {"c": -3.0}),
        ("aa", model),
        ("aab", model),
        ("床前", {"床": -1.0, "床前": -2.0}),
        ("abc", {"ab": -1.0, "c": -2.0}),
        ("abab", {"a": -12.0, "b": -12.0, "ab": -23.0}),  # as unlikely as real pieces
    ]
    for word, log_p in *cases, *((_word(random, 8), _random_model(random)) for _ in range(15)):
        want = _uses(word, log_p)
        mistakes = {
            "Divide by the probability of the whole word: exactly the sum over its cuts.": _uses(
                word, log_p, lambda chances: chances
            ),
            "You count only the likeliest cut. Every cut gets its share.": _uses(
                word, log_p, lambda chances: chances == chances.max()
            ),
            "You weigh all cuts alike. Weigh each by its probability.": _uses(
                word, log_p, lambda chances: np.ones(len(chances)) / len(chances)
            ),
            "A piece that occurs twice is counted once. Add up over its places.": _uses(
                word, log_p, tally=set
            ),
            "The logarithms are natural ones, so undo them with `math.exp`.": _uses(
                word, {piece: value * math.log(2) for piece, value in log_p.items()}
            ),
            "Your counts sum to 1. Return counts, not shares.": {
                piece: count / sum(want.values()) for piece, count in want.items()
            },
        }
        call = attempt(word, log_p)
        call.expect_form(want)
        if call.value.keys() != want.keys():
            call.fail("Return the keys of `log_p`, with 0 for a piece that is never used.")
        letters = sum(len(piece) * float(count) for piece, count in call.value.items())
        if not math.isclose(letters, len(word), rel_tol=1e-4):
            mistakes[
                f"Your counts cover {letters:.4g} letters, but every cut covers {len(word)}. "
                "Weigh each place by all that comes before it, its piece and all that comes "
                "after, and divide by exactly the word's probability."
            ] = call.value
        elif any(count < -1e-4 for count in call.value.values()):
            mistakes["A count is negative. Turn the logarithms into probabilities."] = call.value
        call.expect(want, mistakes)


@expected_counts.part("long_word", points=2)
def _expected_long(attempt: Attempt, random: Random) -> None:
    def log_total(nudged: str, step: float) -> float:
        totals = [1.0]
        for _ in range(20):
            fitting = (piece for piece in _RUNS if len(piece) <= len(totals))
            totals.append(
                sum(totals[-len(p)] * math.exp(_RUNS[p] + step * (p == nudged)) for p in fitting)
            )
        return math.log(totals[-1])

    with _at_most(200_000, _TOO_SLOW):
        call = attempt("a" * 20, _RUNS)
    # An expected count is the slope of the word's log-probability against the piece's.
    call.expect({p: (log_total(p, 1e-5) - log_total(p, -1e-5)) / 2e-5 for p in _RUNS})
