"""Embeddings for merged tokens, composed on demand, so that a vocabulary need not be fixed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from tokenbook.core.errors import InputError, WindowError
from tokenbook.model.layers import Linear
from tokenbook.model.transformer import Transformer, run_blocks

Phrase = tuple[int, ...]  # the ids of the tokens that were merged
LONGEST = 4  # M


class Phrases(NamedTuple):
    """Rows of phrases as arrays. A length of 0 is padding."""

    ids: Int[Array, "B T M"]
    lengths: Int[Array, "B T"]

    @classmethod
    def of(cls, rows: Sequence[Sequence[Phrase]], T: int) -> Self:
        """Pad each phrase to `LONGEST` tokens, and each row to T phrases."""
        ids, lengths = np.zeros((len(rows), T, LONGEST), np.int32), np.zeros((len(rows), T), int)
        for b, row in enumerate(rows):
            if len(row) > T:
                raise WindowError(f"A row has {len(row):,} phrases, and there is room for {T:,}.")
            for t, phrase in enumerate(row):
                if not 1 <= len(phrase) <= LONGEST:
                    raise InputError(f"A phrase has 1 to {LONGEST} tokens, not {len(phrase)}.")
                ids[b, t, : len(phrase)], lengths[b, t] = phrase, len(phrase)
        return cls(jnp.asarray(ids), jnp.asarray(lengths))

    def plus(self, tokens: Int[Array, "B T"]) -> Self:
        """Each phrase with one more token at its end."""
        at_end = jnp.arange(LONGEST) == self.lengths[..., None]
        return type(self)(jnp.where(at_end, tokens[..., None], self.ids), self.lengths + 1)


class Composer(nnx.Module):
    """The mean of a phrase's embeddings, plus a learnt correction that knows their order.

    Untrained, it is plain mean pooling. A single token always keeps its own embedding.
    """

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.up = Linear((LONGEST + 1) * width, 2 * width, bias=False, rngs=rngs)
        self.down = Linear(2 * width, width, bias=False, rngs=rngs)
        self.keep = nnx.Param(jnp.zeros(2))  # extra weight for the first part and for the last

    def __call__(self, table: Float[Array, "V D"], phrases: Phrases) -> Float[Array, "B T D"]:
        (B, T, M), lengths = phrases.ids.shape, phrases.lengths[..., None]
        parts = table[phrases.ids] * (jnp.arange(M) < lengths)[..., None]
        mean = parts.sum(axis=2) / jnp.maximum(lengths, 1)
        last = (parts * (jnp.arange(M) == lengths - 1)[..., None]).sum(axis=2)
        size = jax.lax.stop_gradient(table.std())  # the layers expect inputs of about size 1
        seen = jnp.concatenate([parts.reshape(B, T, -1), last], axis=-1) / size
        shift = self.keep[0] * (parts[:, :, 0] - mean) + self.keep[1] * (last - mean)
        return mean + (lengths > 1) * (shift + size * self.down(jax.nn.silu(self.up(seen))))


def read_vectors(transformer: Transformer, x: Float[Array, "B T D"]) -> Float[Array, "B T D"]:
    """`Transformer.hidden`, from vectors that are not rows of its table."""
    positions = jnp.arange(x.shape[1])[None]
    return run_blocks(transformer.blocks, transformer.add_positions(x, positions), positions)[0]
