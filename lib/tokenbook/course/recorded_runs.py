"""Recorded runs: results too slow for a chapter, kept with what is needed to repeat them.

`python -m tokenbook.course.recorded_runs` says which are stale.
"""

import json
import platform
import sys
from pathlib import Path
from typing import Any

import jax

from tokenbook.core.errors import check_choice
from tokenbook.core.fingerprint import LIBRARY
from tokenbook.core.storage import read_json, write_bytes
from tokenbook.course.content import content_root
from tokenbook.course.provenance import code_hash, library_hashes
from tokenbook.kernels.devices import describe_devices

_FOLDER = Path(__file__).with_name("recorded")


def recorded(name: str, folder: Path = _FOLDER) -> dict[str, Any]:
    """A recorded run: its `results` and `settings`, and its `command`, `hardware` and `jax`.

    If the code that made it has changed since, this prints a line that says so.
    """
    check_choice("The recorded run", name, sorted(path.stem for path in folder.glob("*.json")))
    run = read_json(folder / f"{name}.json")
    if changed := changed_files(run):
        more = f" and {len(changed) - 2} more files" if len(changed) > 2 else ""
        print(
            f"This run was recorded before changes to {', '.join(changed[:2])}{more}. "
            f"`{run['command']}` records it again."
        )
    return run


def changed_files(run: dict[str, Any]) -> list[str]:
    """The files behind a recorded run whose code is no longer what it was."""
    library = {name: (LIBRARY / name, digest) for name, digest in run["library"].items()}
    name = run["command"].split()[1]
    script = content_root() / name  # an installed package has no scripts
    files = ({name: (script, run["script"])} if script.exists() else {}) | library
    return [
        n for n, (path, digest) in files.items() if not path.exists() or code_hash(path) != digest
    ]


def record(name: str, settings: dict[str, Any], results: Any, folder: Path = _FOLDER) -> None:
    """Replace a recorded run, from its script in benchmarks/recorded/. Put seeds in `settings`."""
    script = Path(sys.argv[0])
    run = {
        "command": " ".join(["python", f"benchmarks/recorded/{script.name}", *sys.argv[1:]]),
        "hardware": hardware(),
        "jax": jax.__version__,
        "script": code_hash(script),
        "library": library_hashes(script),
        "settings": settings,
        "results": results,
    }
    text = json.dumps(run, ensure_ascii=False, allow_nan=False, default=lambda a: a.tolist())
    folder.mkdir(exist_ok=True)
    write_bytes(folder / f"{name}.json", f"{text}\n".encode())


def hardware() -> str:
    """The devices that this process may use, and the machine's processor."""
    described = Path("/proc/cpuinfo")
    lines = described.read_text(encoding="utf-8").splitlines() if described.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{describe_devices()}; {next(names, platform.processor() or platform.machine())}"


if __name__ == "__main__":
    for path in sorted(_FOLDER.glob("*.json")):
        stale = changed_files(read_json(path))
        print(f"{path.stem}: {f'STALE, {len(stale)} of its files changed' if stale else 'current'}")
