"""The system's sandbox: no network, no other processes, and only the files that we name.

What it shows is written as bubblewrap's options. Under `unshare`, mounts.py carries them out.
"""

import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

GIVEN, HOME = Path("/sandbox/given"), Path("/sandbox/home")
PACKAGE = Path(__file__).parents[2]

_PARTS_OF_A_PREFIX = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "pyvenv.cfg")
_SYSTEM = (
    *("/usr/share", "/nix/store", "/sys/devices/system/cpu", "/etc/alternatives", "/etc/fonts"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/group", "/etc/hosts"),
)
_PROBE = """
from importlib.util import find_spec
assert all(find_spec(name).origin for name in ("tokenbook", "nbval", "ipykernel", "numpy", "jax"))
"""


@dataclass(frozen=True)
class Sandbox:
    """A tool that works on this system, and the options that lay out its files."""

    tool: tuple[str, ...]
    layout: tuple[str, ...]

    def prefix(self, given: Path) -> list[str]:
        """A command that runs the rest of its line inside, in `given`, which it sees as `GIVEN`."""
        last = ["--ro-bind", str(given.resolve()), str(GIVEN), "--remount-ro", "/"]
        return [*self.tool, *self.layout, *last, "--chdir", str(GIVEN), "--"]


def find_sandbox(shown: Sequence[Path], hidden: Sequence[Path], disk: int) -> Sandbox | str:
    """A sandbox in which Python runs, or else the reason why there is none.

    It can read the system's programs, Python's packages and `shown`, except for `hidden`. It can
    write to `HOME`, /tmp and /dev/shm, which hold `disk` bytes each and vanish with it.
    """
    bubblewrap = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    unshare = ["--map-root-user", "--mount", "--net", "--pid", "--ipc", "--uts", "--kill-child"]
    unshare += [sys.executable, "-I", "-S", str(Path(__file__).with_name("mounts.py"))]
    reason = "neither bubblewrap nor unshare is installed"
    for name, options in ("bwrap", bubblewrap), ("unshare", unshare):
        if tool := shutil.which(name):
            sandbox = Sandbox((tool, *options), tuple(_layout(shown, hidden, disk)))
            with tempfile.TemporaryDirectory() as empty:
                command = [*sandbox.prefix(Path(empty)), sys.executable, "-c", _PROBE]
                result = subprocess.run(
                    command, env=search_paths(), capture_output=True, check=False
                )
            if not result.returncode:
                return sandbox
            said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            reason = f"{name} failed: {said}"
    return reason


def search_paths() -> dict[str, str]:
    """The variables by which another Python finds the same programs and packages as this one."""
    packages = map(str, [PACKAGE.parent, *_package_folders()])
    found: dict[str, Sequence[object]] = {
        "PATH": [Path(sys.executable).parent, os.defpath],
        "PYTHONPATH": [path for path in packages if path not in site.getsitepackages()],
        "LD_LIBRARY_PATH": _shared_libraries(),
    }
    return {name: os.pathsep.join(map(str, paths)) for name, paths in found.items() if paths}


def _package_folders() -> list[Path]:
    """Not all of `sys.path`, which may begin with the teacher's own folder."""
    folders = (Path(path).absolute() for path in sys.path)
    return [folder for folder in folders if any(folder.glob("*.dist-info"))]


def _shared_libraries() -> list[Path]:
    paths = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [path for path in paths if path.is_absolute() and path.name.startswith("lib")]


def _layout(shown: Sequence[Path], hidden: Sequence[Path], disk: int) -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev"]
    for place in "/dev/shm", "/tmp", str(HOME):
        options += ["--size", str(disk), "--tmpfs", place]
    python = Path(sys.executable).resolve()
    # Only parts of each, since a virtual environment may be a folder with other things in it.
    prefixes = ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix, python.parents[1])
    wanted = [Path(prefix, part) for prefix in prefixes for part in _PARTS_OF_A_PREFIX]
    wanted += [*map(Path, _SYSTEM), PACKAGE, *_package_folders(), *_shared_libraries(), *shown]
    visible = {name for path in wanted if os.access(path, os.R_OK) for name in _names(path)}
    secrets = {path.resolve() for path in hidden if path.is_dir()}
    visible = {path for path in visible if path.resolve() not in secrets}
    masks = {
        path / secret.relative_to(path.resolve())
        for secret in secrets
        for path in visible
        if path.resolve() in secret.parents
    }
    mounted: list[Path] = []
    for path in sorted(visible | masks):  # so a folder comes before what is in it
        around = next((outer for outer in reversed(mounted) if outer in path.parents), None)
        if (path in masks) == (around is not None and around not in masks):
            mounted.append(path)
            kind = ["--tmpfs"] if path in masks else ["--ro-bind", str(path.resolve())]
            options += [*kind, str(path)]
    for link in _links(Path(sys.executable)):
        if not any(outer in link.parents for outer in visible):
            options += ["--symlink", str(python), str(link)]
    for place in "/proc", "/dev", *map(str, masks.intersection(mounted)):
        options += ["--remount-ro", place]
    return options


def _names(path: Path) -> tuple[Path, Path]:
    return Path(os.path.normpath(path.absolute())), path.resolve()


def _links(path: Path) -> Iterable[Path]:
    """Each name on the way from a link to its file."""
    while path.is_symlink():
        yield path
        path = Path(os.path.normpath(path.parent / path.readlink()))
    yield path
