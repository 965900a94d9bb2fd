"""Checks for chapter 22: patches, nearest codes, residual stages, merged grids, a beam search."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tokenbook.course.checks.framework import Attempt, Checks

Random = np.random.Generator
Merges = list[tuple[int, int, tuple[int, int]]]

CHECKS = Checks()

patches = CHECKS.exercise(
    "patches",
    errors={"cannot reshape": "Height, width and the number of colours may all differ."},
)


@patches.part("order", points=2)
def _order(attempt: Attempt, random: Random) -> None:
    for rows, columns, side, colours in (1, 2, 2, 1), (2, 3, 2, 1), (2, 2, 2, 2), (3, 2, 4, 3):
        shape = rows * side, columns * side, colours
        picture = np.arange(np.prod(shape), dtype=float).reshape(shape)
        bands = np.split(picture, rows)
        squares = np.array([np.split(band, columns, axis=1) for band in bands])
        want = squares.reshape(rows * columns, -1)
        orders = {
            "These are strips of rows, not squares. Swap axes between two reshapes.": picture,
            "Your patches go down the columns. List them row by row.": squares.swapaxes(0, 1),
            "Inside a patch, your pixels go down the columns. Read across.": squares.swapaxes(2, 3),
            "You list each colour apart. Keep a pixel's colours together.": np.moveaxis(
                squares, 4, 2
            ),
        }
        mistakes: dict[str, Any] = {said: got.reshape(want.shape) for said, got in orders.items()}
        mistakes["These are the right patches, as a grid. Return one row for each."] = want.reshape(
            rows, columns, -1
        )
        attempt(picture, side).expect(want, mistakes)


def _best(vectors: Any, codebook: Any, cost: Callable[[Any, Any], Any]) -> np.ndarray:
    return np.array([np.argmin([cost(x, entry) for entry in codebook]) for x in vectors])


def _nearest(vectors: Any, codebook: Any) -> np.ndarray:
    as_floats = np.asarray(vectors, float), np.asarray(codebook, float)
    return _best(*as_floats, lambda x, c: (x - c) @ (x - c))


nearest_code = CHECKS.exercise(
    "nearest_code",
    forbid=("vq", "cdist"),
    errors={"broadcast": "N and V differ. Give the vectors a new axis: `vectors[:, None]`."},
)


def _expect_codes(attempt: Attempt, vectors: np.ndarray, codebook: np.ndarray) -> None:
    want, floats = _nearest(vectors, codebook), (vectors.astype(float), codebook.astype(float))
    costs = {
        "This is the largest dot product, which favours long entries. Use the distance.": (
            lambda x, c: -x @ c
        ),
        "These are the farthest entries. Take the smallest distance.": (
            lambda x, c: -(x - c) @ (x - c)
        ),
        "You add absolute differences. Add their squares.": lambda x, c: abs(x - c).sum(),
        "Differences of opposite sign cancel. Square them before you add.": (
            lambda x, c: (x - c).sum() ** 2
        ),
    }
    last = len(codebook) - 1 - _nearest(vectors, codebook[::-1])
    mistakes = {"Of entries that tie, take the first.": last}
    mistakes |= {said: _best(*floats, cost) for said, cost in costs.items()}
    mistakes["Converting to integers drops the fractions. Convert to floats."] = _nearest(
        *map(np.trunc, floats)
    )
    mistakes["These are the entries. Return their ids."] = codebook[want]
    mistakes["You find a vector for each entry. Find an entry for each vector."] = _nearest(
        codebook, vectors
    )
    call = attempt(vectors, codebook)
    wrong_in_bytes = vectors.dtype == np.uint8 and not np.array_equal(call.value, want)
    if wrong_in_bytes and np.array_equal(attempt(*floats).value, want):
        call.fail("Arithmetic in uint8 wraps round at 256. Convert to floats first.")
    call.expect(want, mistakes)
    if np.asarray(call.value).dtype.kind not in "iu":
        call.fail("The codes are right. Return them as integers, so that they can index.")


@nearest_code.part("floats", points=1)
def _floats(attempt: Attempt, random: Random) -> None:
    for N, V, D in (12, 5, 3), (40, 9, 4), (1, 3, 2):
        _expect_codes(attempt, random.normal(size=(N, D)), random.normal(size=(V, D)))
    _expect_codes(attempt, np.array([[3.0, 0], [1, 1]]), np.array([[0.0, 0], [10, 0], [2, 2]]))


@nearest_code.part("bytes", points=1)
def _bytes(attempt: Attempt, random: Random) -> None:
    for N, V, D in (6, 4, 2), (30, 7, 48):
        vectors, codebook = (random.integers(256, size=(n, D), dtype=np.uint8) for n in (N, V))
        _expect_codes(attempt, vectors, codebook)


_SAME_INPUT = "Every stage codes the frames themselves. Give it what the earlier stages left."
_FORGOTTEN = "You subtract only the latest entry from the frames. Subtract all the entries so far."
_ADDED = "You add the entry to what is left. Subtract it."


def _stages(
    frames: np.ndarray, codebooks: list[np.ndarray], fault: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    codes: list[np.ndarray] = []
    copy = entries = np.zeros_like(frames)
    for codebook in codebooks:
        taken = {_SAME_INPUT: 0, _FORGOTTEN: entries, _ADDED: -copy}.get(fault, copy)
        codes.append(_nearest(frames - taken, codebook))
        entries = codebook[codes[-1]]
        copy = copy + entries
    return np.array(codes), copy


def _codebooks(random: Random, sizes: tuple[int, ...], D: int) -> list[np.ndarray]:
    return [random.normal(0, 0.7**stage, (V, D)).round(3) for stage, V in enumerate(sizes)]


residual_stages = CHECKS.exercise(
    "residual_stages",
    given={"nearest_code": _nearest},
    errors={"inhomogeneous": "The codebooks differ in size, so they cannot be one array."},
)


@residual_stages.part("stages", points=3)
def _residuals(attempt: Attempt, random: Random) -> None:
    for N, sizes, D in (6, (4, 4), 2), (9, (5, 3, 6), 2), (4, (3,), 3), (20, (8, 8, 4, 6), 5):
        frames, codebooks = random.normal(size=(N, D)).round(3), _codebooks(random, sizes, D)
        (codes, copy), call = _stages(frames, codebooks), attempt(frames, codebooks)
        got: Any = call.value[0] if isinstance(call.value, tuple | list) and call.value else None
        for fault in _SAME_INPUT, _FORGOTTEN, _ADDED:
            wrong = _stages(frames, codebooks, fault)[0]
            if np.array_equal(got, wrong) and not np.array_equal(wrong, codes):
                call.fail(fault)
        last = codebooks[-1][codes[-1]]
        mistakes = {
            "The codes need a row for each stage: shape [stages, N].": (codes.T, copy),
            "This is the residual. The copy is the sum of the entries.": (codes, frames - copy),
            "Your copy is the last stage's entries. Add those of all the stages.": (codes, last),
            "Return the codes first, and then the copy.": (copy, codes),
        }
        call.expect((codes, copy), mistakes)
        if np.asarray(got).dtype.kind not in "iu":
            call.fail("The codes are right. Return them as integers, so that they can index.")


restore_grid = CHECKS.exercise(
    "restore_grid",
    errors={"IndexError": "Check that a cell exists before you use it. Token V + i is merges[i]."},
)

_REFUSED = "ValueError"
_MERGES: Merges = [(0, 1, (1, 0)), (3, 2, (1, -1)), (1, 2, (0, 1)), (2, 5, (1, 0)), (1, 0, (1, 0))]


def _refusing(attempt: Attempt) -> Attempt:
    """The attempt, with a ValueError as its result."""

    def call(*arguments: Any) -> Any:
        try:
            return attempt.function(*arguments)
        except ValueError:
            return _REFUSED

    return replace(attempt, function=call)


def _merged_at_random(random: Random, grid: np.ndarray, V: int) -> tuple[list[int], Merges]:
    """Tokens for a known grid, so that the check needs no decoder of its own."""
    standing = {cell: int(code) for cell, code in np.ndenumerate(grid)}
    merges: Merges = []
    for _ in range(grid.size // 2):
        cells = list(standing)
        a, b = (cells[i] for i in sorted(random.choice(len(cells), 2, replace=False)))
        merges.append((standing[a], standing.pop(b), (b[0] - a[0], b[1] - a[1])))
        standing[a] = V + len(merges) - 1
    return list(standing.values()), merges


@restore_grid.part("regions", points=2)
def _regions(attempt: Attempt, random: Random) -> None:
    cases = {
        "Even without merges, the codes must fill the grid row by row.": (
            [1, 2, 2, 2, 1, 1],
            [[1, 2, 2], [2, 1, 1]],
        ),
        "A cell that holds code 0 is taken. Mark empty cells in some other way.": (
            [0, 1, 0, 2],
            [[0, 1], [0, 2]],
        ),
        "An offset is (down, right). Token 5 is a 1 with a 2 on its right.": ([5], [[1, 2]]),
        "Token V is not a code. It is the first merge, here a 0 above a 1.": ([3], [[0], [1]]),
        "Skip the cells that an earlier token has filled.": ([3, 2, 0], [[0, 2], [1, 0]]),
        "The second part of a merge may be merged too, and its offsets add up.": (
            [6, 0],
            [[2, 0], [1, 2]],
        ),
        "The first part of a merge may be merged too, and an offset may point left.": (
            [1, 4, 2, 0],
            [[1, 0, 2], [2, 1, 0]],
        ),
    }
    for said, (tokens, rows) in cases.items():
        want = np.array(rows)
        call = _refusing(attempt)(tokens, _MERGES, 3, want.shape)
        if not isinstance(call.value, str):
            call.expect_form(want)
        if not np.array_equal(call.value, want):
            call.fail(said, f"expected: {rows}")
    for shape in (3, 4), (5, 3), (6, 6):
        grid = random.integers(5, size=shape)
        call = attempt(*_merged_at_random(random, grid, 5), 5, shape)
        call.expect(grid)
        if np.asarray(call.value).dtype.kind not in "iu":
            call.fail("The codes are right. Return them as integers, so that they can index.")


@restore_grid.part("misfits", points=2)
def _misfits(attempt: Attempt, random: Random) -> None:
    attempt([3, 2, 0], _MERGES, 3, (2, 2)).expect(np.array([[0, 2], [1, 0]]))
    cases = {
        "These tokens leave a cell empty.": ([3, 2], (2, 2)),
        "The grid is full before the last token.": ([3, 2, 0, 1], (2, 2)),
        "Token 3 sticks out at the bottom.": ([0, 1, 3, 2], (2, 2)),
        "Token 5 sticks out on the right.": ([0, 5, 1], (2, 2)),
        "Token 4 sticks out on the left, where column -1 wraps round.": ([4, 1, 2, 0], (2, 3)),
        "Token 4 covers a cell that token 3 has filled.": ([3, 4], (2, 2)),
        "Token 4 covers a cell that token 7 has filled with code 0.": ([7, 4], (2, 2)),
        "These tokens fill the last cell, but leave an earlier one empty.": ([1, 3], (2, 2)),
    }
    for said, (tokens, shape) in cases.items():
        call = _refusing(attempt)(tokens, _MERGES, 3, shape)
        if not (isinstance(call.value, str) and call.value == _REFUSED):
            call.fail(f"{said} Raise ValueError.")


_GREEDY = "This is the nearest entry at each stage. Keep `width` candidates, not one."
_ONE_CHILD = "Each candidate keeps only its own best extension. Rank all the extensions together."
_SUMMED = "You add up the scores of all the stages. Only the latest residual counts."
_UNPRUNED = "You try every combination, which is hopeless for real codebooks. Keep only `width`."
_CAPPED = "You keep at most V candidates. There are V for each parent, so keep up to `width`."
_WORST = "You return the last of the candidates that you kept. Return the best."


def _beam(frame: np.ndarray, codebooks: list[np.ndarray], width: int, fault: str = "") -> list[int]:
    def error(path: list[int]) -> float:
        left = frame - sum(codebook[code] for codebook, code in zip(codebooks, path, strict=False))
        return left @ left + (error(path[:-1]) if fault == _SUMMED and path else 0)

    paths: list[list[int]] = [[]]
    for stage, codebook in enumerate(codebooks):
        families = [[[*path, code] for code in range(len(codebook))] for path in paths]
        if fault == _ONE_CHILD and stage:
            families = [[min(family, key=error)] for family in families]
        paths = sorted((path for family in families for path in family), key=error)
        kept = {_GREEDY: 1, _UNPRUNED: None, _CAPPED: min(width, len(codebook))}
        paths = paths[: kept.get(fault, width)]
    return paths[-1 if fault == _WORST else 0]


beam_codes = CHECKS.exercise(
    "beam_codes",
    given={"nearest_code": _nearest, "residual_stages": _stages},
    errors={"out of bounds": "There may be fewer than `width` candidates, and V may differ."},
)


def _expect_beams(attempt: Attempt, random: Random, sizes: tuple[int, ...], width: int) -> None:
    """A mistake shows on only some frames, so it is named from the answers to many."""
    cases = [(random.normal(size=2).round(3), _codebooks(random, sizes, 2)) for _ in range(30)]
    calls = [attempt(*case, width) for case in cases]
    for call, case in zip(calls, cases, strict=True):
        want = _beam(*case, width)
        call.expect_form(np.array(want))
        if list(call.value) == want:
            continue
        for fault in _GREEDY, _WORST, _SUMMED, _ONE_CHILD, _UNPRUNED, _CAPPED:
            answers = zip(calls, cases, strict=True)
            if all(np.array_equal(c.value, _beam(*each, width, fault)) for c, each in answers):
                call.fail(fault, f"expected: {want}")
        if call.value[-1] == want[-1]:
            call.fail(
                "The last code is right, and an earlier one is not. "
                "Does each survivor take its own parent's codes?",
                f"expected: {want}",
            )
        call.expect(want)


@beam_codes.part("two_stages", points=2)
def _two_stages(attempt: Attempt, random: Random) -> None:
    for width in 2, 1, 7:
        _expect_beams(attempt, random, (5, 4), width)


@beam_codes.part("many_stages", points=2)
def _many_stages(attempt: Attempt, random: Random) -> None:
    for sizes, width in ((4, 5, 3, 4), 3), ((2, 6, 4), 4), ((4, 2, 5), 6):
        _expect_beams(attempt, random, sizes, width)
