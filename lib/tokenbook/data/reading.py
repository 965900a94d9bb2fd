"""Report how a file was read: in which format, and what was left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenbook.data.fields import is_prose

PLAIN = "plain text"
LISTED = 10


@dataclass(frozen=True)
class Unreadable:
    """A file or a record that was not read, and why."""

    name: str
    reason: str


class Reading:
    """One file's format, encoding and counts, as read so far."""

    def __init__(self, path: Path) -> None:
        self.path, self.form, self.encoding = path, PLAIN, "utf-8"
        self.records = self.characters = self.prose_left_out = 0
        self.fields: set[str] = set()
        self.unusual_roles: set[str] = set()
        self.left_out: Counter[str] = Counter()  # characters, by field
        self.unreadable: list[Unreadable] = []

    def leave_out(self, name: str, text: str = "") -> None:
        """Note a field, or another part of the file, that no record holds."""
        self.left_out[name] += len(text)
        self.prose_left_out += len(text) if is_prose(text) else 0

    def reject(self, name: str, reason: str) -> None:
        """List a record that was read, but that the caller cannot use."""
        self.records -= 1
        self.unreadable.append(Unreadable(name, reason))

    @property
    def summary(self) -> str:
        """How the file was read, as in "JSONL: 3 records, from text. Left out: id"."""
        return _summarise([self])


def describe(readings: Iterable[Reading]) -> list[str]:
    """A line for each way in which files were read."""
    alike = defaultdict(list)
    for each in readings:
        fields, left_out = list_names(each.fields), list_names(each.left_out)
        alike[each.form, each.encoding, fields, left_out].append(each)
    return [
        f"Read {plural(len(same), 'file') if same[1:] else same[0].path} as {_summarise(same)}."
        for same in alike.values()
    ]


def _summarise(alike: Sequence[Reading]) -> str:
    first = alike[0]
    words = first.form + ("" if first.encoding.startswith("utf-8") else f", in {first.encoding}")
    if first.form.startswith(PLAIN):
        return words
    words += f": {plural(sum(each.records for each in alike), 'record')}"
    if first.fields:
        words += f", from {list_names(first.fields)}"
    if roles := set().union(*(each.unusual_roles for each in alike)):
        words += f". Unusual roles, kept as they are: {list_names(roles)}"
    if first.left_out:
        words += f". Left out: {list_names(first.left_out)}"
    if lost := sum(each.left_out.total() for each in alike):
        share = lost / (lost + sum(each.characters for each in alike))
        words += f" ({f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the characters)"
    return words


def plural(number: int, noun: str) -> str:
    """A count with its noun, as in "1 row" and "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def list_names(names: Iterable[str]) -> str:
    """The first few names, on one line."""
    names = sorted(names)
    more = f" and {len(names) - LISTED:,} more" if names[LISTED:] else ""
    return ", ".join(" ".join(name.split())[:200] for name in names[:LISTED]) + more
