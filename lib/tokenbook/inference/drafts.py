"""Drafters for speculative decoding: prompt lookup, and a smaller draft model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from tokenbook.inference.decoder import CachedDecoder
from tokenbook.inference.sampling import HostSampler
from tokenbook.model.splitting import SplitModel


class Guess(NamedTuple):
    """A drafted token, and the distribution that it was drawn from."""

    token: int
    q: Float[np.ndarray, " V"]


class Drafter(Protocol):
    """A source of draft tokens. Bad ones cost time, and never change the distribution."""

    def guess(self, text: Sequence[int], count: int) -> list[Guess]:
        """Up to `count` tokens to follow `text`, which only ever grows between calls."""


def look_up(text: Sequence[int], count: int, longest: int = 3, shortest: int = 2) -> list[int]:
    """Prompt lookup: find the last n-gram earlier in the text, and up to `count` tokens after it.

    A longer match beats a shorter one, and then a later match beats an earlier one.
    """
    tokens = np.array(text)
    for size in range(min(longest, len(tokens) - 1), shortest - 1, -1):
        matches = (sliding_window_view(tokens[:-1], size) == tokens[-size:]).all(axis=1)
        if matches.any():
            after = np.flatnonzero(matches)[-1] + size
            return tokens[after : after + count].tolist()
    return []


class LookupDrafter:
    """Drafts by prompt lookup. It samples nothing, so its q is one-hot."""

    def __init__(self, vocab_size: int) -> None:
        self.ids = np.arange(vocab_size)

    def guess(self, text: Sequence[int], count: int) -> list[Guess]:
        """What followed the last few tokens when they last occurred."""
        found = [token for token in look_up(text, count) if token < len(self.ids)]
        return [Guess(token, (self.ids == token).astype(float)) for token in found]


class ModelDrafter:
    """Drafts by sampling from a draft model, until the text outgrows that model's window."""

    def __init__(self, model: SplitModel, sampler: HostSampler) -> None:
        self.decoder, self.sampler = CachedDecoder(model), sampler
        self.held: list[int] = []  # the tokens in the cache, rejected guesses included

    def guess(self, text: Sequence[int], count: int) -> list[Guess]:
        """The draft model's own continuation, under the same sampling settings."""
        count = min(count, self.decoder.capacity - len(text) + 1)
        if count < 1:
            return []
        unread, guesses = self._roll_back(text), []
        for _ in range(count):
            self.held += unread
            q = self.sampler.distribution(np.asarray(self.decoder.feed([unread]))[0])
            guesses.append(Guess(self.sampler.draw(q), q))
            unread = [guesses[-1].token]
        return guesses

    def _roll_back(self, text: Sequence[int]) -> list[int]:
        """Roll the cache back past rejected guesses, and return the tokens still to be read."""
        # A prompt may use spare ids that only the target has. Any stand-in will do for a guess.
        text = np.minimum(text, self.sampler.vocab_size - 1).tolist()
        pairs = enumerate(zip(self.held, text[:-1], strict=False))
        kept = next((i for i, (a, b) in pairs if a != b), min(len(self.held), len(text) - 1))
        self.decoder.rewind([kept])
        if len(text) - kept == 2:  # as after a round with no rejection; this saves a compilation
            self.decoder.feed([text[kept:-1]])
            kept += 1
        self.held = list(text[:kept])
        return list(text[kept:])
