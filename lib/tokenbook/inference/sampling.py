"""Sampling a token from logits. Every setting is an array, so changing one compiles nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from tokenbook.core.errors import InputError, check_integer, check_number, check_seed

_ALL = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Sampling parameters. The filters apply in this order, each to what the last one left.

    Attributes:
        temperature: Divides the logits, so that a higher one gives more varied text. 0 is greedy
            decoding, which always takes the likeliest token.
        top_k: Keep the k likeliest tokens, at least 1. Among equals the lowest id wins. None keeps
            all.
        top_p: Nucleus sampling. Keep the fewest likeliest tokens whose probabilities reach p, from
            0 to 1. None keeps all.
        min_p: Keep the tokens that are at least this share as likely as the best, from 0 to 1. None
            keeps all.
        seed: Fixes the random draws, so that a run can be repeated. From 0 to `2**32 - 1`.
    """

    temperature: float = 0.8
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature, 0, 1e30)
        if self.top_k is not None:
            check_integer("top_k", self.top_k, 1)
        if self.top_p is not None:
            check_number("top_p", self.top_p, 0, 1)
        if self.min_p is not None:
            check_number("min_p", self.min_p, 0, 1)
        check_seed(self.seed)

    def probabilities(self, logits: Sequence[float] | np.ndarray | Array) -> np.ndarray:
        """The distribution that these settings make of one row of logits.

        Args:
            logits: A score for each token of the vocabulary, as a list or a one-dimensional array.

        Returns:
            A probability for each token. They sum to 1, and a token that is filtered out has 0.
        """
        row = jnp.asarray(logits, jnp.float32)
        if row.ndim != 1 or not row.size:
            raise InputError(f"Expected one row of logits, not an array of shape {row.shape}.")
        return np.asarray(_probabilities(row, stack([self])))


class Settings(NamedTuple):
    """`Sampling` for each row of a batch."""

    temperature: Float[Array, " B"]
    top_k: Int[Array, " B"]
    top_p: Float[Array, " B"]
    min_p: Float[Array, " B"]
    seed: Int[Array, " B"]


def seeded_rows(sampling: Sampling, rows: int) -> list[Sampling]:
    """The same settings for each row of a batch, except that row i has the seed + i."""
    return [replace(sampling, seed=(sampling.seed + i) % 2**32) for i in range(rows)]


def stack(rows: Sequence[Sampling]) -> Settings:
    """Put each row's settings on the device. An absent filter becomes one that keeps everything."""
    columns = (
        np.array([row.temperature for row in rows], np.float32),
        np.array([min(row.top_k or _ALL, _ALL) for row in rows], np.int32),
        np.array([1 if row.top_p is None else row.top_p for row in rows], np.float32),
        np.array([row.min_p or 0 for row in rows], np.float32),
        np.array([row.seed for row in rows], np.uint32),
    )
    return Settings(*jax.device_put(columns))


def keep_likeliest(
    logits: Float[Array, " V"], weights: Float[Array, " V"], limit: Float[Array, ""]
) -> Float[Array, " V"]:
    """Top-k and top-p: keep the fewest best tokens whose weights reach `limit`, and mask the rest.

    Sorting a large vocabulary is slow, so a binary search finds the cut, one bit in each step.
    """
    # Floats that are not negative keep their order when their bits are read as integers.
    behind = jnp.abs(logits.max() - logits).view(jnp.int32)

    def weight_ahead(cut: Array) -> Array:
        return jnp.where(behind < cut, weights, 0).sum()

    def try_bit(i: Array, cut: Array) -> Array:
        further = cut | 1 << (30 - i)
        return jnp.where(weight_ahead(further) < limit, further, cut)

    cut = jax.lax.fori_loop(0, 31, try_bit, jnp.int32(0))
    earlier = jnp.cumsum(behind == cut) - 1  # among equals at the cut, the lowest ids come first
    needed = (earlier == 0) | (weight_ahead(cut) + earlier * weights < limit)
    return jnp.where((behind < cut) | (behind == cut) & needed, logits, -jnp.inf)


@jax.jit
def shape_logits(logits: Float[Array, "B V"], settings: Settings) -> Float[Array, "B V"]:
    """Apply the temperature and the filters. The softmax of the result is what gets sampled."""
    V = logits.shape[-1]
    temperature = settings.temperature[:, None]
    greedy = jnp.where(jnp.arange(V) == logits.argmax(axis=-1, keepdims=True), 0.0, -jnp.inf)
    behind = logits - logits.max(axis=-1, keepdims=True)
    logits = jnp.where(temperature > 0, behind / temperature, greedy)
    logits = _filter(logits, jnp.ones_like, settings.top_k, whole=V)  # each token weighs 1
    logits = _filter(logits, jax.nn.softmax, settings.top_p, whole=1)  # or its probability
    return jnp.where(logits >= jnp.log(settings.min_p[:, None]), logits, -jnp.inf)


def _filter(logits: Array, weigh: Callable[[Array], Array], limit: Array, whole: float) -> Array:
    """`keep_likeliest` on each row, unless no row's limit is less than the whole weight."""
    limit = jnp.where(limit < whole, limit, jnp.inf)  # a sum of probabilities may round to above 1
    return jax.lax.cond(
        jnp.any(limit < whole),
        lambda: jax.vmap(keep_likeliest)(logits, weigh(logits), limit),
        lambda: logits,
    )


@jax.jit(static_argnames="vocab_size")
def sample(
    logits: Float[Array, "B V"], settings: Settings, step: ArrayLike, vocab_size: int | None = None
) -> Int[Array, " B"]:
    """Sample a token for each row, with a PRNG key made from that row's seed and its `step`."""
    logits = logits[:, :vocab_size]  # some models pad their vocabulary with ids that have no text

    def draw(row: Array, seed: Array, step: Array) -> Array:
        return jax.random.categorical(jax.random.fold_in(jax.random.key(seed), step), row)

    steps = jnp.broadcast_to(step, settings.seed.shape)
    return jax.lax.cond(
        jnp.any(settings.temperature > 0),
        lambda: jax.vmap(draw)(shape_logits(logits, settings), settings.seed, steps),
        lambda: logits.argmax(axis=-1),
    )


@jax.jit
def _probabilities(logits: Float[Array, " V"], settings: Settings) -> Float[Array, " V"]:
    return jax.nn.softmax(shape_logits(logits[None], settings)[0])


class HostSampler:
    """Sampling in NumPy, for speculative decoding, which needs the probabilities with the draws."""

    def __init__(self, how: Sampling, vocab_size: int) -> None:
        self.settings, self.vocab_size = stack([how]), vocab_size
        self.random = np.random.default_rng(how.seed)

    def distribution(self, logits: Float[np.ndarray, " V"]) -> Float[np.ndarray, " V"]:
        """The distribution that `sample` draws from. At temperature 0 it is one-hot."""
        p = np.asarray(_probabilities(logits[: self.vocab_size], self.settings), np.float64)
        return p / p.sum()

    def draw(self, p: Float[np.ndarray, " V"]) -> int:
        """One token, with the probabilities `p`."""
        return int(self.random.choice(len(p), p=p))
