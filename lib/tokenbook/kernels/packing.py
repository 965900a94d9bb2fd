"""Group-wise int4: each small group keeps 16 evenly spaced values of the 256 that a byte has."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8, UInt32

GROUP = 16  # with a byte each for its step and low, a group costs 5 bits a weight
STRIP = 8  # outputs are stored in strips, which the kernel multiplies side by side
# Where a 32-bit word keeps each of its eight levels. A shift and a mask take out two neighbours.
_BITS = np.array([0, 16, 4, 20, 8, 24, 12, 28], np.uint32)[:, None]

# A grid that is too short for its group clips the extremes, but is finer for all the rest.
_STRETCHES = np.repeat([0, -1, 1], 3).astype(np.float32)[:, None, None]
_SHIFTS = np.tile([0, -1 / 3, 1 / 3], 3).astype(np.float32)[:, None, None]


class Packed(NamedTuple):
    """8-bit codes, each held as low + step * level, where a level is from 0 to 15."""

    levels: UInt32[Array, "strips groups 2 STRIP"]  # a group takes two words
    step: Int8[Array, "strips groups 1 STRIP"]
    low: Int8[Array, "strips groups 1 STRIP"]


def pack(codes: Float[np.ndarray, "inputs outputs"]) -> Packed:
    """Fit unrounded codes, from -128 to 127. A short last group or strip repeats its edge."""
    padded = np.pad(codes, ((0, -len(codes) % GROUP), (0, -codes.shape[1] % STRIP)), mode="edge")
    fits = [fit_group(group) for group in padded.reshape(-1, GROUP, padded.shape[1])]
    levels, step, low = (np.stack(parts) for parts in zip(*fits, strict=True))
    words = (levels.reshape(len(fits), 2, 8, -1) << _BITS).sum(axis=2, dtype=np.uint32)
    strips = (np.moveaxis(a.reshape(*a.shape[:2], -1, STRIP), 2, 0) for a in (words, step, low))
    return Packed(*(jax.device_put(array.copy()) for array in strips))


def fit_group(codes: Float[np.ndarray, "GROUP outputs"]) -> tuple[np.ndarray, ...]:
    """Each column's levels, step and low: the best of nine grids near the one that spans it."""
    least, most = codes.min(axis=0), codes.max(axis=0)
    step = np.clip(np.round((most - least) / 15) + _STRETCHES, 1, 17)
    low = np.clip(np.round((least + most) / 2 - (7.5 + _SHIFTS) * step), -128, 127 - 15 * step)
    exact = (codes - low) / step  # [grids, GROUP, outputs]
    levels = exact.round().clip(0, 15)
    best = (np.square(exact - levels).sum(axis=1) * step[:, 0] ** 2).argmin(axis=0)
    levels, step, low = (a[best, :, np.arange(len(best))].T for a in (levels, step, low))
    return levels.astype(np.uint8), step.astype(np.int8), low.astype(np.int8)


def unpack(packed: Packed, inputs: int, outputs: int) -> Int8[Array, "inputs outputs"]:
    """The 8-bit codes. step * level may wrap around, but adding low wraps it back."""
    strips, groups, _, _ = packed.levels.shape
    words, step, low = (jnp.moveaxis(a, 0, 2).reshape(groups, -1, strips * STRIP) for a in packed)
    levels = ((words[:, :, None] >> _BITS) & 15).astype(jnp.int8).reshape(groups, GROUP, -1)
    return (low + step * levels).reshape(groups * GROUP, -1)[:inputs, :outputs]
