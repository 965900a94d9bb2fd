"""The engine's arrays: the blocks themselves, and the one compiled step that uses them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from tokenbook.inference.buckets import SMALLEST_PROMPT, bucket
from tokenbook.inference.sampling import Sampling, Settings, sample, stack
from tokenbook.model.cache import KVCache, LayerCache, empty_cache
from tokenbook.model.paged import PagedLayer
from tokenbook.model.splitting import SplitModel


class Row(NamedTuple):
    """One sequence's part in a step."""

    tokens: Sequence[int]
    start: int  # the position of the first of them
    table: Sequence[int]
    sampling: Sampling
    drawn: int  # the tokens that it has drawn before, which with its seed fixes its luck


class Batch(NamedTuple):
    """Rows as arrays, padded to a bucket."""

    tokens: Int[Array, "B T"]
    tables: Int[Array, "B M"]
    start: Int[Array, " B"]
    last: Int[Array, " B"]
    drawn: Int[Array, " B"]
    settings: Settings


@partial(jax.jit, donate_argnames="blocks", static_argnames="vocab_size")
def paged_step(
    model: SplitModel, blocks: KVCache, batch: Batch, vocab_size: int
) -> tuple[Int[Array, " B"], KVCache]:
    """Read each row's tokens into its blocks, and draw the next. Decode is the case T = 1."""
    transformer = model.merge()
    positions = batch.start[:, None] + jnp.arange(batch.tokens.shape[1])
    cache = tuple(PagedLayer(layer.keys, layer.values, batch.tables) for layer in blocks)
    x, cache = transformer.hidden(batch.tokens, positions, cache)
    logits = transformer.logits(jnp.take_along_axis(x, batch.last[:, None, None], axis=1))
    tokens = sample(logits[:, 0, :vocab_size], batch.settings, batch.drawn)
    return tokens, tuple(LayerCache(layer.keys, layer.values) for layer in cache)


class Runner:
    """Owns the blocks, and pads each batch to one of a few shapes."""

    def __init__(
        self,
        model: SplitModel,
        vocab_size: int,
        *,
        blocks: int,
        block_size: int,
        max_batch: int,
        chunk: int,
    ) -> None:
        self.model = model.for_few_tokens() if max_batch > 1 else model
        self.vocab_size = vocab_size
        self.max_batch, self.chunk, self.no_block = max_batch, chunk, blocks
        self.table_size = min(-(-model.config.window // block_size), blocks)
        self.blocks = empty_cache(model.config, blocks, block_size, model.dtype)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Every (B, T) that can be compiled: many rows of one token, or one row of many."""
        decode = {self._shape(rows, 1) for rows in range(1, self.max_batch + 1)}
        return sorted(decode | {self._shape(1, count) for count in range(1, self.chunk + 1)})

    def run(self, rows: Sequence[Row]) -> list[int]:
        """The token that follows each row."""
        shape = self._shape(len(rows), max(len(row.tokens) for row in rows))
        return self._run(rows, *shape)[: len(rows)]

    def compile(self, B: int, T: int) -> None:
        """Run a shape on padding alone, which changes no block."""
        self._run([], B, T)

    def _shape(self, rows: int, count: int) -> tuple[int, int]:
        T = 1 if count == 1 else bucket(count, SMALLEST_PROMPT, self.chunk)
        return bucket(rows, 1, self.max_batch), T

    def _run(self, rows: Sequence[Row], B: int, T: int) -> list[int]:
        rows = [*rows, *[Row([0], 0, [], Sampling(temperature=0), 0)] * (B - len(rows))]
        tokens = np.zeros((B, T), np.int32)
        tables = np.full((B, self.table_size), self.no_block, np.int32)
        for i, row in enumerate(rows):
            tokens[i, : len(row.tokens)] = row.tokens
            tables[i, : len(row.table)] = row.table
        numbers = np.array([(row.start, len(row.tokens) - 1, row.drawn) for row in rows], np.int32)
        settings = stack([row.sampling for row in rows])
        batch = Batch._make(jax.device_put((tokens, tables, *numbers.T, settings)))
        chosen, self.blocks = paged_step(self.model, self.blocks, batch, self.vocab_size)
        return chosen.tolist()
