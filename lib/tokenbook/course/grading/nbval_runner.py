"""Run steps through nbval, again and again if need be, until each has a verdict."""

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import nbformat
import psutil

from tokenbook.core.errors import TokenbookError
from tokenbook.course.grading.child_processes import descendants, kill_descendants
from tokenbook.course.grading.restore import Step

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FATAL = ("hung", "died")
_START_SECONDS = 180.0

# No verdict depends on output, so none is kept, and a cell may print any amount.
# IPython's exit() ends the kernel a moment later, which would be blamed on the next cell.
_FIRST_CELL = """
def _prepare():
    import contextlib, os, sys
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8", errors="replace")
    for descriptor in 1, 2:
        os.dup2(sys.stdout.fileno(), descriptor)
    get_ipython()._tee = lambda *_, **__: contextlib.nullcontext()  # IPython 9's own copy
    get_ipython().display_pub.publish = lambda *_, **__: None
    get_ipython().displayhook.write_format_data = lambda *_, **__: None
    return sys.exit
exit = quit = _prepare()
del _prepare
"""


class Verdict(NamedTuple):
    """What happened to one step: "passed", "failed", "hung" or "died"."""

    kind: str
    message: str


class KernelError(TokenbookError):
    """The kernel did not get as far as the learner's first cell, so the fault is not theirs."""


def run_steps(steps: Sequence[Step], folder: Path, timeout: float) -> dict[Step, Verdict]:
    """Run them in `folder`, with the user's own environment and rights."""

    def run_once(wanted: Sequence[Step]) -> dict[Step, Verdict]:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        enter = f"__import__('os').chdir({os.fsencode(folder)!r})"
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            environment |= {"IPYTHONDIR": name, "TMPDIR": name}
            return run_kernel(wanted, Path(name), timeout, enter, environment)

    return run_until_judged(steps, run_once)


def run_until_judged(
    steps: Sequence[Step], run_once: Callable[[Sequence[Step]], dict[Step, Verdict]]
) -> dict[Step, Verdict]:
    """A step that hangs or kills the kernel is left out, and the rest run in a new kernel."""
    verdicts: dict[Step, Verdict] = {}
    while any(step not in verdicts for step in steps):
        # The learner's cells must run again, to define their functions. Finished checks need not.
        wanted = [
            step
            for step in steps
            if step not in verdicts or (step.points is None and verdicts[step].kind not in _FATAL)
        ]
        verdicts |= run_once(wanted)
    return verdicts


def run_kernel(
    steps: Sequence[Step],
    scratch: Path,
    timeout: float,
    enter: str,
    environment: Mapping[str, str],
    prefix: Sequence[str] = (),
    over_limit: Callable[[list[psutil.Process]], str] = lambda processes: "",
) -> dict[Step, Verdict]:
    """The verdicts of one kernel, up to the first step that hangs or kills it.

    The code `enter` runs first, and `prefix` is a command that runs the rest of its line.
    `over_limit` is asked ten times a second for a reason to kill the kernel.
    """
    sources = [f"{_FIRST_CELL}{enter}", *(step.source for step in steps)]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    (scratch / "work.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
    (scratch / "pytest.ini").touch()
    command = [*prefix, sys.executable, "-m", "pytest", "--capture=no", "--tb=line"]
    command += ["-p", "no:cacheprovider", "-p", "nbval.plugin", "-p", f"{__package__}.nbval_plugin"]
    command += ["--nbval-lax", "--nbval-current-env", f"--nbval-cell-timeout={timeout + 60}"]
    # On an accelerator, JAX would take most of its memory, and round differently from the checks.
    settings = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "JAX_PLATFORMS": "cpu"}
    verdicts: list[Verdict] = []
    with _started([*command, "work.ipynb"], scratch, {**environment, **settings}) as (pid, lines):
        left, clock, said = _START_SECONDS, time.monotonic(), b""
        while len(verdicts) < len(sources) and not (verdicts and verdicts[-1].kind in _FATAL):
            try:
                line = lines.get(timeout=0.1)
            except queue.Empty:
                line = None
            before, clock = clock, time.monotonic()
            left -= min(clock - before, 1)  # a longer gap is ours: Ctrl-Z, or a laptop's sleep
            if line and (verdict := _parse(line)):
                verdicts.append(verdict)
                left = timeout
            elif (reason := over_limit(descendants(pid))) or line == b"":
                verdicts.append(Verdict("died", reason))
            elif line is None and left < 0:
                verdicts.append(Verdict("hung", ""))
            elif line:
                said = (said + line)[-1000:]
    if verdicts[0].kind != "passed":
        why = verdicts[0].message[-1000:] or said.decode(errors="replace")
        raise KernelError(f"nbval could not start a kernel. Its last words:\n{why}")
    return dict(zip(steps, verdicts[1:], strict=False))


@contextlib.contextmanager
def _started(
    command: list[str], folder: Path, environment: Mapping[str, str]
) -> Iterator[tuple[int, queue.SimpleQueue[bytes]]]:
    """A process's id and its lines of output. Afterwards nothing that it started is running."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read(stream: IO[bytes]) -> None:
        with stream:
            for _ in range(100_000):  # far more than it has to say
                lines.put(line := stream.readline(1 << 18))
                if not line:
                    break

    process = subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,  # it closes if we are killed, and the plugin then ends the run
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # or Ctrl-C would reach a cell, and pass for the learner's error
    )
    try:
        threading.Thread(target=read, args=(process.stdout,), daemon=True).start()
        yield process.pid, lines
    finally:
        kill_descendants(process.pid)
        process.kill()
        process.wait()
        if process.stdin:
            process.stdin.close()


def _parse(line: bytes) -> Verdict | None:
    with contextlib.suppress(ValueError):
        match json.loads(line):
            case ["passed" | "failed" | "died" as kind, str(message)]:
                return Verdict(kind, _COLOURS.sub("", message))
    return None
