"""Logits processors: functions that change a row's logits before a token is sampled."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, Float

from tokenbook.core.errors import InputError

LogitsProcessor = Callable[[list[int], np.ndarray], np.ndarray]
"""Takes the row's new tokens so far and its logits, of shape [V], and returns the new logits."""


def process_logits(
    logits: Float[Array | np.ndarray, "B V"],
    written: Sequence[Sequence[int]],
    processors: Sequence[LogitsProcessor | None],
) -> Float[np.ndarray, "B V"]:
    """Apply each row's processor, if it has one, on the host."""
    rows = np.array(logits)
    for i, (tokens, processor) in enumerate(zip(written, processors, strict=True)):
        if processor:
            new = processor(list(tokens), rows[i])
            if np.shape(new) != rows[i].shape or not np.isfinite(np.max(new)):
                raise InputError(
                    f"A logits processor must return {rows.shape[1]:,} logits, of which the "
                    "largest is finite. Rule a token out with minus infinity, but not every token."
                )
            rows[i] = new
    return rows


def chain(*processors: LogitsProcessor | None) -> LogitsProcessor | None:
    """One processor that applies those given, in order, or None if there are none."""
    given = [processor for processor in processors if processor is not None]
    if not all(map(callable, given)):
        raise InputError("A logits processor is a function of the new tokens and the logits.")

    def chained(tokens: list[int], logits: np.ndarray) -> np.ndarray:
        return functools.reduce(lambda row, processor: processor(tokens, row), given, logits)

    return chained if given else None
