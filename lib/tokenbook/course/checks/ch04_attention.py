"""Checks for chapter 4: the mask, attention, rotary positions, grouped queries, and the layer."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tokenbook.course.checks.framework import Attempt, Checks

Random = np.random.Generator

CHECKS = Checks()
_READY_MADE = ("dot_product_attention", "dot_product_attention_weights", "MultiHeadAttention")


def _draw(random: Random, *shape: int) -> np.ndarray:
    return random.normal(size=shape).round(1)


def _causal_mask(positions: np.ndarray, slots: int) -> np.ndarray:
    return np.tri(slots, dtype=bool)[np.asarray(positions)]


def _softmax(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.exp(scores - np.logaddexp.reduce(scores, axis=axis, keepdims=True))


def _scores(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.einsum("...tc,...sc->...ts", queries, keys) / np.sqrt(keys.shape[-1])


def _attend(
    queries: np.ndarray, keys: np.ndarray, values: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    return _softmax(np.where(mask, _scores(queries, keys), -np.inf)) @ np.asarray(values)


def _rotate(x: np.ndarray, positions: np.ndarray, theta: float) -> np.ndarray:
    """Each pair is a complex number, and turning it is one multiplication."""
    x, half = np.asarray(x), x.shape[-1] // 2
    angles = np.outer(positions, np.geomspace(1, 1 / theta, half + 1)[:-1])
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def _grouped_attend(
    queries: np.ndarray, keys: np.ndarray, values: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    owners = np.arange(len(queries)) * len(keys) // len(queries)
    return _attend(queries, keys[owners], values[owners], mask)


causal_mask = CHECKS.exercise("causal_mask")


def _try_mask(attempt: Attempt, positions: np.ndarray, slots: int) -> None:
    want, call = _causal_mask(positions, slots), attempt(positions, slots)
    columns, rows = np.arange(slots), positions[:, None]
    mistakes = {
        "Your mask hides each token from itself. Use <=, not <.": columns < rows,
        "Your mask is inverted. True means that the token may look.": ~want,
        "Your mask looks forwards. Rows look, and columns are looked at.": columns >= rows,
        f"Your mask lets position {positions[0]} see position {positions[0] + 1}.": (
            columns <= rows + 1
        ),
        "You use the row's number. Row t is the token at positions[t].": np.tri(*want.shape) > 0,
        "You take the tokens to be the last ones. Use `positions`.": (
            np.tri(len(positions), slots, slots - len(positions)) > 0
        ),
        "Return True and False, not 0 and -inf.": np.where(want, 0, -np.inf),
    }
    call.expect(want, mistakes)
    if np.asarray(call.value).dtype != bool:
        call.fail("The pattern is right, but the entries should be booleans.")


@causal_mask.part("whole_text", points=1)
def _whole_text(attempt: Attempt, random: Random) -> None:
    for size in 3, 1, 6:
        _try_mask(attempt, np.arange(size), size)


@causal_mask.part("any_positions", points=1)
def _any_positions(attempt: Attempt, random: Random) -> None:
    for positions, slots in ([2, 0], 4), ([1, 2], 4), ([3], 4), (random.integers(9, size=5), 9):
        _try_mask(attempt, np.asarray(positions), slots)


_SHAPES = "The shapes do not line up. Scores are [..., T, S]: swap the keys' last two axes only."
attend = CHECKS.exercise(
    "attend",
    forbid=_READY_MADE,
    errors=dict.fromkeys(["mismatch in its core", "dot_general", "not aligned"], _SHAPES)
    | {"boolean index": "The mask is [T, S], and the scores may have more axes. Use `where`."},
)


def _badly_scaled(scores: np.ndarray, C: int) -> dict[str, np.ndarray]:
    """The weights that each wrong divisor gives, by diagnosis."""
    divisors = {
        "The scores are not scaled. Divide them by √C.": 1,
        "You divide the scores by C. Divide by its square root.": C,
        "You scale by the number of positions. C is the last axis.": scores.shape[-1] ** 0.5,
    }
    return {diagnosis: _softmax(scores * C**0.5 / by) for diagnosis, by in divisors.items()}


@attend.part("lookup", points=2)
def _lookup(attempt: Attempt, random: Random) -> None:
    for batch, T, S, C in ((), 2, 2, 2), ((), 2, 3, 4), ((), 1, 1, 3), ((2, 3), 4, 5, 6):
        queries, keys, values = (_draw(random, *batch, rows, C) for rows in (T, S, S))
        scores = _scores(queries, keys)
        weights = _badly_scaled(scores, C) | {
            "Softmax runs over the queries. Run it over the keys, axis -1.": _softmax(scores, -2),
            "You use the scores as weights. Apply softmax first.": scores,
            "You scale after softmax. Scale the scores.": _softmax(scores * C**0.5) / C**0.5,
        }
        mistakes = {diagnosis: wrong @ values for diagnosis, wrong in weights.items()} | {
            "These are the weights. Use them to average the values.": _softmax(scores),
            "You average the keys. Average the values.": _softmax(scores) @ keys,
            "All NaN: you mask the wrong entries, or multiply inf by 0.": np.full(
                queries.shape, np.nan
            ),
        }
        call = attempt(queries, keys, values, np.ones((T, S), bool))
        call.expect(_softmax(scores) @ values, mistakes)


@attend.part("mask", points=1)
def _masked(attempt: Attempt, random: Random) -> None:
    scattered = (random.random((4, 5)) < 0.4) | np.eye(4, 5, 1, dtype=bool)
    for batch, mask in ((), np.tri(2, dtype=bool)), ((), scattered), ((3,), scattered):
        T, S = mask.shape
        queries, keys, values = (_draw(random, *batch, rows, 2) for rows in (T, S, S))
        scores = _scores(queries, keys)
        weights = _badly_scaled(np.where(mask, scores, -np.inf), 2) | {
            "The mask has no effect.": _softmax(scores),
            "A score of 0 still gets weight. Set hidden scores to -inf.": _softmax(scores * mask),
            "You mask after softmax, so the weights do not sum to 1.": _softmax(scores) * mask,
            "You add the mask to the scores. Set hidden scores to -inf.": _softmax(scores + mask),
            "You build a causal mask of your own. Use the one given.": _softmax(
                np.where(np.tri(T, S), scores, -np.inf)
            ),
        }
        mistakes = {diagnosis: wrong @ values for diagnosis, wrong in weights.items()}
        attempt(queries, keys, values, mask).expect(_attend(queries, keys, values, mask), mistakes)


@attend.part("large_scores", points=1)
def _large_scores(attempt: Attempt, random: Random) -> None:
    keys, values = np.array([[1000.0], [999.0]]), np.array([[1.0], [3.0]])
    overflow = "exp overflows or gives 0. Subtract each row's largest visible score first."
    for queries in [[1.0]], [[-1.0]], [[1.0], [-1.0]]:
        arguments = np.array(queries), keys, values, np.ones((len(queries), 2), bool)
        want = _attend(*arguments)
        mistakes = {
            overflow: np.full_like(want, np.nan),
            "You subtract the largest score of all. Subtract each row's own.": np.where(
                np.array(queries) < 0, np.nan, want
            ),
        }
        attempt(*arguments).expect(want, mistakes)
    mistakes = {
        overflow: np.array([[np.nan]]),
        "A hidden key outscores a very low visible one. Set hidden scores to -inf.": values[:1],
    }
    call = attempt(
        np.array([[1000.0]]), np.array([[1e3], [-1e3]]), values, np.array([[False, True]])
    )
    call.expect(values[1:], mistakes)


rotate = CHECKS.exercise(
    "rotate",
    errors={"broadcast": "The shapes do not line up. The angles should be [T, C/2]."},
)


def _try_rotation(attempt: Attempt, x: np.ndarray, positions: np.ndarray, theta: float) -> None:
    C = x.shape[-1]
    want, evens_first = _rotate(x, positions, theta), np.r_[0:C:2, 1:C:2]
    neighbours = _rotate(x[..., evens_first], positions, theta)
    new_first = np.concatenate([want[..., : C // 2], x[..., C // 2 :]], axis=-1)
    overwritten = np.where(np.arange(C) < C // 2, want, _rotate(new_first, positions, theta))
    mistakes = {
        "You pair neighbours, (0, 1), (2, 3). Pair entry i with entry i + C/2.": (
            neighbours[..., np.argsort(evens_first)]
        ),
        "You take the even and odd entries. Take the first and second halves.": neighbours,
        "You interleave the results. Join the two halves end to end.": (
            want[..., np.argsort(evens_first)]
        ),
        "You turn the wrong way. Check the signs of the sines.": _rotate(x, -positions, theta),
        "The exponent of the speeds is -2i/C, and yours is -i/C.": _rotate(
            x, positions, theta**0.5
        ),
        "Your speeds grow with i. They should fall.": _rotate(x, positions, 1 / theta),
        "All your pairs turn at one speed.": _rotate(x, positions, 1),
        "You use the row's number. Use `positions`.": _rotate(x, np.arange(len(positions)), theta),
        "You fix theta at 10,000. Use the argument.": _rotate(x, positions, 10_000),
        "Your new b is made from the new a. A slice is a view: copy a first.": overwritten,
    }
    attempt(x, positions, theta).expect(want, mistakes)


@rotate.part("angles", points=2)
def _angles(attempt: Attempt, random: Random) -> None:
    _try_rotation(attempt, np.array([[1.0, 2, 3, 4]] * 2), np.arange(2), 100.0)
    for C in 2, 8:
        _try_rotation(attempt, _draw(random, 5, C), np.arange(5), 10_000.0)


@rotate.part("any_positions", points=1)
def _rotate_anywhere(attempt: Attempt, random: Random) -> None:
    _try_rotation(attempt, _draw(random, 2, 4), np.array([7, 3]), 100.0)
    _try_rotation(attempt, _draw(random, 2, 3, 4, 6), random.integers(30, size=4), 100_000.0)


grouped_attend = CHECKS.exercise(
    "grouped_attend",
    given={"attend": _attend},
    forbid=_READY_MADE,
    errors={
        "broadcast": "H query heads meet K key-value heads. Give each query head its group's.",
        "out of bounds": "Check your indices. Query head h uses key-value head h // (H // K).",
    },
)


@grouped_attend.part("groups", points=3)
def _groups(attempt: Attempt, random: Random) -> None:
    for H, K, T, S, C in (4, 2, 1, 2, 2), (6, 2, 3, 5, 4), (3, 3, 2, 4, 2), (3, 1, 4, 4, 2):
        queries, (keys, values) = _draw(random, H, T, C), _draw(random, 2, K, S, C)
        mask = np.tri(T, S, S - T, dtype=bool)
        right, dealt = np.arange(H) // (H // K), np.arange(H) % K
        pairings = {
            "You deal the heads out in turn, 0, 1, 0, 1. Neighbours share: 0, 0, 1, 1.": (
                dealt,
                dealt,
            ),
            "Your keys and values are grouped differently.": (right, dealt),
            "Your values and keys are grouped differently.": (dealt, right),
            "Every query head uses key-value head 0.": (0 * right, 0 * right),
        }
        mistakes = {
            diagnosis: _attend(queries, keys[of_keys], values[of_values], mask)
            for diagnosis, (of_keys, of_values) in pairings.items()
        }
        mistakes["The mask has no effect."] = _grouped_attend(queries, keys, values, mask | True)
        want = _grouped_attend(queries, keys, values, mask)
        attempt(queries, keys, values, mask).expect(want, mistakes)


self_attention = CHECKS.exercise(
    "self_attention",
    given={
        "causal_mask": _causal_mask,
        "attend": _attend,
        "rotate": _rotate,
        "grouped_attend": _grouped_attend,
    },
    forbid=_READY_MADE,
    errors={
        "reshape": "A reshape does not fit. Take C from the matrices: H * C need not equal D.",
        "NoneType": "`theta` may be None. Then nothing is rotated.",
    },
)

_SLIPS = {
    "split": "Your reshape mixes positions with heads. Reshape to [T, H, C], then swap axes.",
    "join": "You join the heads without swapping axes. Go back to [T, H, C] first.",
    "no_turns": "Nothing is rotated. Rotate the queries and the keys.",
    "still_keys": "You rotate the queries, but not the keys.",
    "turned_values": "You rotate the values too. Rotate only queries and keys.",
    "no_mask": "Position 0 sees later positions. Use the causal mask.",
    "no_out": 'The joined heads still have to be multiplied by weights["out"].',
    "residual": "You add x to the result. Return the layer's own output.",
}


def _layer(
    x: np.ndarray,
    weights: Mapping[str, np.ndarray],
    H: int,
    K: int,
    theta: float | None,
    slip: str = "",
) -> np.ndarray:
    """The right answer, or the answer with one of `_SLIPS` in it."""
    T = len(x)

    def heads(name: str, count: int, turn: bool) -> np.ndarray:
        flat = x @ weights[name]
        parts = flat.reshape(count, T, -1) if slip == "split" else np.stack(np.hsplit(flat, count))
        return _rotate(parts, np.arange(T), theta) if turn and theta else parts

    mixed = _grouped_attend(
        heads("query", H, slip != "no_turns"),
        heads("key", K, slip not in ("no_turns", "still_keys")),
        heads("value", K, slip == "turned_values"),
        np.tri(T, dtype=bool) | (slip == "no_mask"),
    )
    joined = mixed.reshape(T, -1) if slip == "join" else np.hstack(list(mixed))
    return joined if slip == "no_out" else joined @ weights["out"] + (slip == "residual") * x


def _try_layer(attempt: Attempt, random: Random, sizes: tuple[int, ...], theta: Any) -> None:
    T, D, H, K, C = sizes
    shapes = {"query": (D, H * C), "key": (D, K * C), "value": (D, K * C), "out": (H * C, D)}
    weights = {name: _draw(random, *shape) / 2 for name, shape in shapes.items()}
    x = _draw(random, T, D)
    result = partial(_layer, x, weights, H, K)
    mistakes = {diagnosis: result(theta, slip) for slip, diagnosis in _SLIPS.items()}
    mistakes["You fix theta at 10,000. Use the argument."] = result(10_000.0)
    attempt(x, weights, H, K, theta).expect(result(theta), mistakes)


@self_attention.part("layer", points=3)
def _whole_layer(attempt: Attempt, random: Random) -> None:
    for sizes in (2, 4, 2, 1, 2), (5, 16, 4, 2, 4), (1, 8, 2, 2, 4):
        _try_layer(attempt, random, sizes, 100.0)


@self_attention.part("variants", points=1)
def _variants(attempt: Attempt, random: Random) -> None:
    _try_layer(attempt, random, (3, 5, 6, 2, 4), 100_000.0)
    _try_layer(attempt, random, (3, 4, 2, 2, 2), None)
