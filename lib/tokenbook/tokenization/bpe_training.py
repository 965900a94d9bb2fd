"""BPE training, with a lazy priority queue, so that the whole text is never recounted.

Two facts make it fast. A merge changes only the pairs that touch it. And once a pair exists, its
count can only fall, so an old count is an upper bound that needs checking only when it leads.
"""

import heapq
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

Pair = tuple[int, int]
Positions = NDArray[np.int32]
Candidate = tuple[int, Pair, Positions]  # minus the count, the pair, and where its left half stands

_BOUNDARY = -1  # between words, and where a token has been merged away


def learn_merges(word_counts: Mapping[str, int]) -> Iterator[Pair]:
    """Yield merges, most frequent pair first, while any pair occurs twice. Ties go to low ids."""
    text = _LinkedText(word_counts)
    heap: list[tuple[Candidate, Iterator[Candidate]]] = []

    def push(candidates: Iterator[Candidate]) -> None:
        # Only the best of a sorted batch enters the heap. Most pairs are never looked at again.
        if best := next(candidates, None):
            heapq.heappush(heap, (best, candidates))

    for byte in range(256):
        push(text.rank_pairs(np.flatnonzero(text.tokens == byte).astype(np.int32)))
    token = 256
    while heap:
        (minus_count, pair, positions), rest = heapq.heappop(heap)
        push(rest)
        positions = text.unbroken(pair, positions)
        count = int(text.weights[positions].sum())
        if count == -minus_count:
            push(text.rank_pairs(text.merge(positions, token)))
            token += 1
            yield pair
        elif count >= 2:
            push(iter([(-count, pair, positions)]))


class _LinkedText:
    """Each distinct word once, as a doubly linked list of tokens held in flat arrays."""

    def __init__(self, word_counts: Mapping[str, int]) -> None:
        words = [word.encode() for word in word_counts]
        data = np.frombuffer(b"\xff".join([b"", *words, b""]), np.uint8)  # UTF-8 never uses 0xff
        self.tokens = data.astype(np.int32)
        self.tokens[data == 0xFF] = _BOUNDARY
        counts = np.array([0, *word_counts.values()], np.int32)
        self.weights = np.repeat(counts, [1, *(len(word) + 1 for word in words)])
        self.before = np.arange(-1, len(data) - 1, dtype=np.int32)
        self.after = np.arange(1, len(data) + 1, dtype=np.int32)

    def unbroken(self, pair: Pair, positions: Positions) -> Positions:
        """Those of `positions` where no merge has broken up `pair`."""
        left, right = self.tokens[positions], self.tokens[self.after[positions]]
        return positions[(left == pair[0]) & (right == pair[1])]

    def merge(self, positions: Positions, token: int) -> Positions:
        """Put `token` in place of the pairs at `positions`. Return where new pairs now start."""
        # In "aaaa" the matches overlap. Going from the left takes every second one of such a run.
        overlaps = np.concatenate([[False], positions[1:] == self.after[positions[:-1]]])
        if overlaps.any():
            index = np.arange(len(positions))
            positions = positions[(index - np.maximum.accumulate(index * ~overlaps)) % 2 == 0]
        right = self.after[positions]
        self.tokens[positions], self.tokens[right] = token, _BOUNDARY
        self.after[positions] = self.after[right]
        self.before[self.after[positions]] = positions
        left = self.before[positions]
        return np.concatenate([left[self.tokens[left] != token], positions])

    def rank_pairs(self, positions: Positions) -> Iterator[Candidate]:
        """The pairs that start at `positions` and occur at least twice, most frequent first."""
        left, right = self.tokens[positions], self.tokens[self.after[positions]]
        inside = (left != _BOUNDARY) & (right != _BOUNDARY)
        keys = left[inside].astype(np.int64) << 32 | right[inside]
        order = keys.argsort(kind="stable")
        keys, positions = keys[order], positions[inside][order]
        bounds = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
        counts = np.add.reduceat(self.weights[positions], bounds[:-1])
        best = (-counts).argsort(kind="stable")[: np.count_nonzero(counts >= 2)]
        rows = zip(counts[best], keys[bounds[best]], bounds[best], bounds[best + 1], strict=True)
        return ((-int(n), divmod(int(key), 1 << 32), positions[i:j]) for n, key, i, j in rows)
