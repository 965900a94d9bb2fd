"""Residual vector quantisation (RVQ) of sound: each stage encodes the error of those before it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from tokenbook.core.errors import InputError, check_integer
from tokenbook.frontier.codebook import k_means, look_up, nearest


def to_frames(wave: Float[np.ndarray, " samples"], frame: int) -> Float[np.ndarray, "T frame"]:
    """The wave in short pieces, with silence to fill the last."""
    check_integer("frame", frame, 1)
    if wave.ndim != 1:
        raise InputError(f"A wave is one channel of samples, not an array of shape {wave.shape}.")
    return np.pad(wave, (0, -len(wave) % frame)).reshape(-1, frame)


@dataclass(frozen=True, eq=False)
class SoundCodec:
    """An RVQ codec. With V entries in each of n codebooks, their sums make Vⁿ different frames."""

    codebooks: tuple[Float[np.ndarray, "V frame"], ...]

    @classmethod
    def train(
        cls, wave: np.ndarray, stages: int = 4, size: int = 256, frame: int = 16, seed: int = 0
    ) -> Self:
        """Fit each codebook to the residual: what is left of the frames."""
        check_integer("stages", stages, 1)
        left, codebooks = to_frames(wave, frame), []
        for _ in range(stages):
            codebooks.append(codebook := k_means(left, size, seed=seed))
            left = left - codebook[nearest(left, codebook)]
        return cls(tuple(codebooks))

    def encode(self, wave: np.ndarray) -> Int[np.ndarray, "stages T"]:
        """An id from each stage for each frame."""
        left, codes = to_frames(wave, self.codebooks[0].shape[1]), []
        for codebook in self.codebooks:
            codes.append(ids := nearest(left, codebook))
            left = left - codebook[ids]
        return np.stack(codes)

    def decode(self, codes: Int[np.ndarray, "stages T"]) -> np.ndarray:
        """The sum of the entries named. The first few stages alone give a rougher sound."""
        check_integer("The number of stages", len(codes), 1, len(self.codebooks))
        stages = zip(self.codebooks, codes, strict=False)
        return np.sum([look_up(ids, codebook) for codebook, ids in stages], axis=0).ravel()


def signal_to_noise(wave: np.ndarray, copy: np.ndarray) -> float:
    """The SNR in decibels. Ten more means a tenth of the squared error, and silence scores 0."""
    error = np.square(wave - copy[: len(wave)]).sum()
    return float(10 * np.log10(np.square(wave).sum() / error)) if error else np.inf
