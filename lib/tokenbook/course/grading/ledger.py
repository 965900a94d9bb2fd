"""What a gradebook's folder remembers: each finished grade, and which files are ours to replace."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path

from tokenbook.core.errors import FormatError, InputError
from tokenbook.core.storage import read_json, write_bytes, write_json
from tokenbook.course.grading.grades import CheckResult, Grade

FOLDER = ".tokenbook"


class Ledger:
    """The record in `out` of the grading of `submissions`. Any other used folder is refused."""

    def __init__(self, out: Path, submissions: Path) -> None:
        self.out, self._path = out, out / FOLDER / "written.json"
        used = out.is_file() or (out.is_dir() and any(out.glob("[!.]*")))
        if used and not self._path.exists():
            raise InputError(
                f"{out} is not a new or empty folder, nor an earlier gradebook's, "
                "and nothing in it will be replaced."
            )
        record = read_json(self._path) if self._path.exists() else {}
        # The second name still holds when both folders have been moved.
        self._source = [str(submissions.resolve()), _relative(submissions, out)]
        if record and not set(record["submissions"]) & set(self._source):
            raise InputError(
                f"{out} holds the grades of {record['submissions'][0]}. "
                "Choose a new or empty folder for these."
            )
        self.sets: list[str] = record.get("sets", [])
        self.finished: int = record.get("finished", 0)  # learners, in the table as it stands
        self._written: dict[str, list[str]] = record.get("written", {})

    def check_sets(self, sets: Collection[str]) -> None:
        """Refuse a table that would lose a column of the earlier one."""
        if lost := [name for name in self.sets if name not in sets]:
            raise InputError(
                f"{self.out} holds grades for {', '.join(lost)}, which this run would drop. "
                "Choose a new or empty folder, or name those sets too."
            )

    def save(self) -> None:
        """Write the record, which marks the folder as a gradebook's."""
        record = {"submissions": self._source, "sets": self.sets, "finished": self.finished}
        write_json(self._path, record | {"written": self._written})

    def recall(self, key: str) -> Grade | None:
        """The grade stored under `key`, if there is one and it is whole."""
        try:
            fields = read_json(self._path.with_name(f"{key}.json"))["grade"]
            return Grade(**fields | {"checks": [CheckResult(**c) for c in fields["checks"]]})
        except (FormatError, LookupError, TypeError):
            return None

    def store(self, key: str, grade: Grade) -> None:
        """Keep a finished grade. `key` stands for everything that it depends on."""
        write_json(self._path.with_name(f"{key}.json"), {"grade": asdict(grade)})

    def render(self, write: Callable[[Path], None]) -> bytes:
        """What `write` puts into a file."""
        draft = self._path.with_name("draft.csv")
        try:
            draft.unlink(missing_ok=True)
            write(draft)
            return draft.read_bytes()
        finally:
            draft.unlink(missing_ok=True)

    def publish(
        self, files: Mapping[str, bytes], sets: Collection[str], finished: int
    ) -> dict[Path, Path]:
        """Write `files`, and remove our earlier ones. For each that was edited: where ours went."""
        self.check_sets(sets)
        placed, beside = {}, {}
        for wanted, data in files.items():
            name = wanted
            while (name != wanted and name in files) or self._is_taken(name):
                name = f"{name.removesuffix(Path(name).suffix)}.new{Path(name).suffix}"
            if name != wanted:
                beside[self._file(wanted)] = self._file(name)
            placed[name] = data
        stale = [name for name in self._written if name not in placed and self._is_ours(name)]
        # Recorded first, beside the old hashes, so that a file is known whenever a crash comes.
        for name, data in placed.items():
            self._written[name] = [*self._written.get(name, ()), _hash(data)]
        self.sets, self.finished = sorted(sets), finished
        self.save()
        for name, data in placed.items():
            if not self._file(name).exists() or self._file(name).read_bytes() != data:
                write_bytes(self._file(name), data)
        for name in stale:
            self._file(name).unlink()
        self._written = {name: [_hash(data)] for name, data in placed.items()}
        self.save()
        return beside

    def _file(self, name: str) -> Path:
        """Names are UTF-8 on disk, even in a locale that cannot spell them."""
        return self.out / os.fsdecode(name.encode(errors="surrogateescape"))

    def _is_taken(self, name: str) -> bool:
        return os.path.lexists(self._file(name)) and not self._is_ours(name)

    def _is_ours(self, name: str) -> bool:
        path = self._file(name)
        return path.is_file() and _hash(path.read_bytes()) in self._written.get(name, ())


def _relative(path: Path, start: Path) -> str:
    same_drive = path.resolve().anchor == start.resolve().anchor
    return os.path.relpath(path.resolve(), start.resolve()) if same_drive else str(path.resolve())


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
