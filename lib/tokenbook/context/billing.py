"""The cost of a series of calls under prompt caching, simulated with the engine's block pool."""

import hashlib
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import NamedTuple

from tokenbook.context.prices import Price
from tokenbook.core.block_pool import MAX_BLOCKS, BlockPool
from tokenbook.core.errors import InputError, check_integer, check_number
from tokenbook.tokenization.base import check_ids


class Call(NamedTuple):
    """One request, as token ids. `time` is in seconds.

    `reply` has every token that was sampled, an end-of-text token too. Unless the price caches
    replies, their number will do. `marks` are the lengths of the prefixes that the request asks to
    have cached. They count only under a price that has `caches_at_marks`.

    Attributes:
        prompt: The ids of all the input. In a chat that is the whole history, not only the new
            turn.
        reply: The ids of the output, or just how many there were.
        time: When the call is made, from any starting point. It decides what has expired.
        marks: Cache breakpoints, each from 1 to the prompt's length, in tokens.
    """

    prompt: Sequence[int]
    reply: Sequence[int] | int = 0
    time: float = 0
    marks: Sequence[int] = ()


@dataclass(frozen=True)
class Usage:
    """Token counts by price. Each token of a prompt is in one of the first three.

    Attributes:
        input: Prompt tokens that were neither read from the cache nor written to it.
        cache_write: Prompt tokens that were computed, and stored for later calls.
        cache_read: Prompt tokens that an earlier call had left in the cache.
        output: Tokens that the model generated.
    """

    input: int = 0
    cache_write: int = 0
    cache_read: int = 0
    output: int = 0

    def cost(self, price: Price) -> float:
        """The cost, in the price's currency.

        Args:
            price: The rates for a million tokens. A cache rate that is None counts as the input
                rate.

        Returns:
            Each of the four counts times its rate, added up and not rounded.
        """
        write = price.input if price.cache_write is None else price.cache_write
        read = price.input if price.cache_read is None else price.cache_read
        rates = price.input, write, read, price.output
        return sum(count * rate for count, rate in zip(astuple(self), rates, strict=True)) / 1e6


@dataclass(frozen=True)
class Bill:
    """The usage of each call, in order, and the price that applies.

    Attributes:
        calls: One `Usage` for each `Call` that `bill` was given.
        price: The rates and cache rules under which they were counted.
    """

    calls: tuple[Usage, ...]
    price: Price

    @property
    def usage(self) -> Usage:
        """All the calls together."""
        return Usage(*map(sum, zip(*map(astuple, self.calls), strict=True)))

    @property
    def cost(self) -> float:
        """The total, in the price's currency."""
        return self.usage.cost(self.price)


def bill(calls: Iterable[Call], price: Price) -> Bill:
    """Price calls in order of time. Each ends before the next starts, and nothing is evicted.

    Args:
        calls: The requests, earliest first. They share one cache, which starts empty.
        price: The rates, and the rules that say what is cached and for how long.

    Returns:
        A `Bill`, with the total `cost` and each call's tokens by the rate that they pay.
    """
    checked = [_check(call) for call in calls]
    if any(later.time < earlier.time for earlier, later in pairwise(checked)):
        raise InputError("The calls must be in order of time.")
    marked = price.caches_at_marks and price.cache_read is not None
    usages = _marked_usages(checked, price) if marked else _automatic_usages(checked, price)
    return Bill(tuple(usages), price)


def _automatic_usages(calls: list[Call], price: Price) -> Iterator[Usage]:
    """Automatic prefix caching: each call reads the blocks that are cached, and writes the rest."""
    now = 0.0
    pool = BlockPool(MAX_BLOCKS, price.block_size, expiry=price.expiry, clock=lambda: now)
    for call in calls:
        prompt, reply, now = call.prompt, call.reply, call.time
        output = reply if isinstance(reply, int) else len(reply)
        cacheable = len(prompt) - len(prompt) % price.block_size
        if price.cache_read is None or cacheable < price.min_cached_tokens:
            yield Usage(input=len(prompt), output=output)
            continue
        stored = list(prompt)
        if price.caches_replies and not isinstance(reply, int):
            stored += reply[:-1]  # the model never reads the last token, so that has no keys
        claim = pool.claim(prompt)
        assert claim, "every block is free between calls"
        table, found = claim
        pool.grow(table, len(stored))
        pool.publish(table, stored)
        pool.release(table)
        read = found if found >= price.min_cached_tokens else 0
        yield Usage(len(prompt) - cacheable, cacheable - read, read, output)


def _marked_usages(calls: list[Call], price: Price) -> Iterator[Usage]:
    """Cache breakpoints: read the longest cached prefix up to the last mark, and store each."""
    expiry = math.inf if price.expiry is None else price.expiry
    last_used: dict[int, dict[bytes, float]] = {}  # by a prefix's length, and then by its tokens
    for prompt, reply, time, marks in calls:
        marks = [mark for mark in marks if mark >= price.min_cached_tokens]
        cacheable, read, digest, done = max(marks, default=0), 0, hashlib.sha256(), 0
        keys = {}
        for length in sorted({*marks, *(n for n in last_used if n <= cacheable)}):
            digest.update(array("q", prompt[done:length]))
            keys[length], done = digest.digest(), length
            if time - last_used.get(length, {}).get(keys[length], -math.inf) < expiry:
                read = length
        for length in {read, *marks} - {0}:
            last_used.setdefault(length, {})[keys[length]] = time
        output = reply if isinstance(reply, int) else len(reply)
        yield Usage(len(prompt) - cacheable, cacheable - read, read, output)


def _check(call: Call) -> Call:
    if not isinstance(call, Call) or isinstance(call.prompt, str) or isinstance(call.reply, str):
        raise InputError("A bill takes Call(prompt, reply, time), with token ids and not text.")
    check_number("A call's time", call.time, -1e18)
    prompt = check_ids(call.prompt, 2**31)
    if not isinstance(call.marks, Iterable):
        raise InputError("A call's marks must be a list of lengths, in tokens.")
    marks = list(call.marks)
    for mark in marks:
        check_integer("A mark", mark, 1, len(prompt))
    marks = list(map(int, marks))
    if isinstance(call.reply, Iterable):
        return Call(prompt, check_ids(call.reply, 2**31), call.time, marks)
    check_integer("A call's reply", call.reply, 0)
    return Call(prompt, int(call.reply), call.time, marks)
