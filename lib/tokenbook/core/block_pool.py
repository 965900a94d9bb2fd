"""The KV cache's block manager: reference counts, prefix caching and LRU eviction.

This is bookkeeping only: a block is a number here, and its keys and values live elsewhere. A
sequence's *block table* lists its blocks in order: position p is in `table[p // block_size]`.
"""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from tokenbook.core.errors import check_integer, check_number

MAX_BLOCKS = 2**24

Tokens = tuple[int, ...]


def chain_hash(before: Hashable, tokens: Tokens) -> int:
    """A block's hash covers the hash of the block before it, and so the whole prefix."""
    return hash((before, tokens))


@dataclass(frozen=True, eq=False)
class _Entry:
    """A full block in the prefix cache. Block numbers are reused, so these compare by identity."""

    block: int
    hash: Hashable
    tokens: Tokens
    salt: Hashable
    parent: "_Entry | None" = field(repr=False)


class BlockPool:
    """Allocates KV cache blocks, shares those of a common prefix, and caches the freed ones.

    A block is *held* by one or more tables, or *idle* (held by none, but still cached), or *empty*.
    Idle blocks are evicted when no empty one is left, and expire after `expiry` seconds unused.
    A `salt` starts the chain of hashes, and only sequences with equal salts share blocks.
    """

    def __init__(
        self,
        blocks: int,
        block_size: int = 16,
        *,
        expiry: float | None = None,
        clock: Callable[[], float] = time.monotonic,
        hash_block: Callable[[Hashable, Tokens], Hashable] = chain_hash,
    ) -> None:
        check_integer("blocks", blocks, 1, MAX_BLOCKS)
        check_integer("block_size", block_size, 1)
        if expiry is not None:
            check_number("expiry", expiry, 0)
        self.blocks, self.block_size, self.expiry = blocks, block_size, expiry
        self.evicted = self.expired = 0
        self._clock, self._hash_block = clock, hash_block
        self._ref_counts: Counter[int] = Counter()
        self._idle: OrderedDict[int, float] = OrderedDict()  # since when, longest first
        self._empty: list[int] = []
        self._next_unused = 0  # blocks from this number on are empty too
        self._entries: dict[int, _Entry] = {}
        self._by_hash: dict[Hashable, list[_Entry]] = {}

    @property
    def available(self) -> int:
        """The number of blocks that no table holds."""
        return self.blocks - len(self._ref_counts)

    def match(self, tokens: Sequence[int], salt: Hashable = 0) -> list[int]:
        """The cached blocks that `tokens` start with.

        The last token is never among them: the cache has no logits, so it must be run again.
        """
        self._expire()
        found, entry = [], None
        for end in range(self.block_size, len(tokens), self.block_size):
            entry = self._find(entry, tuple(tokens[end - self.block_size : end]), salt)
            if entry is None:
                break
            found.append(entry.block)
        return found

    def claim(self, tokens: Sequence[int], salt: Hashable = 0) -> tuple[list[int], int] | None:
        """A block table for `tokens`, and how many of them are cached. None if there is no room."""
        table = self.match(tokens, salt)
        shared = sum(block in self._ref_counts for block in table)
        if self._blocks_for(len(tokens)) - shared > self.available:
            return None
        for block in table:
            self._add_ref(block)
        cached = len(table) * self.block_size
        self.grow(table, len(tokens))
        return table, cached

    def grow(self, table: list[int], length: int) -> bool:
        """Add blocks until `length` tokens fit. If they cannot, change nothing and return False."""
        needed = self._blocks_for(length) - len(table)
        if needed > self.available:
            return False
        for _ in range(needed):
            if not self._empty and self._next_unused < self.blocks:
                self._empty.append(self._next_unused)
                self._next_unused += 1
            elif not self._empty:
                self._evict(next(iter(self._idle)))  # the least recently used
                self.evicted += 1
            table.append(self._empty.pop())
            self._add_ref(table[-1])
        return True

    def publish(self, table: list[int], tokens: Sequence[int], salt: Hashable = 0) -> None:
        """Add the full blocks of `tokens` to the prefix cache, once `table` holds their KV."""
        first = full = len(tokens) // self.block_size
        while first and table[first - 1] not in self._entries:
            first -= 1
        for i in range(first, full):
            parent = self._entries[table[i - 1]] if i else None
            piece = tuple(tokens[i * self.block_size : (i + 1) * self.block_size])
            if duplicate := self._find(parent, piece, salt):  # computed twice: keep one copy
                self._add_ref(duplicate.block)
                self.release([table[i]])
                table[i] = duplicate.block
            else:
                entry = _Entry(table[i], self._hash(parent, piece, salt), piece, salt, parent)
                self._entries[entry.block] = entry
                self._by_hash.setdefault(entry.hash, []).append(entry)

    def release(self, table: list[int]) -> None:
        """Free a block table's blocks, and empty it.

        The last goes first, and so is evicted first: it is of no use without those before it.
        """
        now = self._clock()
        while table:
            block = table.pop()
            self._ref_counts[block] -= 1
            if not self._ref_counts[block]:
                del self._ref_counts[block]
                if block in self._entries:
                    self._idle[block] = now
                else:
                    self._empty.append(block)

    def _find(self, parent: _Entry | None, tokens: Tokens, salt: Hashable) -> _Entry | None:
        """Look up a block in the prefix cache. Hashes can collide, so the tokens are compared."""
        for entry in self._by_hash.get(self._hash(parent, tokens, salt), []):
            if entry.parent is parent and entry.tokens == tokens and entry.salt == salt:
                return entry
        return None

    def _hash(self, parent: _Entry | None, tokens: Tokens, salt: Hashable) -> Hashable:
        return self._hash_block(parent.hash if parent else salt, tokens)

    def _blocks_for(self, length: int) -> int:
        return -(-length // self.block_size)

    def _add_ref(self, block: int) -> None:
        self._idle.pop(block, None)
        self._ref_counts[block] += 1

    def _expire(self) -> None:
        while self._idle and self.expiry is not None:
            block, since = next(iter(self._idle.items()))
            if self._clock() - since < self.expiry:
                break
            self._evict(block)
            self.expired += 1

    def _evict(self, block: int) -> None:
        del self._idle[block]
        entry = self._entries.pop(block)
        self._by_hash[entry.hash].remove(entry)
        if not self._by_hash[entry.hash]:
            del self._by_hash[entry.hash]
        self._empty.append(block)
