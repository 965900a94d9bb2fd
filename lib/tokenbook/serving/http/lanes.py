"""Taking turns to parse, render and tokenize, so that slow requests delay only their like.

That work holds the GIL, so each thread that does it slows the engine, and few may do it at once.
"""

import asyncio
import contextlib
from bisect import bisect
from collections import Counter
from collections.abc import AsyncIterator

from tokenbook.serving.http.worker import QueueFull

SIZES = 2**12, 2**14, 2**16, 2**18  # the bytes at which each next lane begins
SMALL_AT_ONCE = 4  # in the first lane. The others take one at a time.


class Lanes:
    """A queue for each route and size of body. Each holds at most `limit` requests."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._turns: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._counts: Counter[tuple[str, int]] = Counter()

    @contextlib.asynccontextmanager
    async def turn(self, route: str, size: int) -> AsyncIterator[None]:
        """Wait for a turn, which lasts as long as the block."""
        lane = route, bisect(SIZES, size)
        if self._counts[lane] >= self.limit:
            raise QueueFull(f"The queue is full: {self.limit} prompts are unread. Try again soon.")
        width = SMALL_AT_ONCE if size < SIZES[0] else 1
        self._counts[lane] += 1
        try:
            async with self._turns.setdefault(lane, asyncio.Semaphore(width)):
                yield
        finally:
            self._counts[lane] -= 1
