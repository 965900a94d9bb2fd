"""Synchronise the processes of one job. With one process, none of this does anything.

Every process must make the same calls in the same order: each waits for all the others.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

from tokenbook.core.errors import TokenbookError

_MESSAGE_BYTES = 4096  # a fixed length means one compiled program


def is_leader() -> bool:
    """Whether this is the one process that writes the shared files, and reports."""
    return jax.process_index() == 0


def exchange(message: str) -> list[str]:
    """An all-gather of text: every process's short message, the leader's first."""
    if jax.process_count() == 1:
        return [message]
    data = message.encode(errors="surrogateescape")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES, b"\0")
    rows = multihost_utils.process_allgather(np.frombuffer(data, np.uint8))
    return [row.tobytes().rstrip(b"\0").decode(errors="surrogateescape") for row in rows]


@contextmanager
def together() -> Iterator[None]:
    """A barrier at the block's end. If one process meets a user's error in it, all raise it."""
    try:
        yield
    except (TokenbookError, OSError) as error:
        exchange(str(error) or repr(error))
        raise
    for process, failure in enumerate(exchange("")):
        if failure:
            raise TokenbookError(f"Process {process} cannot go on. {failure}")
