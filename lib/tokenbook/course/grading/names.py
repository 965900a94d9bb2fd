"""Whose file is whose, after browsers, desktops and learning platforms have renamed it.

Two rows for one learner are a nuisance, but one row for two gives away a grade. So names are merged
only where the difference cannot be what tells two learners apart.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tokenbook.course import content

_NOTEBOOK = re.compile(r"(\.ipynb)+(\.json|\.txt|\.\d+| ?\(\d+\))?$", re.IGNORECASE)
_CANVAS = re.compile(r"([^_]+)(_LATE|_late)?_(\d{3,})_(\d{3,})_(.+)")
_MOODLE = re.compile(r"(.+?_\d+)_assignsubmission_[a-z]+(?:_(.*))?")
_BLACKBOARD = re.compile(r"(.+)_attempt_\d{4}(?:-\d\d){5}_?(.+)")

# What a second copy gains: " (1)", "-Copy1", " copy 2", " - 副本". A bare "-1" may be an id.
_COPY = r" ?\([1-9]\d?\)|[ _-]+(?:copy ?\d*|copie|copia|kopie|checkpoint)|[ _-]*的?副本"
_COPIES = re.compile(rf"(?:{_COPY})+$", re.IGNORECASE)
_VERSIONS = re.compile(rf"(?:{_COPY}|[ -][1-9]\d?|[ _-]+(?:final|v\d))*", re.IGNORECASE)
_ANYONES = re.compile(
    r"(untitled|notebook|homework|hw|work|lab|assignment|submission|exercises?|solutions?|"
    r"student|learner|作业)[ _-]*\d*",
    re.IGNORECASE,
)


def readable(name: str) -> str:
    """A file's name as text, the same from macOS as from elsewhere, and in an ASCII locale too."""
    text = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", text)


def as_notebook(name: str) -> str:
    """A name without what a browser puts after ".ipynb"."""
    return _NOTEBOOK.sub(".ipynb", name)


def folder_owner(name: str) -> str:
    """A folder's name is its learner's, less what Moodle adds."""
    return readable(match[1] if (match := _MOODLE.fullmatch(name)) else name)


def file_owners(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """For each loose file, its learner, and the name that they gave it."""
    owners = _canvas_owners(names)
    for name in set(names) - owners.keys():
        if match := _MOODLE.fullmatch(name) or _BLACKBOARD.fullmatch(name):
            owners[name] = _without_set(readable(match[1])), match[2] or name
        else:
            owners[name] = _without_set(_stem(name)), name
    known = {owner for owner, _ in owners.values()}
    for name, (owner, given) in owners.items():
        # These marks may be ids too, so they count as a copy's only beside the plain name.
        original = _COPIES.sub("", owner)
        if (found := _set_in(stem := _stem(name))) and re.fullmatch(r"_\d", stem[found.end() :]):
            original = stem[: found.start()]
        if original in known and not _ANYONES.fullmatch(original) and not _set_in(original):
            owners[name] = original, given
    return owners


def lookalike(learner: str) -> str:
    """What is the same in names that were kept apart, but that may be one learner's."""
    return _COPIES.sub("", learner).casefold()


def _canvas_owners(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Canvas writes NAME_USER_FILE_given, with two ids. "cs_101_20231234_02_bpe" looks the same."""
    groups = defaultdict(list)
    for match in filter(None, map(_CANVAS.fullmatch, names)):
        groups[readable(f"{match[1]}_{match[3]}")].append(match)
    owners: dict[str, tuple[str, str]] = {}
    for owner, files in groups.items():
        # In one Canvas user's files, no id or name comes twice, and they name no two people.
        stems = [_stem(file[5]) for file in files if _NOTEBOOK.search(file[5])]
        people = {_COPIES.sub("", n) for n in map(_without_set, stems) if not _set_in(n)}
        ids, given = {file[4] for file in files}, {(file[2], file[5]) for file in files}
        if len(ids) == len(given) == len(files) and sum(not _ANYONES.match(p) for p in people) < 2:
            owners |= {file[0]: (owner, file[5]) for file in files}
    return owners


def _stem(name: str) -> str:
    return re.sub(r"^(Copy of )+", "", Path(as_notebook(readable(name))).stem)


def _set_in(stem: str) -> re.Match[str] | None:
    sets = "|".join(name.replace("_", "[ _-]") for name in content.solutions())
    return re.search(rf"(?:^|[ _-]+)(?:{sets})(?![a-z])", stem, re.IGNORECASE)


def _without_set(stem: str) -> str:
    """Both "02_bpe-ID" and "ID_02_bpe-1" are ID's, but "02_bpe (1)" names nobody."""
    if not (match := _set_in(stem)):
        return stem
    before, after = stem[: match.start()], stem[match.end() :]
    if before:
        return before if _VERSIONS.fullmatch(after) else before + after
    return after.lstrip(" _-") if _COPIES.sub("", after).strip(" _-") else stem
