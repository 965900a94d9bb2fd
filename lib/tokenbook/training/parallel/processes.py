"""Keep the processes of one job in step. With one process, none of this does anything.

Every process must make the same calls in the same order: each waits for all the others.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

from tokenbook.core.errors import TokenbookError

_LONGEST = 4096  # bytes; a fixed length means one compiled program


def is_leader() -> bool:
    """Whether this is the one process that writes the shared files, and reports."""
    return jax.process_index() == 0


def exchange(message: str) -> list[str]:
    """Every process's short message, the leader's first."""
    if jax.process_count() == 1:
        return [message]
    data = message.encode(errors="surrogateescape")[:_LONGEST].ljust(_LONGEST, b"\0")
    rows = multihost_utils.process_allgather(np.frombuffer(data, np.uint8))
    return [row.tobytes().rstrip(b"\0").decode(errors="surrogateescape") for row in rows]


@contextmanager
def together() -> Iterator[None]:
    """All leave this block at once. If one meets a user's error in it, all raise that error."""
    try:
        yield
    except (TokenbookError, OSError) as error:
        exchange(str(error) or repr(error))
        raise
    for process, complaint in enumerate(exchange("")):
        if complaint:
            raise TokenbookError(f"Process {process} cannot go on. {complaint}")
