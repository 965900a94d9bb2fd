"""The roofline: a step takes at least as long as its arithmetic, and as its reading of memory."""

import time
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tokenbook.core.config import ModelConfig
from tokenbook.core.errors import check_integer
from tokenbook.kernels.quantization import quantized_bytes


@dataclass(frozen=True)
class Work:
    """The arithmetic that a step does, and the bytes that it must fetch from memory."""

    flops: int
    bytes_read: int

    @property
    def intensity(self) -> float:
        """The arithmetic intensity: FLOPs for each byte read."""
        return self.flops / self.bytes_read


@dataclass(frozen=True)
class Roofline:
    """A device's two speed limits: peak FLOP/s, and memory bandwidth."""

    flops_per_second: float
    bytes_per_second: float

    @property
    def ridge(self) -> float:
        """The ridge point: below this intensity a step is memory-bound, and above compute-bound."""
        return self.flops_per_second / self.bytes_per_second

    def seconds(self, work: Work) -> float:
        """The least time that `work` can take, if reading and arithmetic overlap perfectly."""
        return max(work.flops / self.flops_per_second, work.bytes_read / self.bytes_per_second)


def cache_bytes(config: ModelConfig, slots: int, batch_size: int = 1, itemsize: int = 4) -> int:
    """The size of a KV cache whose numbers take `itemsize` bytes each."""
    for name, value in ("slots", slots), ("batch_size", batch_size), ("itemsize", itemsize):
        check_integer(name, value, 1)
    return 2 * config.layers * config.kv_heads * config.head_size * slots * batch_size * itemsize


def step_work(
    config: ModelConfig,
    tokens: int,
    slots: int,
    batch_size: int = 1,
    itemsize: int = 4,
    quantize: str | None = None,
) -> Work:
    """The FLOPs and bytes of a step that reads `tokens` in each row, and scores the last.

    Only matrix products are counted. Attention covers all `slots`, masked or not.
    """
    cache = cache_bytes(config, slots, batch_size, itemsize)
    check_integer("tokens", tokens, 1, slots)
    D, H, C, matrices = config.width, config.heads, config.head_size, config.block_matrices
    blocks, head = sum(rows * columns for rows, columns in matrices), config.vocab_size * D
    weights = itemsize * (blocks + head)
    if quantize is not None:  # chapter 11
        weights = sum(quantized_bytes(*shape, quantize) for shape in matrices)
        weights += quantized_bytes(D, config.vocab_size, "int8")
    attention = config.layers * 2 * slots * H * C  # a query meets each key, then each value
    return Work(
        flops=2 * batch_size * (tokens * (blocks + attention) + head),
        bytes_read=weights + cache,  # the weights once, however many tokens
    )


def measure_roofline(megabytes: int = 512, repeats: int = 7) -> Roofline:
    """Time float32 products on the default device, and keep the best of `repeats` runs.

    The matrices fill about `megabytes` (4 to 16,384), which should be far more than the
    processor's own caches hold. Other programs can only slow a run, so the best is the truest.
    """
    check_integer("megabytes", megabytes, 4, 16_384)
    check_integer("repeats", repeats, 1)
    side = 1024 if jax.default_backend() == "cpu" else 4096  # an accelerator needs more to do
    count = max(1, megabytes * 2**20 // (4 * side**2))
    matrices = [jnp.ones((side, side), jnp.float32) for _ in range(count)]
    few = matrices[:8]
    # One row uses each weight once, so it waits for memory. A square uses each `side` times.
    rows = [jnp.ones((1, side), jnp.float32) for _ in matrices]
    return Roofline(
        flops_per_second=2 * side**3 * len(few) / _best_seconds(few, few, repeats),
        bytes_per_second=4 * side**2 * count / _best_seconds(rows, matrices, repeats),
    )


@jax.jit
def _products(lefts: list[Array], rights: list[Array]) -> Array:
    first, *others = (left @ right for left, right in zip(lefts, rights, strict=True))
    return sum(others, first)


def _best_seconds(lefts: list[Array], rights: list[Array], repeats: int) -> float:
    _products(lefts, rights).block_until_ready()  # the first call compiles
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        _products(lefts, rights).block_until_ready()
        times.append(time.perf_counter() - start)
    return min(times)
