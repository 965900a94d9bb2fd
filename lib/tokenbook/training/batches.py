"""From documents to batches. A batch depends only on seed and step, so resuming is exact."""

import functools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from tokenbook.core.errors import InputError
from tokenbook.tokenization.base import Tokenizer

PIECES = 4
_SHUFFLED_STEPS = 1024  # short windows mix among this many steps at a time


def token_stream(tokenizer: Tokenizer, documents: Iterable[str]) -> Int[np.ndarray, " N"]:
    """All the documents' tokens in one array, with an end-of-text token before each document.

    Args:
        tokenizer: The tokenizer to encode with. It must have an end-of-text token.
        documents: The texts in order, such as a corpus's `documents`. A string is one document.

    Returns:
        A flat int32 array of token ids, for `Trainer` or `bits_per_byte`.
    """
    if tokenizer.eos_id is None:
        raise InputError("This tokenizer has no end-of-text token to put between documents.")
    mark = np.array([tokenizer.eos_id], np.int32)
    documents = [documents] if isinstance(documents, str) else documents
    parts = [part for text in documents for part in (mark, tokenizer.encode_array(text))]
    return np.concatenate(parts or [mark])


def batch_at(
    tokens: Int[np.ndarray, " N"], step: int, batch_size: int, window: int, seed: int
) -> Int[np.ndarray, "B T+1"]:
    """The windows for one step, each with one more token, which is the last one's target."""
    starts = _starts(range(step * batch_size, (step + 1) * batch_size), len(tokens), window, seed)
    return tokens.take(np.add.outer(starts, np.arange(window + 1)), mode="wrap")


def short_batch_at(
    tokens: Int[np.ndarray, " N"], step: int, steps: int, batch_size: int, window: int, seed: int
) -> Int[np.ndarray, "4*B T/4+1"]:
    """The same text as the first `steps` of `batch_at`, cut into shorter windows and shuffled."""
    first, rows, length = step - step % _SHUFFLED_STEPS, PIECES * batch_size, window // PIECES
    order = _shuffled_pieces(seed, first, min(steps - first, _SHUFFLED_STEPS), rows)
    windows, pieces = np.divmod(first * rows + np.sort(order[step - first]), PIECES)
    starts = _starts(windows.tolist(), len(tokens), window, seed) + pieces * length
    return tokens.take(np.add.outer(starts, np.arange(length + 1)), mode="wrap")


@functools.lru_cache(maxsize=1)
def _shuffled_pieces(seed: int, first: int, steps: int, rows: int) -> Int[np.ndarray, "steps rows"]:
    return np.random.default_rng([seed, first, 1]).permutation(steps * rows).reshape(steps, rows)


def _starts(windows: Iterable[int], length: int, window: int, seed: int) -> np.ndarray:
    """Where in the text these windows begin, counting them from the start of the run."""
    places = (divmod(n, max(1, length // window)) for n in windows)
    return np.array([_shuffled_starts(seed, epoch, length, window)[i] for epoch, i in places])


@functools.lru_cache(maxsize=2)
def _shuffled_starts(seed: int, epoch: int, length: int, window: int) -> np.ndarray:
    """One epoch over the text, cut at new places and taken in a new order each time."""
    random = np.random.default_rng([seed, epoch])
    return random.integers(length) + window * random.permutation(max(1, length // window))
