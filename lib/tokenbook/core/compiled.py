"""JAX's persistent compilation cache, which saves later processes most of their start-up time."""

import contextlib
import os
import sys
import time
from pathlib import Path

from tokenbook.core.storage import cache_folder

MAX_BYTES = 2**30
_DAY = 24 * 3600


def cache_settings() -> dict[str, str]:
    """The environment that turns the cache on, unless the folder cannot be written."""
    folder = cache_folder() / "compiled"
    with contextlib.suppress(OSError):  # it cannot be written, or another process is trimming
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # what is in it gets executed
        _trim_daily(folder)
    if not (os.access(folder, os.W_OK) and folder.is_dir()):
        return {}
    return {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def _trim_daily(folder: Path) -> None:
    """Evict the least recently used programs past `MAX_BYTES`, at most once a day.

    JAX's own size limit lists the whole folder at each write: 0.27 s a write with 2,000 entries.
    """
    stamp = folder / "trimmed"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < _DAY:
        return
    stamp.touch()
    programs, total = {path: path.stat() for path in folder.glob("*-cache")}, 0
    for path in sorted(programs, key=lambda path: -programs[path].st_atime):
        total += programs[path].st_size
        if total > MAX_BYTES:
            path.unlink()


def keep_compiled_programs() -> None:
    """Turn the cache on, unless it is too late because JAX is imported. A user's settings win."""
    if "jax" not in sys.modules:
        os.environ.update(cache_settings() | dict(os.environ))
