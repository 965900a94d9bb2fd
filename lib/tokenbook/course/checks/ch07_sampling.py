"""Checks for chapter 7: temperature, top-k, top-p, the Wilson interval, and stop strings."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from tokenbook.course.checks.framework import Attempt, Checks

Random = np.random.Generator

CHECKS = Checks()


def _softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits))


temper = CHECKS.exercise("temper", forbid=("softmax", "log_softmax", "logsumexp"))


@temper.part("values", points=1)
def _temper_values(attempt: Attempt, random: Random) -> None:
    cases = [(np.array([2.0, 0.0, -1.0]), 2.0), (np.array([8.3, 6.0, 2.1, -1.5]), 0.5)]
    for logits, t in cases + [(random.normal(0, 2, 6), t) for t in (0.3, 1.0, 1.7, 50.0)]:
        plain = _softmax(logits)
        mistakes = {
            "You multiply by the temperature. Divide the logits by it.": _softmax(logits * t),
            "The temperature has no effect. Divide the logits by it, before `exp`.": plain,
            "You divide the probabilities by the temperature. Divide the logits.": plain / t,
            "You temper probabilities as if they were logits.": _softmax(plain / t),
            "These are the new logits. Return their softmax.": logits / t,
            "These do not sum to 1. Divide by their sum.": np.exp((logits - logits.max()) / t),
        }
        attempt(logits, t).expect(_softmax(logits / t), mistakes)


@temper.part("extremes", points=1)
def _temper_extremes(attempt: Attempt, random: Random) -> None:
    overflow = "exp overflows or underflows. Subtract the largest logit before dividing."
    for diagnosis, logits, t, want in [
        ("Temperature 0 needs its own case: all to the best.", [1, 3, 2], 0.0, [0, 1, 0]),
        ("At temperature 0, the lowest id wins a tie outright.", [1, 3, 3], 0.0, [0, 1, 0]),
        (overflow, [20, 20, 19], 0.001, [0.5, 0.5, 0]),
        (overflow, [-900, -900], 1.0, [0.5, 0.5]),
        ("A logit of -inf should get probability 0.", [0, -math.inf, 0], 2.0, [0.5, 0, 0.5]),
    ]:
        call = attempt(np.array(logits, float), t)
        if t == 0 and np.isscalar(call.value):
            call.fail("Return probabilities at temperature 0 too: 1 for the best, 0 for the rest.")
        call.expect_form(np.array(want, float))
        if not np.allclose(call.value, np.array(want, float), atol=1e-4):
            total = np.sum(call.value)
            unscaled = 0 < total < math.inf and abs(total - 1) > 1e-3
            call.fail("These do not sum to 1." if unscaled else diagnosis, f"expected: {want}")


def _ranking(probabilities: np.ndarray) -> list[int]:
    return sorted(range(len(probabilities)), key=lambda token: (-probabilities[token], token))


def _only(probabilities: np.ndarray, kept: Iterable[int]) -> np.ndarray:
    masked = probabilities * np.isin(np.arange(len(probabilities)), list(kept))
    return masked / (masked.sum() or 1)


def _filter_mistakes(probabilities: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """What either filter may get wrong, when it should keep `count` tokens."""
    order = _ranking(probabilities)
    want = _only(probabilities, order[:count])
    return {
        "What you keep does not sum to 1. Divide by its sum.": probabilities * (want > 0),
        "Your result is sorted. Put each probability back at its token's id.": want[order],
        "Return all V probabilities, with 0 for the tokens that are cut.": want[order[:count]],
        "You keep every token that ties with the last one kept. Cut by rank, not by value.": _only(
            probabilities, np.flatnonzero(probabilities >= probabilities[order[:count]].min())
        ),
    }


def _order_as_ranks(probabilities: np.ndarray, count: int) -> dict[str, np.ndarray]:
    kept = np.flatnonzero(np.array(_ranking(probabilities)) < count)
    why = "`argsort` lists ids, not the rank of each token. Keep the first ids that it lists."
    return {why: _only(probabilities, kept)}


def _tied(random: Random) -> np.ndarray:
    """Long enough that an unstable sort shows, and exact in binary, so that no sum rounds."""
    return random.permutation(np.repeat([4, 2, 1], [8, 32, 32])) / 128


def _expect_ties(attempt: Attempt, probabilities: np.ndarray, setting: float, count: int) -> None:
    call = attempt(probabilities, setting)
    want = _only(probabilities, _ranking(probabilities)[:count])
    call.expect_form(want)
    kept = probabilities[np.asarray(call.value) > 0]
    as_likely = sorted(kept) == sorted(probabilities[want > 0])
    if as_likely and not np.array_equal(np.asarray(call.value) > 0, want > 0):
        call.fail('In a tie the lowest id wins. Sort the negated values with kind="stable".')
    short = _only(probabilities, _ranking(probabilities)[: count - 1])
    call.expect(
        want,
        _filter_mistakes(probabilities, count)
        | {"You keep one token too few.": short}
        | _order_as_ranks(probabilities, count),
    )


keep_top_k = CHECKS.exercise(
    "keep_top_k", errors={"out of bounds": "An index is out of range. `k` may be larger than V."}
)


@keep_top_k.part("values", points=1)
def _top_k_values(attempt: Attempt, random: Random) -> None:
    small = np.array([0.1, 0.25, 0.05, 0.6])
    cases = [(small, 2), (small, 1), (small, 4), (small, 9)]
    for probabilities, k in cases + [(random.dirichlet(np.ones(9)), k) for k in (3, 5, 8)]:
        order = _ranking(probabilities)
        mistakes = {
            "You keep the least likely tokens. `argsort` sorts upwards.": order[-k:],
            "You keep one token too many.": order[: k + 1],
            "You keep one token too few.": order[: k - 1],
        }
        attempt(probabilities, k).expect(
            _only(probabilities, order[:k]),
            _filter_mistakes(probabilities, k)
            | _order_as_ranks(probabilities, k)
            | {text: _only(probabilities, kept) for text, kept in mistakes.items()},
        )


@keep_top_k.part("ties", points=1)
def _top_k_ties(attempt: Attempt, random: Random) -> None:
    _expect_ties(attempt, np.array([0.3, 0.3, 0.3, 0.1]), 2, 2)
    for k in 1, 5, 20, 50:
        _expect_ties(attempt, _tied(random), k, k)


def _nucleus_size(ranked: Sequence[float], p: float) -> int:
    """How many of `ranked` it takes to reach p, in exact arithmetic."""
    sizes = range(1, len(ranked))
    return next((n for n in sizes if sum(map(Fraction, ranked[:n])) >= p), len(ranked))


keep_top_p = CHECKS.exercise(
    "keep_top_p",
    given={
        "keep_top_k": lambda probabilities, k: _only(probabilities, _ranking(probabilities)[:k])
    },
    errors={"out of bounds": "An index is out of range. The sum may round to just under 1."},
)


def _expect_nucleus(attempt: Attempt, probabilities: np.ndarray, p: float) -> None:
    order = _ranking(probabilities)
    count = _nucleus_size(probabilities[order].tolist(), p)
    mistakes = {
        "You stop short of p. Keep the token that crosses it too.": order[: count - 1],
        "You keep one token too many. Stop as soon as the sum equals or passes p.": order[
            : count + 1
        ],
        "You add up the tokens in order of id. Start from the likeliest.": list(
            range(_nucleus_size(probabilities.tolist(), p))
        ),
        "You count on running sums in order of id. Sort downwards before `cumsum`.": order[
            : _nucleus_size(probabilities.tolist(), p)
        ],
        "You start from the least likely token. `argsort` sorts upwards.": order[
            -_nucleus_size(sorted(probabilities), p) :
        ],
    }
    attempt(probabilities, p).expect(
        _only(probabilities, order[:count]),
        _filter_mistakes(probabilities, count)
        | {text: _only(probabilities, kept) for text, kept in mistakes.items()},
    )


@keep_top_p.part("values", points=2)
def _top_p_values(attempt: Attempt, random: Random) -> None:
    for p in 0.7, 0.85:
        _expect_nucleus(attempt, np.array([0.1, 0.04, 0.25, 0.55, 0.06]), p)
    for p in 0.5, 0.8, 0.95:
        _expect_nucleus(attempt, random.dirichlet(np.ones(12)), p)


@keep_top_p.part("edges", points=1)
def _top_p_edges(attempt: Attempt, random: Random) -> None:
    halves = np.array([0.25, 0.5, 0.125, 0.125])
    for p in 0.75, 0.5, 1e-8, 1.0:
        _expect_nucleus(attempt, halves, p)
    tenths = np.full(10, 0.1)
    attempt(tenths, 1.0).expect(
        tenths, {"p = 1 keeps everything, even if the sum rounds to under 1.": np.eye(10)[0]}
    )
    _expect_ties(attempt, halves, 0.8, 3)
    for p, count in (0.1, 4), (0.5, 24), (0.9, 60):
        _expect_ties(attempt, _tied(random), p, count)


def _wilson(successes: int, trials: int, z: float) -> tuple[float, float]:
    """The two rates r at which (share - r)² = z² r (1 - r) / trials."""
    share, spread = successes / trials, z * z / trials
    low, high = sorted(np.roots([1 + spread, -2 * share - spread, share * share]).real)
    return float(low), float(high)


interval = CHECKS.exercise(
    "interval",
    forbid=("binomtest", "proportion_confint"),
    errors={"ZeroDivisionError": "You divide by zero. There may be no successes, or no failures."},
)


@interval.part("ends", points=3)
def _interval_ends(attempt: Attempt, random: Random) -> None:
    cases = [(7, 10, 1.96), (3, 3, 1.96), (0, 5, 1.96), (1, 1, 1.96), (7, 10, 1.0), (9, 40, 2.58)]
    cases += [(int(random.integers(n + 1)), n, 1.96) for n in (20, 100, 1000)]
    for successes, trials, z in cases:
        share, (low, high) = successes / trials, _wilson(successes, trials, z)
        error, half = z * math.sqrt(share * (1 - share) / trials), (high - low) / 2
        familiar = "You use the standard error of the observed share. Use that of the rate r."
        mistakes = {
            familiar: (share - error, share + error),
            f"{familiar} Clipping does not mend it.": (
                max(0, share - error),
                min(1, share + error),
            ),
            "The width is right, but the centre is not s/n: it lies nearer to 1/2.": (
                share - half,
                share + half,
            ),
            "Return the low end first.": (high, low),
            "This is the interval for the failures.": (1 - high, 1 - low),
            "Return shares between 0 and 1, not percentages.": (100 * low, 100 * high),
            "Return shares between 0 and 1, not counts.": (trials * low, trials * high),
            "You ignore `z`, and always use 1.96.": _wilson(successes, trials, 1.96),
            "You use z where z² belongs.": _wilson(successes, trials, math.sqrt(z)),
        }
        attempt(successes, trials, z).expect((low, high), mistakes)


def _sent(pieces: Sequence[str], stops: Sequence[str]) -> list[str]:
    """The reference, which looks at the whole text again after every character."""
    text, done = "", 0
    sent: list[str] = []
    for piece in pieces:
        for character in piece:
            text += character
            if complete := [len(stop) for stop in stops if text.endswith(stop)]:
                return [*sent, text[done : -max(complete)]]
        begun = [n for stop in stops for n in range(len(stop)) if text.endswith(stop[:n])]
        safe = len(text) - max(begun, default=0)
        sent.append(text[done:safe])
        done = safe
    return [*sent, text[done:]]


def _expect_stream(attempt: Attempt, pieces: list[str], stops: list[str]) -> None:
    call, want = attempt(pieces, stops), _sent(pieces, stops)
    call.expect_form([""] * (len(pieces) + 1))
    got = list(call.value)
    if got == want:
        return
    text, right, whole = "".join(map(str, got)), "".join(want), "".join(pieces)
    stopped = len(want) <= len(pieces)
    if text == right and len(got) != len(want):
        why = (
            "The text is right, but the list needs one string for each piece read, even an empty "
            "one, and one more only if no stop string came."
        )
    elif text == right:
        ours, theirs = next(pair for pair in zip(want, got, strict=True) if pair[0] != pair[1])
        why = (
            "You send text that could still begin a stop string. Hold back the longest such ending."
            if len(theirs) > len(ours)
            else "You hold back too much. Send all that cannot begin a stop string."
        )
    elif not stopped:
        why = "Text is lost or repeated. With no stop string, all of it goes out, held text last."
    elif sum(stop in whole for stop in stops) > 1:
        why = "The wrong stop string won. Take the first to end, and of those the longest."
    elif text == whole and not any(stop in piece for stop in stops for piece in pieces):
        why = "You miss a stop string that is spread over several pieces."
    elif any(stop in text for stop in stops):
        why = "The stop string is in your output. Send only what comes before it."
    elif text.startswith(right):
        why = "Part of the stop string got out. Hold back any ending that could begin one."
    else:
        why = "The text before the stop string must all be sent, and only once."
    call.fail(why, f"expected: {want}")


stream_until = CHECKS.exercise(
    "stream_until",
    errors=dict.fromkeys(
        ["has no len", "not subscriptable"], "`pieces` may be an iterator. Only loop over it."
    ),
)


@stream_until.part("one_stop", points=2)
def _one_stop(attempt: Attempt, random: Random) -> None:
    for pieces, stop in [
        (["ok E", "N", "D!"], "END"),
        (["a", "b END c", "d"], "END"),
        (["ok E", "N"], "END"),
        (["ok E", "N", "JOY", "", " it"], "END"),
        (["END"], "END"),
        (["a", "a", "a", "b"], "aab"),
        (["月光。", "疑是", "。", "。霜"], "。。"),
    ]:
        _expect_stream(attempt, pieces, [stop])


@stream_until.part("many_stops", points=2)
def _many_stops(attempt: Attempt, random: Random) -> None:
    _expect_stream(attempt, ["one. two\n"], ["\n", "."])
    _expect_stream(attempt, ["xabcd"], ["abcd", "bc"])
    _expect_stream(attempt, ["xabc"], ["bc", "abc"])
    _expect_stream(attempt, ["a", "b"], [])
    _expect_stream(attempt, [], ["END"])

    def words(count: int, shortest: int) -> list[str]:
        sizes = random.integers(shortest, 5, count)
        return ["".join(random.choice(list("abc"), size)) for size in sizes]

    for _ in range(100):
        _expect_stream(attempt, words(5, 0), sorted(set(words(2, 2))))


@stream_until.part("no_waste", points=1)
def _no_waste(attempt: Attempt, random: Random) -> None:
    pieces = iter(["ok E", "ND", "costly", "tokens"])
    call = attempt(pieces, ["END"])
    call.expect(["ok ", ""])
    if len(list(pieces)) < 2:
        call.fail("You read on after the stop string. Every piece costs a run of the model.")
