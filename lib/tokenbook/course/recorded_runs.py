"""Results of runs too long for a chapter, kept with what is needed to repeat them."""

import json
import platform
import sys
from pathlib import Path
from typing import Any

import jax

from tokenbook.core.errors import check_choice
from tokenbook.core.storage import read_json, write_bytes
from tokenbook.kernels.devices import describe_devices

_FOLDER = Path(__file__).with_name("recorded")


def recorded(name: str, folder: Path = _FOLDER) -> dict[str, Any]:
    """A recorded run: its `results` and `settings`, and its `command`, `hardware` and `jax`."""
    check_choice("The recorded run", name, sorted(path.stem for path in folder.glob("*.json")))
    return read_json(folder / f"{name}.json")


def record(name: str, settings: dict[str, Any], results: Any, folder: Path = _FOLDER) -> None:
    """Replace a recorded run, from its script in benchmarks/recorded/. Put seeds in `settings`."""
    script = f"benchmarks/recorded/{Path(sys.argv[0]).name}"
    run = {
        "command": " ".join(["python", script, *sys.argv[1:]]),
        "hardware": f"{describe_devices()}; {_processor()}",
        "jax": jax.__version__,
        "settings": settings,
        "results": results,
    }
    text = json.dumps(run, ensure_ascii=False, allow_nan=False, default=lambda a: a.tolist())
    folder.mkdir(exist_ok=True)
    write_bytes(folder / f"{name}.json", f"{text}\n".encode())


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text(encoding="utf-8").splitlines() if described.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
