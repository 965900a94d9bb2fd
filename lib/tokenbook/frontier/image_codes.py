"""Vector-quantised pictures: cut one into patches, and give each its id in a codebook."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from tokenbook.core.errors import InputError, check_integer
from tokenbook.frontier.codebook import k_means, look_up, nearest


def to_patches(
    pictures: Float[np.ndarray, "... height width 3"], side: int
) -> Float[np.ndarray, "... rows columns D"]:
    """Each square of `side` pixels as one vector. Leading axes, such as time, are kept."""
    check_integer("side", side, 1)
    if pictures.ndim < 3 or pictures.shape[-3] % side or pictures.shape[-2] % side:
        raise InputError(
            f"Pictures need the shape [..., height, width, colours], with height and width "
            f"multiples of {side}, not {pictures.shape}."
        )
    *lead, height, width, colours = pictures.shape
    cut = pictures.reshape(*lead, height // side, side, width // side, side, colours)
    return cut.swapaxes(-4, -3).reshape(*lead, height // side, width // side, -1)


def from_patches(
    patches: Float[np.ndarray, "... rows columns D"], side: int
) -> Float[np.ndarray, "... height width 3"]:
    """The inverse of `to_patches`."""
    *lead, rows, columns, _ = patches.shape
    cut = patches.reshape(*lead, rows, columns, side, side, -1)
    return cut.swapaxes(-4, -3).reshape(*lead, rows * side, columns * side, -1)


@dataclass(frozen=True, eq=False)
class ImageCodec:
    """A tokenizer for pictures. Unlike one for text, it loses detail."""

    codebook: Float[np.ndarray, "V D"]
    side: int

    @classmethod
    def train(cls, pictures: np.ndarray, size: int = 256, side: int = 4, seed: int = 0) -> Self:
        """Learn up to `size` typical patches."""
        return cls(k_means(to_patches(pictures, side), size, seed=seed), side)

    def encode(self, pictures: np.ndarray) -> Int[np.ndarray, "... rows columns"]:
        """The id of the nearest typical patch, at each place."""
        return nearest(to_patches(pictures, self.side), self.codebook)

    def decode(self, grids: Int[np.ndarray, "... rows columns"]) -> np.ndarray:
        """The typical patches, side by side."""
        return from_patches(look_up(grids, self.codebook), self.side)
