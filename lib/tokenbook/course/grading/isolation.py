"""Run a learner's notebook away from everyone else's: in a copy of their files, within limits."""

import contextlib
import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

import psutil

from tokenbook.core.errors import warn
from tokenbook.core.hub import REVISIONS
from tokenbook.core.storage import cache_folder
from tokenbook.course.grading.child_processes import use_more_memory
from tokenbook.course.grading.nbval_runner import Verdict, run_kernel, run_until_judged
from tokenbook.course.grading.restore import Step
from tokenbook.course.grading.sandbox import GIVEN, HOME, Sandbox, find_sandbox, search_paths

MAX_DISK_BYTES = 512 << 20
MAX_PROCESSES = 256
ALLOWED_VARIABLES = ("TZ", "SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT")


class Isolation:
    """What a class's notebooks run in. `memory` is in GiB, and no notebook may see `hidden`."""

    def __init__(self, memory: float, hidden: Sequence[Path]) -> None:
        from huggingface_hub.constants import HF_HUB_CACHE

        self.memory, self.stop = memory, threading.Event()
        # The course's own downloads, which a learner's cell may load as it did on their machine.
        self._hub, self._corpora = Path(HF_HUB_CACHE).resolve(), cache_folder().resolve() / "wheels"
        models = [self._hub / f"models--{name.replace('/', '--')}" for name in REVISIONS]
        hidden = [*hidden, Path.home(), Path(tempfile.gettempdir())]
        found = find_sandbox([*models, self._corpora], hidden, MAX_DISK_BYTES)
        self.sandbox = found if isinstance(found, Sandbox) else None
        if not self.sandbox:
            warn(
                f"There is no sandbox here ({found}), so the learners' code can reach your files "
                "and the network. Use a container or a throw-away account."
            )

    def run(
        self, files: Mapping[Path, Path], start: Path, steps: Sequence[Step], timeout: float
    ) -> dict[Step, Verdict]:
        """Run the steps in the folder `start` of a copy. `files` maps its names to originals."""
        return run_until_judged(steps, lambda wanted: self._run_once(files, start, wanted, timeout))

    def _run_once(
        self, files: Mapping[Path, Path], start: Path, steps: Sequence[Step], timeout: float
    ) -> dict[Step, Verdict]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            scratch = Path(name)
            self._furnish(scratch / "home", files, start)
            home, temporary = (HOME, "/tmp") if self.sandbox else (scratch / "home", name)
            enter = f"__import__('os').chdir({os.fsencode(home / 'work' / start)!r})"
            if self.sandbox:  # its home is a disk of its own, and starts empty
                copy = f"{str(GIVEN / 'home')!r}, {str(HOME)!r}, symlinks=True, dirs_exist_ok=True"
                enter = f"__import__('shutil').copytree({copy})\n{enter}"
            verdicts = run_kernel(
                steps,
                scratch,
                timeout,
                enter,
                self._environment(home, temporary),
                self.sandbox.prefix(scratch) if self.sandbox else (),
                lambda processes: self._over_limit(processes, scratch),
            )
            if self.stop.is_set():
                raise CancelledError
            # A cell that failed on our full disk is no fault of the learner's.
            if not self.sandbox and shutil.disk_usage(name).free < 1 << 20:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(scratch.parent))
        return verdicts

    def _furnish(self, home: Path, files: Mapping[Path, Path], start: Path) -> None:
        for folder in home / "cache", home / "work" / start:
            folder.mkdir(parents=True)
        if self._corpora.is_dir() and os.name == "posix":
            (home / "cache" / self._corpora.name).symlink_to(self._corpora)
        for name, original in files.items():
            (home / "work" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, home / "work" / name)

    def _environment(self, home: Path, temporary: str) -> dict[str, str]:
        return (
            {name: os.environ[name] for name in ALLOWED_VARIABLES if name in os.environ}
            | search_paths()
            | dict.fromkeys(["HOME", "USERPROFILE"], str(home))
            | dict.fromkeys(["TMPDIR", "TEMP", "IPYTHONDIR"], temporary)
            | {"LANG": "C.UTF-8", "PYTHONUTF8": "1", "TOKENBOOK_CACHE": str(home / "cache")}
            | {"HF_HUB_CACHE": str(self._hub), "HF_HUB_OFFLINE": "1"}
        )

    def _over_limit(self, processes: list[psutil.Process], scratch: Path) -> str:
        if self.stop.is_set():
            raise CancelledError
        if len(processes) > MAX_PROCESSES:
            return f"It started over {MAX_PROCESSES} processes."
        if use_more_memory(processes, self.memory * 2**30):
            return f"It used over {self.memory:g} GiB of memory."
        if not self.sandbox and _size(scratch) > MAX_DISK_BYTES:
            return f"Its files took over {MAX_DISK_BYTES >> 20} MiB."
        return ""


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # it has just been deleted
                total += max(Path(parent, name).lstat().st_size, 4096)
    return total
