"""Read users' files as records: text, JSONL, JSON and CSV."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenbook.core.errors import InputError, warn
from tokenbook.data.encoding import NotTextError, check_encoding, choose_encoding, decode
from tokenbook.data.fields import prose_paths
from tokenbook.data.files import read_bytes
from tokenbook.data.jsonfiles import Located, read_lines, read_values, split_records
from tokenbook.data.messages import USUAL_ROLES
from tokenbook.data.reading import LISTED, PLAIN, Reading, Unreadable, list_names, plural
from tokenbook.data.shapes import CHATS, TEXTS, Record, as_fields, has_shape, read_record
from tokenbook.data.tables import SEPARATORS, Table

LOGS, TABLES = (".jsonl", ".ndjson"), (".csv", ".tsv")
RECORD_SUFFIXES = (*LOGS, *TABLES, ".json")
STREAM_BYTES = 64 * 2**20  # a longer log is read a line at a time
SAMPLE = 1000  # records by which a file's fields are chosen
_WHOLE_LINE = re.compile(r"^\{.*\}$", re.MULTILINE)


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


class RecordFile(Reading):
    """A file, to iterate once for its records. A bad record is listed, and a bad file raises."""

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path)
        self.options = options

    def __iter__(self) -> Iterator[Record]:
        name, suffix = str(self.path), self.path.suffix.lower()
        if suffix in LOGS and not self.options.raw and self.path.stat().st_size > STREAM_BYTES:
            yield from self._stream()
            return
        data = read_bytes(self.path)
        self.encoding = choose_encoding(data, name, self.options.encoding)
        maybe_log = suffix in (".txt", ".log", "") and b"{" in data[:20]  # or from a pipe
        if not self.options.raw and (suffix in RECORD_SUFFIXES or maybe_log):
            text = _strip_code_fence(decode(data, name, self.encoding, "surrogateescape"))
            try:
                if suffix in TABLES:
                    yield from self._table(text)
                elif suffix in RECORD_SUFFIXES:
                    yield from self._json(text, suffix)
                elif self._looks_like_jsonl(text):
                    yield from self._records("JSONL", read_lines(io.StringIO(text)))
            except (InputError, RecursionError) as error:
                self.form = suffix[1:].upper()
                reason = f"{_reason(error)} Repair it, or use --raw."
                self.unreadable.append(Unreadable(name, reason))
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
        table = Table(text, str(self.path), self._fields_to_read([]) or (*CHATS, *TEXTS))
        form = f"a table ({SEPARATORS[table.separator]}{'' if table.has_header else ', no header'})"
        if table.above:
            self.leave_out(f"{plural(table.above, 'row')} above the header")
        yield from self._records(form, ((f":{line}", row) for line, row in table), or_plain=True)

    def _looks_like_jsonl(self, text: str) -> bool:
        first = [value for _, value in itertools.islice(read_lines(io.StringIO(text)), 3)]
        return all(isinstance(v, dict) and (self.options.field or has_shape(v)) for v in first)

    def _json(self, text: str, suffix: str) -> Iterator[Record]:
        try:
            values = read_values(text)
        except InputError as error:
            if suffix in LOGS or (text.lstrip()[0] == "{" and _WHOLE_LINE.search(text)):
                yield from self._records("JSONL", read_lines(io.StringIO(text)))
                return
            raise InputError(f"It is not valid JSON: {error}.") from None
        if len(values) != 1 or self._is_record(values[0][1], suffix):
            yield from self._records("JSONL" if suffix in LOGS or values[1:] else "JSON", values)
        else:
            records, beside = split_records(values[0][1])
            for key in beside:
                self.leave_out(key, str(values[0][1][key]))
            yield from self._records("JSON", records, or_plain=True)

    def _is_record(self, only: Any, suffix: str) -> bool:
        """Whether a file's only value is a record itself, where most are a list of them."""
        if not isinstance(only, dict):
            return has_shape(only)
        fields = as_fields(only)
        return suffix in LOGS or any(
            isinstance(value, str) or has_shape(value) or "." in path
            for path in self._fields_to_read([])
            for value in fields.take_path(path)
        )

    def _fields_to_read(self, sample: list[Any]) -> list[str]:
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
        self, form: str, values: Iterable[Located], or_plain: bool = False
    ) -> Iterator[Record]:
        values = iter(values)
        first = list(itertools.islice(values, SAMPLE))
        sample = [value for _, value in first if not isinstance(value, InputError)]
        chosen = self._fields_to_read(sample)
        if or_plain and first and not chosen and not any(map(has_shape, sample)):
            self.form = f"{PLAIN}, since no records with text were found"
            return
        self.form = form
        for place, value in itertools.chain(first, values):
            name = f"{self.path}{place}"
            try:
                if isinstance(value, InputError):
                    raise value
                fields = as_fields(value)
                record = read_record(name, fields, chosen, every=bool(self.options.field))
            except (InputError, RecursionError) as error:
                self.unreadable.append(Unreadable(name, _reason(error)))
                continue
            self.fields.update(fields.read())
            if not isinstance(record.prompt, str):
                self.unusual_roles |= {turn["role"] for turn in record.prompt} - USUAL_ROLES
            for key, text in fields.left_out():
                self.leave_out(key, text)
            length = sum(map(len, record.parts))
            if not length and self.path.suffix.lower() in TABLES:  # such as a row of totals
                self.leave_out("rows with no text")
                continue
            self.records += 1
            self.characters += length
            yield record
        self._check_coverage()

    def _check_coverage(self) -> None:
        """Report a file whose prose is mostly in fields that were not read."""
        if self.prose_left_out > self.characters and not self.options.field:
            ((name, _),) = self.left_out.most_common(1)
            reason = f'Most of its text is in fields that were left out, such as "{name}".'
            self.unreadable.append(Unreadable(str(self.path), f"{reason} Choose with --field."))


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else "It is nested too deeply."


def _strip_code_fence(text: str) -> str:
    """Remove the Markdown code fence of a file copied from a chat. Lines keep their numbers."""
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        return text[text.index("\n") : text.rindex("```")]
    return text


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
        warn(f"Skipped, because they are not text: {list_names(skipped)}.")
    for item in unreadable[:LISTED]:
        warn(f"Not read: {item.name}. {item.reason}")
    if unreadable[LISTED:]:
        warn(f"In all, {len(unreadable):,} records and files were not read.")
