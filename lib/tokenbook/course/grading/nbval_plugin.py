"""A pytest plugin, loaded in the grader's subprocess, that reports what nbval finds for each cell.

Each verdict is a line of JSON on standard output. After a dead kernel nbval would wait, and then
excuse every later cell, so this plugin watches the kernel. The grader ends this process.
"""

import ctypes
import json
import os
import sys
import threading
from collections.abc import Generator
from typing import Any

import pytest

from tokenbook.course.grading.child_processes import kill_descendants

MAX_MESSAGE = 20_000
_PR_SET_CHILD_SUBREAPER = 36
_grader = os.dup(1)  # a copy, which the kernel does not inherit


def pytest_sessionstart() -> None:
    """Keep the kernel's output from the grader, and its children within reach."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    if sys.platform == "linux":  # orphans become our children, and so can be found
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    threading.Thread(target=_end_with_the_grader, daemon=True).start()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: Any) -> Generator[None, None, None]:
    """Run one cell under a watchdog."""
    item.output_timeout = item.config.option.nbval_cell_timeout  # 5 s is short on a busy machine
    done = threading.Event()
    watchdog = threading.Thread(target=_watch, args=(item, done), daemon=True)
    watchdog.start()
    verdict, message = "passed", ""
    try:
        yield
    except BaseException as error:
        verdict, message = "failed", str(getattr(error, "inner_traceback", None) or error)
    done.set()
    watchdog.join()
    if verdict == "failed" and not item.parent.kernel.is_alive():
        verdict, message = "died", ""
    _report(verdict, message)
    if item is item.session.items[-1]:
        threading.Event().wait()  # if we left first, the grader could not find the orphans


def pytest_exception_interact(call: pytest.CallInfo[None]) -> None:
    """Errors in cells never get here, so nbval itself has failed."""
    _report("died", str(call.excinfo and call.excinfo.exconly()))


def _watch(item: Any, done: threading.Event) -> None:
    kernel = item.parent.kernel.km.provisioner.process
    while not done.wait(0.1):
        if kernel.poll() is not None:
            return _report("died", "")


def _end_with_the_grader() -> None:
    os.read(0, 1)  # nothing is ever sent, so this returns when the grader is gone
    kill_descendants(os.getpid())
    os._exit(1)


def _report(verdict: str, message: str) -> None:
    if len(message) > MAX_MESSAGE:
        message = f"{message[: MAX_MESSAGE // 2]}...{message[-MAX_MESSAGE // 2 :]}"
    with open(_grader, "w", encoding="ascii", closefd=False) as stream:
        print(f"\n{json.dumps([verdict, message])}", file=stream)
