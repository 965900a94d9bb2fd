"""The engine's settings."""

from dataclasses import dataclass

from tokenbook.core.errors import InputError, check_integer, check_number

DEFAULT_CACHE_BYTES = 512 * 2**20


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """The sizes of an `Engine`'s batches and KV cache, and its prefix caching.

    Attributes:
        max_batch: The most requests that run together, up to 1,024. The rest wait.
        chunk: The most tokens prefilled in one step, up to 16,384. Fewer make shorter pauses for
            the other requests.
        block_size: The slots in a block, up to 1,024. A slot holds one token's keys and values.
            Only whole blocks are shared.
        cache_tokens: The slots in all blocks. None gives a window for each of `max_batch` requests,
            up to 512 MiB in all.
        prefix_cache: Whether requests that start alike share blocks.
        expiry: The seconds for which an unused prefix is kept. None keeps it until it is evicted.
    """

    max_batch: int = 16
    chunk: int = 256
    block_size: int = 16
    cache_tokens: int | None = None
    prefix_cache: bool = True
    expiry: float | None = 300.0

    def __post_init__(self) -> None:
        check_integer("max_batch", self.max_batch, 1, 1024)
        check_integer("chunk", self.chunk, 1, 16_384)
        check_integer("block_size", self.block_size, 1, 1024)
        if self.cache_tokens is not None:
            check_integer("cache_tokens", self.cache_tokens, max(self.block_size, 2))
        if self.expiry is not None:
            check_number("expiry", self.expiry, 0)

    def blocks(self, window: int, token_bytes: int, memory: int) -> int:
        """The size of the pool, for a model whose tokens each take `token_bytes` of cache.

        Args:
            window: The model's context window, in tokens. It counts only if `cache_tokens` is None.
            token_bytes: The bytes of one token's keys and values, in all layers together.
            memory: The bytes that are free on the device. A `cache_tokens` that needs more is
                refused.

        Returns:
            The number of blocks, each of `block_size` slots.
        """
        if self.cache_tokens is None:
            affordable = max(DEFAULT_CACHE_BYTES // (token_bytes * self.block_size), 1)
            return min(self.max_batch * -(-window // self.block_size), affordable)
        if self.cache_tokens * token_bytes > memory:
            raise InputError(
                f"A cache of {self.cache_tokens:,} tokens needs "
                f"{self.cache_tokens * token_bytes / 1e9:,.1f} GB, and {memory / 1e9:,.1f} GB are "
                "free. Lower cache_tokens."
            )
        return self.cache_tokens // self.block_size
