"""The one reader of users' files: text, JSONL, JSON and CSV. It says what it read and left out."""

import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenbook.core.errors import InputError, warn
from tokenbook.data.encoding import NotTextError, check_encoding, choose_encoding, decode
from tokenbook.data.fields import is_prose, prose_paths
from tokenbook.data.files import read_bytes
from tokenbook.data.jsonfiles import Placed, open_up, read_lines, read_values
from tokenbook.data.shapes import CHATS, TEXTS, Record, as_fields, has_shape, read_record
from tokenbook.data.tables import SEPARATORS, Table

LOGS, TABLES = (".jsonl", ".ndjson"), (".csv", ".tsv")
RECORD_SUFFIXES = (*LOGS, *TABLES, ".json")
PLAIN = "plain text"
STREAM_BYTES = 64 * 2**20  # a longer log is read a line at a time
SAMPLE, LISTED = 1000, 10


@dataclass(frozen=True)
class Unreadable:
    """A file or a record that was not read, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Options:
    """How the user asked for files to be read."""

    encoding: str | None = None
    field: str | None = None
    raw: bool = False

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.field is not None and (self.raw or not self.field.strip(" ,")):
            raise InputError("--field needs the name of a field, and cannot go with --raw.")


class RecordFile:
    """Iterate once for a file's records. A bad record is listed, and a bad file raises."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        self.form, self.encoding, self.records = PLAIN, "utf-8", 0
        self.unreadable: list[Unreadable] = []
        self._read: set[str] = set()
        self._left_out: Counter[str] = Counter()
        self._characters = self._prose_left_out = 0

    def __iter__(self) -> Iterator[Record]:
        name, suffix = str(self.path), self.path.suffix.lower()
        if suffix in LOGS and not self.options.raw and self.path.stat().st_size > STREAM_BYTES:
            yield from self._stream()
            return
        data = read_bytes(self.path)
        self.encoding = choose_encoding(data, name, self.options.encoding)
        if not self.options.raw and suffix in (*RECORD_SUFFIXES, ".txt", ".log", ""):
            text = decode(data, name, self.encoding, "surrogateescape")
            try:
                yield from self._table(text) if suffix in TABLES else self._json(text, suffix)
            except InputError as error:
                self.form = suffix[1:].upper()
                self.unreadable.append(Unreadable(name, f"{error} Repair it, or use --raw."))
        if self.form.startswith(PLAIN):
            self.records = 1
            yield Record(name, decode(data, name, self.encoding))

    def _stream(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            start = file.read(STREAM_BYTES)
        self.encoding = choose_encoding(start, str(self.path), self.options.encoding)
        with self.path.open(encoding=self.encoding, errors="surrogateescape") as lines:
            try:
                yield from self._records("JSONL", read_lines(lines))
            except UnicodeError as error:
                raise InputError(f"{self.path} is not valid {self.encoding}: {error}.") from None

    def _table(self, text: str) -> Iterator[Record]:
        table = Table(text, str(self.path), self._chosen([]) or (*CHATS, *TEXTS))
        form = f"a table ({SEPARATORS[table.separator]}{'' if table.has_header else ', no header'})"
        if table.above:
            self._left_out[f"{_count(table.above, 'row')} above the header"] = 0
        yield from self._records(form, ((f":{line}", row) for line, row in table), or_plain=True)

    def _json(self, text: str, suffix: str) -> Iterator[Record]:
        lines = io.StringIO(text)
        if suffix not in RECORD_SUFFIXES:  # a log under another name, or from a pipe
            if text.lstrip().startswith("{"):
                first = [value for _, value in itertools.islice(read_lines(lines), 3)]
                if all(isinstance(v, dict) and (self.options.field or has_shape(v)) for v in first):
                    yield from self._records("JSONL", read_lines(io.StringIO(text)))
            return
        try:
            values = read_values(text)
        except InputError as error:
            starts = (line.startswith("{") and line.rstrip().endswith("}") for line in lines)
            if suffix in LOGS or (text.lstrip()[0] == "{" and any(starts)):
                yield from self._records("JSONL", read_lines(io.StringIO(text)))
                return
            raise InputError(f"It is not valid JSON: {error}.") from None
        if len(values) != 1 or self._is_record(values[0][1], suffix):
            yield from self._records("JSONL" if suffix in LOGS or values[1:] else "JSON", values)
        else:
            records, beside = open_up(values[0][1])
            for key in beside:
                self._leave_out(key, str(values[0][1][key]))
            yield from self._records("JSON", records, or_plain=True)

    def _is_record(self, only: Any, suffix: str) -> bool:
        """Whether a file's only value is a record itself, where most are a list of them."""
        if not isinstance(only, dict):
            return has_shape(only)
        fields = as_fields(only)
        return suffix in LOGS or any(
            isinstance(value, str) or has_shape(value) or "." in path
            for path in self._chosen([])
            for value in fields.take_path(path)
        )

    def _chosen(self, sample: list[Any]) -> list[str]:
        """The fields to read: the user's, or none if the shape is known, or those with prose."""
        if field := self.options.field:
            whole = any(
                isinstance(value, dict) and as_fields(value).find(field) for value in sample
            )
            return [field] if whole else [name.strip() for name in field.split(",") if name.strip()]
        if any(map(has_shape, sample)):
            return []
        return list(dict.fromkeys(path for value in sample for path in prose_paths(value)))

    def _records(
        self, form: str, values: Iterable[Placed], or_plain: bool = False
    ) -> Iterator[Record]:
        values = iter(values)
        first = list(itertools.islice(values, SAMPLE))
        sample = [value for _, value in first if not isinstance(value, InputError)]
        chosen = self._chosen(sample)
        if or_plain and first and not chosen and not any(map(has_shape, sample)):
            self.form = f"{PLAIN}, since no records with text were found"
            self._left_out, self._prose_left_out = Counter(), 0
            return
        self.form = form
        for place, value in itertools.chain(first, values):
            try:
                if isinstance(value, InputError):
                    raise value
                fields = as_fields(value)
                record = read_record(
                    f"{self.path}{place}", fields, chosen, bool(self.options.field)
                )
            except (InputError, RecursionError) as error:
                reason = str(error) if isinstance(error, InputError) else "It is nested too deeply."
                self.unreadable.append(Unreadable(f"{self.path}{place}", reason))
                continue
            self._read.update(fields.read())
            for name, text in fields.left_out():
                self._leave_out(name, text)
            self.records += 1
            self._characters += sum(map(len, record.parts))
            yield record
        self._doubt()

    def _leave_out(self, name: str, text: str) -> None:
        self._left_out[name] += len(text)
        self._prose_left_out += len(text) if is_prose(text) else 0

    def _doubt(self) -> None:
        """The usual names can miss a file's real text. Then what was read does not stand for it."""
        if self._prose_left_out > self._characters and not self.options.field:
            ((name, _),) = self._left_out.most_common(1)
            reason = f'Most of its text is in fields that were left out, such as "{name}".'
            self.unreadable.append(Unreadable(str(self.path), f"{reason} Choose with --field."))

    def reject(self, record: Record, reason: str) -> None:
        """List a record that was read, but that the caller cannot use."""
        self.records -= 1
        self.unreadable.append(Unreadable(record.name, reason))

    @property
    def reading(self) -> str:
        """How the file was read, once it has been."""
        return _describe([self])

    def _kind(self) -> tuple[str, str, str, str]:
        return self.form, self.encoding, _some(self._read), _some(self._left_out)


def _describe(files: Sequence[RecordFile]) -> str:
    form, encoding, read, left_out = files[0]._kind()
    words = form if encoding.startswith("utf-8") else f"{form}, in {encoding}"
    if not form.startswith(PLAIN):
        words += f": {_count(sum(file.records for file in files), 'record')}"
    if read:
        words += f", from {read}"
    if left_out:
        words += f". Left out: {left_out}"
        if lost := sum(file._left_out.total() for file in files):
            share = lost / (lost + sum(file._characters for file in files))
            words += f" ({f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the characters)"
    return words


def describe(files: Iterable[RecordFile]) -> list[str]:
    """A line for each way in which files were read."""
    alike = defaultdict(list)
    for file in files:
        alike[file._kind()].append(file)
    return [
        f"Read {same[0].path if len(same) == 1 else f'{len(same):,} files'} as {_describe(same)}."
        for same in alike.values()
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _some(names: Iterable[str]) -> str:
    names = sorted(names)
    more = f" and {len(names) - LISTED:,} more" if names[LISTED:] else ""
    return ", ".join(" ".join(name.split())[:200] for name in names[:LISTED]) + more


def read_files(
    files: dict[Path, bool], options: Options
) -> Iterator[tuple[RecordFile, Iterator[Record]]]:
    """Each file that `find_files` found, and its records. What is skipped gets a warning.

    A file that the user named must give a record, unless it is empty.
    """
    skipped, unreadable = [], []
    for path, named in files.items():
        file = RecordFile(path, options)
        records = iter(file)
        try:
            first = list(itertools.islice(records, 1))
        except NotTextError:
            if named:
                raise
            skipped.append(str(path))
            continue
        yield file, itertools.chain(first, records)
        unreadable += file.unreadable
        if named and file.unreadable and not file.records:
            first_fault = f"{file.unreadable[0].name}: {file.unreadable[0].reason}"
            raise InputError(f"No record of {path} can be read. {first_fault}")
    if len(skipped) == len(files):
        raise InputError("There is no text file in the folders given.")
    if skipped:
        warn(f"Skipped, because they are not text: {_some(skipped)}.")
    for item in unreadable[:LISTED]:
        warn(f"Not read: {item.name}. {item.reason}")
    if unreadable[LISTED:]:
        warn(f"In all, {len(unreadable):,} records and files were not read.")
