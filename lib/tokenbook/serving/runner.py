"""The model runner: the engine's blocks of KV cache, and the one compiled step that uses them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tokenbook.inference.buckets import SMALLEST_PROMPT, bucket
from tokenbook.inference.sampling import Sampling, sample, stack
from tokenbook.model.cache import KVCache, LayerCache, empty_cache
from tokenbook.model.paged import PagedLayer
from tokenbook.model.splitting import SplitModel

LogitsHook = Callable[[Float[Array, "B V"]], Float[np.ndarray, "B V"]]


class Row(NamedTuple):
    """One sequence's part in a step."""

    tokens: Sequence[int]
    start: int  # the position of the first of them
    table: Sequence[int]  # its block table
    sampling: Sampling
    drawn: int  # the tokens that it has sampled before, which with its seed make its PRNG key


class Batch(NamedTuple):
    """Rows as arrays, padded to a bucket."""

    tokens: Int[Array, "B T"]
    tables: Int[Array, "B M"]
    start: Int[Array, " B"]
    last: Int[Array, " B"]


@partial(jax.jit, donate_argnames="blocks")
def paged_step(
    model: SplitModel, blocks: KVCache, batch: Batch
) -> tuple[Float[Array, "B V"], KVCache]:
    """A forward pass over the paged KV cache: each row's last logits. Decode is T = 1."""
    transformer = model.merge()
    positions = batch.start[:, None] + jnp.arange(batch.tokens.shape[1])
    cache = tuple(PagedLayer(layer.keys, layer.values, batch.tables) for layer in blocks)
    x, cache = transformer.hidden(batch.tokens, positions, cache)
    logits = transformer.logits(jnp.take_along_axis(x, batch.last[:, None, None], axis=1))
    return logits[:, 0], tuple(LayerCache(layer.keys, layer.values) for layer in cache)


class Runner:
    """The model runner. It owns the KV cache's blocks, and pads each batch to a bucket."""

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

    def run(self, rows: Sequence[Row], process: LogitsHook | None = None) -> list[int]:
        """Sample the token that follows each row. `process` may first change the padded logits."""
        B, T = self._shape(len(rows), max(len(row.tokens) for row in rows))
        return self._run(rows, B, T, process)[: len(rows)]

    def compile(self, B: int, T: int) -> None:
        """Run a shape on padding alone, which changes no block."""
        self._run([], B, T, None)

    def _shape(self, rows: int, count: int) -> tuple[int, int]:
        T = 1 if count == 1 else bucket(count, SMALLEST_PROMPT, self.chunk)
        return bucket(rows, 1, self.max_batch), T

    def _run(self, rows: Sequence[Row], B: int, T: int, process: LogitsHook | None) -> list[int]:
        rows = [*rows, *[Row([0], 0, [], Sampling(temperature=0), 0)] * (B - len(rows))]
        tokens = np.zeros((B, T), np.int32)
        tables = np.full((B, self.table_size), self.no_block, np.int32)
        for i, row in enumerate(rows):
            tokens[i, : len(row.tokens)] = row.tokens
            tables[i, : len(row.table)] = row.table
        counters = [(row.start, len(row.tokens) - 1, row.drawn) for row in rows]
        start, last, drawn = np.array(counters, np.int32).T
        batch = Batch._make(jax.device_put((tokens, tables, start, last)))
        logits, self.blocks = paged_step(self.model, self.blocks, batch)
        if process:
            logits = process(logits)
        settings = stack([row.sampling for row in rows])
        return sample(logits, settings, drawn, self.vocab_size).tolist()
