"""Run a chat template, which is untrusted code, within limits of time and memory.

Jinja's sandbox keeps a template from files, but one expression in it can take hours or gigabytes,
and Python cannot stop a thread. So templates run in worker processes, which are kept for reuse.
"""

import atexit
import contextlib
import json
import os
import queue
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenbook.core.errors import FormatError, InputError, TokenbookError

WORKERS = 4


class TemplateError(FormatError):
    """A chat template broke on these messages, within its limits."""


class _Worker:
    """A process that starts on first use, and again after it has been stopped."""

    process: subprocess.Popen[bytes] | None = None

    def ask(self, request: str) -> bytes:
        """One line of answer, or less if the process died."""
        if self.process is None or self.process.poll() is not None:
            self._start()
        assert self.process and self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(request.encode())
            self.process.stdin.flush()
        return self.process.stdout.readline()

    def _start(self) -> None:
        self.stop()
        self.process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("template_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for its parent to handle
        )
        assert self.process.stdout
        if b"ready" not in map(bytes.strip, self.process.stdout):
            raise TokenbookError(f"{sys.executable} could not import jinja2 for chat templates.")

    def stop(self) -> None:
        if self.process is not None:
            with contextlib.suppress(BrokenPipeError), self.process as process:
                process.kill()
            self.process = None


class _Pool:
    """A process pool. The worker returned last is borrowed first, so that few ever start."""

    def __init__(self) -> None:
        self.reset()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.workers = [_Worker() for _ in range(WORKERS)]
        self.idle = queue.LifoQueue[_Worker]()
        for worker in self.workers:
            self.idle.put(worker)

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()

    def ask(self, request: str) -> bytes:
        worker, answer = self.idle.get(), b""
        try:
            answer = worker.ask(request)
        finally:
            if not answer.endswith(b"\n"):  # after an interrupt, its answer would go to the next
                worker.stop()
                answer = b""
            self.idle.put(worker)
        return answer


_POOL = _Pool()
# Templates that have reached a limit, each with what it then made of the smallest chat, once tried.
_STOPPED: dict[str, tuple[str, str] | None] = {}


def render(template: str, variables: Mapping[str, Any]) -> str:
    """What `template` writes, given `variables`, which must be JSON data."""
    if template in _STOPPED and _STOPPED[template] is None:
        smallest = {"messages": [{"role": "user", "content": "Hi"}], "tools": None}
        _STOPPED[template] = _run(template, {**variables, **smallest})
    # A template that never ends, whatever the chat, must not cost seconds for each line of a log.
    trial = _STOPPED.get(template)
    outcome, text = trial if trial and trial[0] == "stopped" else _run(template, variables)
    if outcome == "done":
        return text
    if outcome == "refused":
        raise InputError(f"The chat template refuses these messages: {text}")
    if outcome == "failed":
        raise TemplateError(f"The chat template failed: {text}")
    _STOPPED.setdefault(template, None)
    raise FormatError(f"The chat template was stopped at its limit of {text}. Is it endless?")


def _run(template: str, variables: Mapping[str, Any]) -> tuple[str, str]:
    """The outcome, with the prompt, the template's error or the limit that stopped it."""
    job = json.dumps([template, variables])
    seconds, memory, characters = 2 + len(job) / 1e6, 2**28 + 32 * len(job), 10**6 + 8 * len(job)
    answer = _POOL.ask(f"{json.dumps([seconds, memory, characters])}\n{job}\n")
    outcome, text = json.loads(answer) if answer else ("time", "")
    limits = {
        "time": f"{seconds:.0f} seconds",
        "memory": f"{memory >> 20:,} MiB of memory",
        "length": f"{characters:,} characters",
    }
    return ("stopped", limits[outcome]) if outcome in limits else (outcome, text)
