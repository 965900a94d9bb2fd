"""Checks for chapter 1: softmax, bigram counts, the chain rule, bits per byte, and the loop."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tokenbook.course.checks.framework import Attempt, Checks, Mistake

Model = Callable[[Sequence[int]], np.ndarray]
Random = np.random.Generator

CHECKS = Checks()


def _softmax(logits: np.ndarray) -> np.ndarray:
    logits = np.asarray(logits, float)
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def _log_probabilities(model: Model, tokens: Sequence[int]) -> np.ndarray:
    return np.log([_softmax(model(tokens[:i]))[tokens[i]] for i in range(1, len(tokens))])


def _log_probability(model: Model, tokens: Sequence[int]) -> float:
    return float(_log_probabilities(model, tokens).sum())


def _random_model(random: Random, size: int, spread: float = 1.0) -> Model:
    """A model that depends on its whole context, unlike a bigram, so that a cut context shows."""
    table = spread * random.normal(size=(101, size))

    def model(context: Sequence[int]) -> np.ndarray:
        if np.ndim(context) != 1:
            raise Mistake(
                "`model` takes the whole list of tokens so far, and you gave it one token."
            )
        if not len(context):
            raise Mistake(
                "You called `model` with no tokens. The first token is given, not predicted."
            )
        return table[sum((3 * i + 1) * (int(t) + 1) for i, t in enumerate(context)) % 101].copy()

    return model


softmax = CHECKS.exercise(
    "softmax",
    forbid=("softmax", "log_softmax", "logsumexp"),
    errors={
        "could not be broadcast": "The shapes do not line up. Reduce with keepdims=True.",
        "axis 1 is out of bounds": "A single row has no axis 1. Use axis=-1.",
    },
)


@softmax.part("values", points=1)
def _softmax_values(attempt: Attempt, random: Random) -> None:
    for logits in np.array([2.0, 0.0, -1.0]), np.array([4.0]), *random.normal(0, 2, (5, 6)):
        mistakes = {
            "These do not sum to 1. Divide by the sum of the exponentials.": np.exp(logits),
            "These do not sum to 1. Divide by their sum.": np.exp(logits - logits.max()),
            "You divide the logits by their sum. Exponentiate first.": logits / (logits.sum() or 1),
            "These are log-probabilities. Return the probabilities.": np.log(_softmax(logits)),
            "The largest logit got the smallest share. Check your signs.": _softmax(-logits),
        }
        attempt(logits).expect(_softmax(logits), mistakes)


@softmax.part("rows", points=1)
def _softmax_rows(attempt: Attempt, random: Random) -> None:
    for shape in (2, 2), (3, 4), (2, 3, 4):
        logits = random.normal(size=shape).round(1)
        whole = _softmax(logits.ravel()).reshape(shape)
        mistakes = {
            "The whole array sums to 1, but each row should. Sum along axis=-1.": whole,
            "Your columns sum to 1, but the rows should. Use axis=-1.": _softmax(logits.T).T,
            "axis=1 is not always the last axis. Use axis=-1.": _softmax(
                logits.swapaxes(1, -1)
            ).swapaxes(1, -1),
        }
        call = attempt(logits)
        # Only a square array lets this mistake run.
        if shape == (2, 2) == getattr(call.value, "shape", None):
            for top in 0, logits.max(), logits.max(-1), logits.max(-1, keepdims=True):
                if np.allclose(call.value, np.exp(logits - top) / np.exp(logits - top).sum(-1)):
                    call.fail("Each row is divided by other rows' sums. Use keepdims=True.")
        call.expect(_softmax(logits), mistakes)


@softmax.part("extremes", points=1)
def _softmax_extremes(attempt: Attempt, random: Random) -> None:
    cases = {
        "exp overflows on large logits. Subtract the largest logit first.": [1000.0, 999.0],
        "exp gives 0 for very low logits. Subtract the largest logit first.": [-1000.0, -1001.0],
        "One maximum does not suit every row. Subtract each row's own.": [
            [0.0, 1.0],
            [900.0, 901.0],
        ],
        "A logit of -inf should get probability 0.": [0.0, -math.inf, 1.0],
    }
    for diagnosis, case in cases.items():
        call = attempt(np.array(case))
        call.expect_form(np.array(case))
        if not np.allclose(call.value, _softmax(np.array(case)), atol=1e-4):
            call.fail(diagnosis)


count_bigrams = CHECKS.exercise(
    "count_bigrams", errors={"IndexError": "An index is out of range. N tokens make N - 1 pairs."}
)


def _table(pairs: Sequence[tuple[int, int]], size: int) -> np.ndarray:
    counts = Counter(pairs)
    return np.array([[counts[row, column] for column in range(size)] for row in range(size)])


@count_bigrams.part("counts", points=2)
def _counts(attempt: Attempt, random: Random) -> None:
    for tokens, size in [
        ([0, 1, 0, 1, 2], 3),
        ([1, 1, 1], 3),
        (random.integers(5, size=60).tolist(), 6),
    ]:
        pairs = list(itertools.pairwise(tokens))
        want = _table(pairs, size)
        mistakes = {
            "Your table is transposed. The row is the earlier token.": want.T,
            "A repeated pair is counted once: `counts[a, b] += 1` with arrays does that. "
            "Use a loop or np.add.at.": np.minimum(want, 1),
            "The last pair is missing.": _table(pairs[:-1], size),
            "You count a pair from the last token back to the first.": _table(
                [*pairs, (tokens[-1], tokens[0])], size
            ),
            "You skip every other pair. Pairs overlap.": _table(pairs[::2], size),
            "Return the plain counts, with no smoothing.": want + 1,
            "Return the plain counts. Smoothing comes later.": want + 0.01,
        }
        attempt(tokens, size).expect(want, mistakes)


log_probability = CHECKS.exercise("log_probability", given={"softmax": _softmax})


@log_probability.part("chain_rule", points=2)
def _chain_rule(attempt: Attempt, random: Random) -> None:
    model = _random_model(random, 4)
    for tokens in [0, 2, 1, 3], [3, 1], [2], random.integers(4, size=9).tolist():
        logs, places = _log_probabilities(model, tokens), range(1, len(tokens))
        want = float(logs.sum())
        mistakes = {
            "This is the probability itself. Return its logarithm.": math.exp(want),
            "The sign is wrong: a log-probability is never above 0.": -want,
            "This is in bits. Use the natural logarithm.": want / math.log(2),
            "This is the surprise in bits. Use the natural logarithm, with no minus sign.": -want
            / math.log(2),
            "This is the mean. The chain rule gives the sum.": want / max(1, len(logs)),
            "The last token is not scored.": logs[:-1].sum(),
            "You add up raw logits. Turn them into probabilities first.": sum(
                model(tokens[:i])[tokens[i]] for i in places
            ),
            "The model is shown the token that it must predict. Give it tokens[:i].": sum(
                math.log(_softmax(model(tokens[: i + 1]))[tokens[i]]) for i in places
            ),
            "The model gets only the previous token. Give it all of tokens[:i].": sum(
                _log_probability(model, tokens[i - 1 : i + 1]) for i in places
            ),
        }
        attempt(model, tokens).expect(want, mistakes)


@log_probability.part("long_text", points=1)
def _long_text(attempt: Attempt, random: Random) -> None:
    model, tokens = _random_model(random, 200), random.integers(200, size=300).tolist()
    underflow = "The product of many probabilities rounds to 0. Add their logarithms instead."
    try:
        call = attempt(model, tokens)
    except Mistake as mistake:  # math.log(0) raises, where np.log(0) gives -inf
        if "math domain" in str(mistake) or "positive input" in str(mistake):
            raise Mistake(underflow) from None
        raise
    call.expect(_log_probability(model, tokens), {underflow: -math.inf})


bits_per_byte = CHECKS.exercise(
    "bits_per_byte", given={"softmax": _softmax, "log_probability": _log_probability}
)


@bits_per_byte.part("units", points=2)
def _units(attempt: Attempt, random: Random) -> None:
    pieces, model = ["to", " be", "床前", "\n"], _random_model(random, 4)
    for tokens in [0, 1, 2, 1], [3, 2, 2], random.integers(4, size=12).tolist():
        bits = -_log_probability(model, tokens) / math.log(2)
        text = "".join(pieces[token] for token in tokens[1:])
        size = len(text.encode())
        mistakes = {
            "These are nats per byte. Divide by ln 2 to get bits.": bits * math.log(2) / size,
            "You multiply by ln 2. Divide by it to get bits.": bits * math.log(2) ** 2 / size,
            "`pieces` is the vocabulary. Look up pieces[t] for each t in tokens[1:].": bits
            / len("".join(pieces[1:]).encode()),
            "The sign is wrong: bits are minus the log-probability.": -bits / size,
            "These are bits per character. 床 is one character and three bytes.": bits / len(text),
            "These are bits per token. Divide by the bytes of the text.": bits / (len(tokens) - 1),
            "You divide by the number of tokens, not of bytes.": bits / len(tokens),
            "The first token is given, not predicted, so leave out its bytes.": bits
            / (size + len(pieces[tokens[0]].encode())),
        }
        attempt(model, tokens, pieces).expect(bits / size, mistakes)


generate = CHECKS.exercise(
    "generate",
    given={"softmax": _softmax},
    errors={
        "non-negative": "You draw from raw logits. Turn them into probabilities first.",
        "sum to 1": "You draw from raw logits. Turn them into probabilities first.",
    },
)


def _running_sum(context: Sequence[int]) -> np.ndarray:
    """Certain that the next token is the sum of all the tokens so far, modulo 7."""
    if np.ndim(context) != 1:
        raise Mistake("`model` takes the whole list of tokens so far, and you gave it one token.")
    return np.where(np.arange(7) == sum(context) % 7, 30.0, -30.0)


def _likely_one(context: Sequence[int]) -> np.ndarray:
    """Nine times in ten, the next token is 1."""
    return np.log([0.1, 0.9])


@generate.part("loop", points=2)
def _loop(attempt: Attempt, random: Random) -> None:
    mistakes = {
        "Return only the new tokens, without the prompt.": [1, 2, 3, 6, 5, 3],
        "The model never sees its own output. Append each token to the context.": [3, 3, 3, 3],
        "The model gets only the last token. Give it the prompt and all since.": [2, 2, 2, 2],
        "One token too few: make up to `max_new_tokens`.": [3, 6, 5],
        "One token too many: make at most `max_new_tokens`.": [3, 6, 5, 3, 6],
        "`max_new_tokens` counts the new tokens, not the prompt too.": [3, 6],
    }
    attempt(_running_sum, [1, 2], 4, 0, random).expect([3, 6, 5, 3], mistakes)
    # A loop that skips the end token and draws again would never finish with a certain model.
    call = attempt(_likely_one, [0], 500, 1, random)
    call.expect_form([0])
    if len(call.value) > 15:
        call.fail("You go on after the end token. Stop when it is drawn.")
    mistakes = {
        "After an early stop, you return part of the prompt too.": [1, 2, 3, 6],
        "Leave the end token out of the result.": [3, 6, 5],
    }
    attempt(_running_sum, [1, 2], 4, 5, random).expect([3, 6], mistakes)
    attempt(_running_sum, [3, 4], 4, 0, random).expect([], {"0 can be the end token.": [0] * 4})
    attempt(_running_sum, [1, 5], 4, 5, random).expect(
        [6], {"An end token in the prompt stops nothing. Test only the token that you draw.": []}
    )
    attempt(_running_sum, [1], 0, 0, random).expect([])


@generate.part("sampling", points=2)
def _sampling(attempt: Attempt, random: Random) -> None:
    odds = np.array([0.6, 0.3, 0.1, 1e-30])

    def model(context: Sequence[int]) -> np.ndarray:
        return np.log(odds) + 2

    call, again, other = (attempt(model, [0], 2000, 3, np.random.default_rng(s)) for s in (1, 1, 2))
    call.expect_form([0])
    if len(call.value) < 1000:
        call.fail("You stop early, at a very unlikely end token. Do you draw by the probabilities?")
    shares = np.bincount(np.asarray(call.value, int), minlength=4)[:4] / len(call.value)
    if shares.max() > 0.99:
        call.fail("You always take the same token. Draw each one afresh, with its probability.")
    if np.abs(shares - odds).max() > 0.05:
        call.fail(
            f"Tokens of probability 0.6, 0.3 and 0.1 came up {shares[:3].round(2)} of the time."
        )
    if list(call.value) != list(again.value) or list(call.value) == list(other.value):
        call.fail("The draws do not follow the seed. Draw with the `rng` that you are given.")
