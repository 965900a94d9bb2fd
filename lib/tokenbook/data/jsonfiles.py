"""Parse JSON and JSONL files. Either is often saved under the other's suffix."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from tokenbook.core.errors import InputError
from tokenbook.data.fields import objects, unique
from tokenbook.data.messages import is_chat
from tokenbook.data.shapes import has_shape

MAX_RECORD_BYTES = 32 * 2**20
TOO_LARGE = f"It is over the limit of {MAX_RECORD_BYTES >> 20} MiB for one document."

_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=unique)
_BETWEEN = re.compile(r"[\s,\ufeff]*")

Located = tuple[str, Any]  # what to add to the file's name, and a value or an InputError


def read_values(text: str) -> list[Located]:
    """Each JSON value in `text`, with the line on which it starts. One may span many lines."""
    values, line, start, end = [], 1, 0, 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(str(error)) from None
        values.append((f":{line}", value))
    return values


def read_lines(stream: TextIO) -> Iterator[Located]:
    """Parse JSONL. A bad line yields an `InputError`, and one that is too long is never held."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_BYTES + 1), ""), 1):
        if len(line) > MAX_RECORD_BYTES:
            while line and not line.endswith("\n"):
                line = stream.readline(MAX_RECORD_BYTES)
            yield f":{number}", InputError(TOO_LARGE)
            continue
        try:
            values = [value for _, value in read_values(line.rstrip("\n"))]
        except InputError as error:
            values = [InputError(f"It is not valid JSON: {error}.".replace("line 1 ", ""))]
        yield from ((f":{number}", value) for value in values)


def split_records(value: Any) -> tuple[Iterable[Located], list[str]]:
    """The records in a file's only JSON value, and the keys that hold none."""
    if isinstance(value, list) and not is_chat(value):
        return _numbered(value), []
    if has_shape(value) or not isinstance(value, dict):
        return [(":1", value)], []
    if all(isinstance(item, dict) and has_shape(item) for item in value.values()):
        return [(f"#{key}", item) for key, item in value.items()], []
    lists = {key: item for key, item in value.items() if isinstance(item, list) and objects(item)}
    if lists:  # {"data": [...]}, or {"train": [...], "test": [...]}
        records = [entry for key, item in lists.items() for entry in _numbered(item, f"{key}.")]
        return records, [key for key in value if key not in lists]
    # A list for each column, or as pandas writes a table by default.
    columns = [[*item.values()] if isinstance(item, dict) else item for item in value.values()]
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        rows = [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
        return _numbered(rows), []
    return [(":1", value)], []


def _numbered(items: list[Any], prefix: str = "") -> list[Located]:
    return [(f"#{prefix}{number}", item) for number, item in enumerate(items, 1)]
