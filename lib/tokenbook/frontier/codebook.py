"""Vector quantisation: a codebook holds typical vectors, and each vector gets the nearest id."""

from collections import Counter

import numpy as np
from jaxtyping import Float, Int

from tokenbook.core.errors import InputError, check_integer, check_seed


def nearest(
    vectors: Float[np.ndarray, "... D"], codebook: Float[np.ndarray, "V D"]
) -> Int[np.ndarray, "..."]:
    """The id of the closest entry. |x - c|² is |c|² - 2 x·c, plus what is the same for every c."""
    if vectors.shape[-1:] != codebook.shape[1:] or not np.isfinite(vectors).all():
        raise InputError(f"This codebook is for vectors of {codebook.shape[1]} finite numbers.")
    scores = vectors.reshape(-1, vectors.shape[-1]) @ (-2 * codebook.T)
    scores += np.square(codebook).sum(axis=1)
    return scores.argmin(axis=1).reshape(vectors.shape[:-1])


def look_up(
    ids: Int[np.ndarray, "..."], codebook: Float[np.ndarray, "V D"]
) -> Float[np.ndarray, "... D"]:
    """The entries that `ids` name. Plain indexing would take -1 for the last."""
    if ids.dtype.kind not in "iu" or ((ids < 0) | (ids >= len(codebook))).any():
        raise InputError(f"Codes must be whole numbers from 0 to {len(codebook) - 1:,}.")
    return codebook[ids]


def k_means(
    vectors: Float[np.ndarray, "... D"], size: int, rounds: int = 10, seed: int = 0
) -> Float[np.ndarray, "V D"]:
    """Lloyd's k-means: a codebook of `size` entries, each the mean of the vectors nearest to it.

    If fewer vectors than that are distinct, it is those.
    """
    check_integer("size", size, 1)
    check_integer("rounds", rounds, 0)
    check_seed(seed)
    if not vectors.size or not np.isfinite(vectors).all():
        raise InputError("A codebook needs some vectors, of finite numbers only.")
    points, counts = _distinct(vectors)
    if len(points) <= size:
        return points
    codebook = _k_means_plus_plus(points, counts, size, np.random.default_rng(seed))
    for _ in range(rounds):
        ids, sums = nearest(points, codebook), np.zeros_like(codebook)
        np.add.at(sums, ids, points * counts[:, None])
        members = np.bincount(ids, counts, size)[:, None]
        np.divide(sums, members, out=codebook, where=members > 0)
    return codebook


def _distinct(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector once, and how often it occurs. Hashing is far faster here than sorting."""
    rows = vectors.reshape(-1, vectors.shape[-1]).astype(np.float32)
    counts = Counter(row.tobytes() for row in rows)
    points = np.frombuffer(bytearray().join(counts), np.float32).reshape(len(counts), -1)
    return points, np.array(list(counts.values()))


def _k_means_plus_plus(
    points: np.ndarray, counts: np.ndarray, size: int, random: np.random.Generator
) -> np.ndarray:
    """k-means++: draw each first entry in proportion to its squared distance from those before."""
    chosen, gaps = [], np.full(len(points), np.inf)
    chances = counts.astype(float)
    for _ in range(size):
        chosen.append(points[random.choice(len(points), p=chances / chances.sum())])
        apart = points - chosen[-1]
        gaps = np.minimum(gaps, np.einsum("nd,nd->n", apart, apart))
        chances = counts * gaps + 1e-30
    return np.array(chosen)
