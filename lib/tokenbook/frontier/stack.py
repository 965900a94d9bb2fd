"""What the miniatures share: the library's blocks under any mask, and a count of their FLOPs."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from tokenbook.core.config import ModelConfig
from tokenbook.model.splitting import SplitModel, split
from tokenbook.model.transformer import Block, run_blocks
from tokenbook.training.trainer import zero_output_layers


def shape(width: int, layers: int, window: int, vocab_size: int = 257) -> ModelConfig:
    """A small transformer with two query heads, as the default model has."""
    return ModelConfig(
        vocab_size=vocab_size,
        width=width,
        layers=layers,
        heads=2,
        kv_heads=1,
        head_size=width // 2,
        hidden_width=3 * width,
        window=window,
    )


def nearby(length: int, reach: int) -> Bool[Array, "T T"]:
    """A sliding-window mask, in which a position sees itself and the `reach - 1` before it."""
    behind = jnp.arange(length)[:, None] - jnp.arange(length)
    return (behind >= 0) & (behind < reach)


class Stack(nnx.Module):
    """Transformer blocks from vectors to vectors, with no embedding and no head."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.blocks = nnx.List([Block(config, rngs) for _ in range(config.layers)])

    def __call__(self, x: Float[Array, "B T D"], mask: Bool[Array, "T T"]) -> Float[Array, "B T D"]:
        return run_blocks(self.blocks, x, jnp.arange(x.shape[1])[None], mask=mask[None])[0]


def untrained(module: nnx.Module) -> SplitModel:
    """A miniature, ready for `fit`. Layers named `out` or `down` start by adding nothing."""
    return split(zero_output_layers(module))


def block_flops(config: ModelConfig, seen: float) -> float:
    """The FLOPs of all the blocks for one position, which attends to `seen` positions."""
    weights = sum(rows * columns for rows, columns in config.block_matrices)
    return 2 * weights + config.layers * 4 * config.heads * config.head_size * seen


def transformer_flops(config: ModelConfig) -> float:
    """The FLOPs of a forward pass, for the average position of a full window."""
    return block_flops(config, config.window / 2) + 2 * config.width * config.vocab_size
