"""Sampling on the host, for speculation, which needs the probabilities as well as the draws."""

import jax
import numpy as np
from jaxtyping import Array, Float

from tokenbook.inference.sampling import Sampling, Settings, shape_logits, stack


class HostSampler:
    """A sampler on the host: one request's settings, and its own random generator."""

    def __init__(self, how: Sampling, vocab_size: int) -> None:
        self.settings, self.vocab_size = stack([how]), vocab_size
        self.random = np.random.default_rng(how.seed)

    def distribution(self, logits: Float[np.ndarray, " V"]) -> Float[np.ndarray, " V"]:
        """What plain generation would sample from. At temperature 0, one token has it all."""
        p = np.asarray(_probabilities(logits[: self.vocab_size], self.settings), np.float64)
        return p / p.sum()

    def draw(self, p: Float[np.ndarray, " V"]) -> int:
        """One token, with the probabilities `p`."""
        return int(self.random.choice(len(p), p=p))


@jax.jit
def _probabilities(logits: Float[Array, " V"], settings: Settings) -> Float[Array, " V"]:
    return jax.nn.softmax(shape_logits(logits[None], settings)[0])
