"""Recurrent depth in miniature: a transformer whose middle block runs as often as you ask.

After Geiping and others, "Scaling up Test-Time Compute with Latent Reasoning" (2025). Unlike
theirs, each part is one block, the state starts at zero, and gradients pass through every turn.
It has no KV cache, so it cannot be saved as a model folder or served.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import InputError, check_integer, check_seed
from tokenbook.frontier.stack import untrained
from tokenbook.kernels.matmul import score_rows
from tokenbook.model.layers import Linear, Norm, random_weights
from tokenbook.model.splitting import SplitModel
from tokenbook.model.transformer import Block

MAX_TURNS = 1024


class Core(nnx.Module):
    """One turn of the recurrence: join the state to the input, run a block, and normalise."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.join = Linear(2 * config.width, config.width, bias=False, rngs=rngs)
        self.block = Block(config, rngs)
        self.norm = Norm(config)

    def __call__(
        self,
        state: Float[Array, "B T D"],
        embedded: Float[Array, "B T D"],
        positions: Int[Array, "B T"],
    ) -> Float[Array, "B T D"]:
        joined = self.join(jnp.concatenate([state, embedded], axis=-1))
        return self.norm(self.block(joined, positions)[0])


class RecurrentDepth(nnx.Module):
    """A prelude, one core that runs many times, and a coda."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        if (config.layers, config.positions, config.tied_head) != (3, "rotary", True):
            raise InputError("Recurrent depth needs layers=3, rotary positions and a tied head.")
        self.config = config
        self.embedding = random_weights(config.vocab_size, config.width, 0.02, rngs)
        self.blocks = nnx.List[Any]([Block(config, rngs), Core(config, rngs), Block(config, rngs)])
        self.prelude_norm, self.norm = Norm(config), Norm(config)

    def __call__(
        self, tokens: Int[Array, "B T"], turns: int | Array, limit: int | None = None
    ) -> Float[Array, "B T V"]:
        """The logits after `turns` turns. A traced `turns` needs a `limit`, and stops there."""
        wanted = _turn_mask(turns, limit)
        prelude, core, coda = self.blocks
        positions = jnp.arange(tokens.shape[1])[None]
        embedded = self.prelude_norm(prelude(self.embedding[...][tokens], positions)[0])

        def turn(state: Array, run: Array) -> tuple[Array, None]:
            state = jax.lax.cond(run, lambda: core(state, embedded, positions), lambda: state)
            return state, None

        state, _ = jax.lax.scan(turn, jnp.zeros_like(embedded), wanted)
        return score_rows(self.norm(coda(state, positions)[0]), self.embedding[...])


def _turn_mask(turns: Any, limit: int | None) -> Array:
    """True for each turn that runs. JAX takes gradients only through a loop of fixed length."""
    if limit is not None:
        check_integer("limit", limit, 1, MAX_TURNS)
    if not isinstance(turns, jax.core.Tracer):
        turns = turns.tolist() if hasattr(turns, "tolist") else turns
        check_integer("turns", turns, 1, limit or MAX_TURNS)
    elif limit is None:
        raise InputError("Under jit, give `limit`: the most turns that will be asked for.")
    return jnp.arange(limit or turns) < turns


def untrained_recurrent(config: ModelConfig, seed: int) -> SplitModel:
    """Random weights, except that each block starts by adding nothing, as in `untrained_model`."""
    check_seed(seed)
    return untrained(RecurrentDepth(config, nnx.Rngs(seed)))
