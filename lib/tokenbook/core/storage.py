"""Cache and state folders, atomic writes, and versioned JSON."""

import filecmp
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from tokenbook.core.errors import FormatError, InputError

StrPath = str | os.PathLike[str]

FORMAT_KEY = "tokenbook_format"
FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"
RUN_FILE = "tokenbook_run.json"  # marks a folder as a training run


def cache_folder() -> Path:
    """The folder for what can be fetched or built again. `TOKENBOOK_CACHE` moves it."""
    return Path(os.environ.get("TOKENBOOK_CACHE") or platformdirs.user_cache_dir("tokenbook"))


def state_folder() -> Path:
    """The folder that remembers the last run. `TOKENBOOK_STATE` moves it."""
    return Path(os.environ.get("TOKENBOOK_STATE") or platformdirs.user_state_dir("tokenbook"))


def user_path(path: StrPath) -> Path:
    """`path`, with ~ as a shell reads it. `Path.expanduser` would fail on a name like ~draft."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_overwrite(folder: Path, found: Sequence[Path], what: str) -> None:
    """Refuse to save in `folder` if any files of a `what`, such as a model, were `found` there."""
    if found:
        raise InputError(
            f"{folder} already holds a {what} ({found[0].relative_to(folder)}). "
            "Choose another folder, or pass overwrite=True."
        )


def replace_files(folder: Path, files: Mapping[str, bytes], old: Collection[Path]) -> None:
    """Replace the `old` files with `files` in one transaction, which a failure rolls back.

    The last of `files` arrives last, so it marks a whole set.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder to save in.")
    if in_the_way := [path for path in old if path.is_dir()]:
        raise InputError(f"{in_the_way[0]} is a folder, and the save needs that name.")
    staging = folder / f".save.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    try:
        staging.mkdir(parents=True)
        for name, data in files.items():
            write_bytes(staging / name, data)
        # A file that does not change never leaves, so not even a kill can take it away.
        same = filecmp.cmpfiles(staging, folder, files, shallow=False)[0]
        leaving = [path for path in old if str(path.relative_to(folder)) not in same]
        moves = [(path, staging / f"old{i}.{path.name}") for i, path in enumerate(leaving)]
        moves += [(staging / name, folder / name) for name in files if name not in same]
        _move_all(moves)
    except BaseException as error:
        if not any(staging.glob("old*")):  # or else it holds what could not be put back
            shutil.rmtree(staging, ignore_errors=True)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise
    shutil.rmtree(staging, ignore_errors=True)


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.replace(source)
        raise


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file atomically."""
    with replacing(path) as partial:
        partial.write_bytes(data)


def json_bytes(record: Mapping[str, Any]) -> bytes:
    """A JSON object, stamped with the format version."""
    text = json.dumps({FORMAT_KEY: FORMAT_VERSION, **record}, indent=2, allow_nan=False)
    return f"{text}\n".encode()


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    """Write a JSON object atomically, stamped with the format version."""
    write_bytes(path, json_bytes(record))


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, ours or anyone's, and refuse one from a later Tokenbook."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise FormatError(f"{path} is missing.") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    if not isinstance(record, dict):
        raise FormatError(f"{path} is damaged: it should hold one JSON object.")
    check_version(record, path)
    return record


def check_version(record: Mapping[str, Any], path: Path) -> None:
    """Refuse a format version that this Tokenbook cannot read."""
    version = record.get(FORMAT_KEY, FORMAT_VERSION)
    if type(version) is not int:
        raise FormatError(
            f"{path} is damaged: {FORMAT_KEY} should be a number, not {version!r:.40}."
        )
    if version != FORMAT_VERSION:
        raise FormatError(
            f"{path} has format version {version!r}, and this Tokenbook reads version "
            f"{FORMAT_VERSION}. Upgrade Tokenbook."
        )
