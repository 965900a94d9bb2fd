"""One message for a write that fails, wherever in a run it happens."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenbook.core.errors import TokenbookError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` if the block cannot write, since the system's error for a full disk does not."""
    try:
        yield
    except OSError as error:
        raise TokenbookError(
            f"{path} could not be written: {error.strerror or error}. Nothing saved is lost. Once "
            "that is mended, run the same command with --resume and the run's folder as --out."
        ) from error
