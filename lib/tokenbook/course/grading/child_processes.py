"""Find, measure and end whatever a notebook has started."""

import contextlib
import time
from collections.abc import Sequence

import psutil


def descendants(pid: int) -> list[psutil.Process]:
    """The live processes that `pid` started, and that they started."""
    found = []
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
    return found


def kill_descendants(pid: int) -> None:
    """Kill them until there are none, since one may start another at the last moment."""
    deadline = time.monotonic() + 10
    while (left := descendants(pid)) and time.monotonic() < deadline:
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def use_more_memory(processes: Sequence[psutil.Process], limit: float) -> bool:
    """Whether they hold over `limit` bytes between them."""
    resident = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            resident[process] = process.memory_info().rss
    if sum(resident.values()) > limit:  # only now is it worth counting shared pages once
        for process, size in resident.items():
            with contextlib.suppress(psutil.Error):
                resident[process] = getattr(process.memory_full_info(), "pss", size)
    return sum(resident.values()) > limit
