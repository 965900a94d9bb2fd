"""A byte-level transformer: its tokens are the 256 bytes and a start token, with no merges."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tokenbook.frontier.stack import shape
from tokenbook.model.splitting import SplitModel
from tokenbook.tokenization.bpe import BytePairTokenizer
from tokenbook.training.trainer import untrained_model

BYTES = BytePairTokenizer([])
START = 256  # the end-of-text token, which also opens every text


def byte_transformer(
    width: int = 128, layers: int = 3, window: int = 256, seed: int = 0
) -> SplitModel:
    """An untrained model. `LanguageModel(model, BYTES)` generates from it, as from any other."""
    return untrained_model(shape(width, layers, window, BYTES.vocab_size), seed)


@jax.jit
def next_byte_entropy(model: SplitModel, ids: Int[Array, "B T"]) -> Float[Array, "B T"]:
    """The entropy, in bits, of the model's distribution over the byte after each position."""
    log_p = jax.nn.log_softmax(model.merge()(ids))
    return -(jnp.exp(log_p) * log_p).sum(axis=-1) / jnp.log(2)


def guide_entropy(
    guide: SplitModel | None, ids: Int[Array | np.ndarray, "B T"]
) -> Float[Array, "B T"] | None:
    """The entropy by which a BLT cuts patches, or None for a model that has no guide."""
    return None if guide is None else next_byte_entropy(guide, ids)
