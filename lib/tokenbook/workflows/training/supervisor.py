"""Supervise a multi-process job's worker from a parent process, which can say why it ended.

When JAX loses a peer it aborts from C++, which Python cannot catch, after a page of its own log.
It also writes to stdout, where a command's results go.
"""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from tokenbook.core.errors import InputError, TokenbookError

# A lost peer is an exception in a collective, or a fatal line in JAX's log. Neither has a type.
_LOST_PEER = re.compile(r"Gloo \w+.* failed|NCCL|coordination.?service|JAX distributed", re.I)
_FATAL_LINE = re.compile(rb"[EF]\d{4} .*(coordination_service|JAX distributed service)")
_RAISED = b"tokenbook: lost a peer: "


@contextmanager
def supervised() -> Iterator[None]:
    """Run the block in a forked child. The parent waits, and then exits or raises an error.

    Enter it before JAX has started any thread. The child goes on after the block.
    """
    if not hasattr(os, "fork"):
        raise InputError("Training across processes needs Linux. On Windows, use WSL.")
    (log_out, log_in), (lifeline, held) = os.pipe(), os.pipe()
    if child := os.fork():
        os.close(log_in)
        _watch(child, log_out)
    os.close(log_out)
    os.close(held)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a child that waits for a peer would not hear it
    threading.Thread(target=_exit_with_parent, args=[lifeline], daemon=True).start()
    _redirect_native_output(log_in)
    try:
        yield
    except Exception as error:
        if isinstance(error, TokenbookError) or not _LOST_PEER.search(str(error)):
            raise
        os.write(log_in, b"\n" + _RAISED + str(error).encode(errors="replace") + b"\n")
        os._exit(1)  # an orderly exit would wait for the peer


def _exit_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # nothing is ever written: this returns when the other end is closed
    os._exit(1)


def _redirect_native_output(log: int) -> None:
    """Python goes on printing where it did. What C++ prints goes to `log`."""
    for name, number in ("stdout", 1), ("stderr", 2):
        old = getattr(sys, name)
        old.flush()
        setattr(sys, name, os.fdopen(os.dup(number), "w", 1, old.encoding, old.errors))
        os.dup2(log, number)


def _watch(child: int, log: int) -> NoReturn:
    """Forward the child's log up to JAX's fatal error, and then end as the child did."""
    fatal_log: list[bytes] = []
    try:
        with os.fdopen(log, "rb") as lines:
            for line in lines:
                if fatal_log or line.startswith(_RAISED) or _FATAL_LINE.match(line):
                    fatal_log.append(line)
                elif line.strip() and b"connected peer ranks" not in line:
                    os.write(2, line)
    except KeyboardInterrupt:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    advice = "Nothing saved is lost. Start every process again, with --resume and the same --out."
    if status and fatal_log:
        raise TokenbookError(
            "Another process of this job has died, cannot be reached, or did not join within "
            f"--peer-timeout. {advice} JAX said: {_reason(b''.join(fatal_log))}"
        )
    if status < 0:
        cause = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        raise TokenbookError(f"Training was ended by signal {-status}{cause}. {advice}")
    sys.exit(status)


def _reason(log: bytes) -> str:
    """The status that JAX reports, such as "UNAVAILABLE: Task 1 heartbeat timeout"."""
    text = log.removeprefix(_RAISED).decode(errors="replace")
    status = re.search(r"\b[A-Z_]{7,}: .*", text)
    return (status[0] if status else text.partition("\n")[0])[:200]
