"""The folder of a training run: claiming one, and remembering the last that finished."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import filelock

from tokenbook.core.errors import InputError, warn
from tokenbook.core.storage import PARTIAL_SUFFIX, RUN_FILE, read_json, state_folder, write_json

RUNS = Path("runs")
_LOCK_FILE = ".lock"
_LAST_MODEL = "last_model.json"


def new_folder(name: str) -> Path:
    """Make a folder under ./runs that no other run has."""
    label = re.sub(r"[^\w-]+", "-", name)[:40].strip("-") or "text"
    stem = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count(1):
        folder = RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not folder.exists():  # it is ./runs that is in the way
                raise
            continue
        break
    return folder


def check_unused(folder: Path) -> None:
    """Refuse a folder that holds anything of value."""
    if (folder / RUN_FILE).exists():
        raise InputError(
            f"{folder} holds a run. Add --resume to continue it, or choose another --out."
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. --out takes a new or empty folder.")
    if any(p.name != _LOCK_FILE and p.suffix != PARTIAL_SUFFIX for p in folder.glob("*")):
        raise InputError(f"{folder} is not empty and holds no run. Choose a new or empty folder.")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keep other processes out of `folder`. The system releases the lock if this one is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


def remember_model(folder: Path) -> None:
    """Make `folder` the model that `tokenbook generate` uses by default."""
    try:
        write_json(state_folder() / _LAST_MODEL, {"folder": str(folder.resolve())})
    except OSError as error:
        warn(f"The model is saved, but generate will need --model to find it: {error}")


def last_model() -> Path:
    """The folder of the last model that finished training."""
    record = state_folder() / _LAST_MODEL
    if not record.exists():
        raise InputError("No model has been trained yet. Run tokenbook train, or give --model.")
    folder = Path(str(read_json(record).get("folder")))
    if not folder.is_dir():
        raise InputError(f"The last model trained was in {folder}, which is gone. Give --model.")
    return folder
