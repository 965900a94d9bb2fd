"""Look up a record's fields, and track which of them have been read."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

_SENTENCE = re.compile(r"(?:[^\W\d_]\S{0,30}\s+){2}\S{0,3}[^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff]{4}")


class Fields:
    """A JSON object or a row of a table. Names match in any case, and `a.b` looks inside `a`."""

    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        self.values, self.prefix = values, prefix
        self._keys = {fold(key): key for key in reversed(values) if values[key] is not None}
        self._taken: dict[str, list[Fields]] = {}

    def find(self, *names: str) -> str | None:
        """The first of `names` that has a value, or else the first that is there but empty."""
        there = [name for name in names if fold(name) in self._keys]
        filled = [name for name in there if self.peek(name) not in ("", [])]
        return next(iter(filled or there), None)

    def peek(self, name: str | None) -> Any:
        """A field's value, or None."""
        return self.values[key] if name and (key := self._keys.get(fold(name))) else None

    def take(self, *names: str | None) -> Any:
        """The value of the field that `find` chooses, which now counts as read."""
        if (name := self.find(*filter(None, names))) is None:
            return None
        self._taken[self._keys[fold(name)]] = []
        return self.peek(name)

    def has(self, name: str) -> bool:
        """Whether the field is there, even as a null."""
        return fold(name) in map(fold, self.values)

    def is_unread(self, name: str) -> bool:
        """Whether the field is there, and has not been read."""
        return fold(name) in self._keys and self._keys[fold(name)] not in self._taken

    def enter(self, name: str, values: Iterable[dict[str, Any]]) -> list["Fields"]:
        """The nested objects of a field, each of which tracks its own fields."""
        key = self._keys[fold(name)]
        if not self._taken.get(key):
            self._taken[key] = [Fields(value, f"{self.prefix}{key.strip()}.") for value in values]
        return self._taken[key]

    def take_path(self, path: str) -> list[Any]:
        """The values at a dotted path. A list on the way gives one for each of its objects."""
        if self.find(path):
            return [self.take(path)]
        name, _, rest = path.partition(".")
        if not (rest and (inner := objects(self.peek(name)))):
            return []
        return [value for fields in self.enter(name, inner) for value in fields.take_path(rest)]

    def read(self) -> list[str]:
        """The names of the fields that were read."""
        return [key.strip() for key in self._taken]

    def left_out(self) -> Iterator[tuple[str, str]]:
        """The name and value of each field that was not read, at any depth."""
        for key, value in self.values.items():
            if key in self._taken:
                for fields in self._taken[key]:
                    yield from fields.left_out()
            elif value not in (None, "", [], {}):
                yield self.prefix + key.strip(), str(value)


def fold(name: str) -> str:
    """A field's name, lower-cased and stripped for comparison."""
    return name.strip().lower()


def objects(value: Any) -> list[dict[str, Any]]:
    """`value` as a list of objects, or an empty list if it is neither that nor one object."""
    items = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, dict) for item in items) else []


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A dict in which a repeated name gets a number, so that it loses no value."""
    if len(values := dict(pairs)) < len(pairs):
        values = {}
        for number, (name, value) in enumerate(pairs, 1):
            values[f"{name} ({number})" if name in values else name] = value
    return values


def is_prose(text: str) -> bool:
    """Whether `text` has three words in a row, or four characters of a script without spaces."""
    return bool(_SENTENCE.search(text[:500]))


def prose_paths(value: Any, path: str = "") -> Iterator[str]:
    """The dotted path of each field that holds prose, where ids, dates and labels hold none."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from prose_paths(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from prose_paths(item, path)
    elif path and isinstance(value, str) and is_prose(value):
        yield path
