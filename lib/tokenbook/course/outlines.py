"""What a notebook held when it was handed out, so that a learner's edits can be told from ours.

`init` stamps an outline on each notebook. unstamped.json has those of the versions that had none.
"""

import functools
import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from tokenbook.course.content import Cell, Notebook, grade_id


class Entry(NamedTuple):
    """One cell: its `grade_id` or else its id, its type, and a hash of its text."""

    key: str
    kind: str
    digest: str


Outline = list[Entry]


def entry(cell: Cell) -> Entry:
    """The hash leaves out blank lines and trailing spaces, which editors add and remove."""
    lines = [line.rstrip() for line in cell["source"].split("\n") if line.strip()]
    digest = hashlib.sha256(json.dumps([cell["cell_type"], lines]).encode()).hexdigest()[:12]
    return Entry(str(grade_id(cell) or cell.get("id")), cell["cell_type"], digest)


def written_cells(notebook: Notebook) -> list[Cell]:
    """The cells that are not empty."""
    return [cell for cell in notebook["cells"] if cell["source"].strip() or cell.get("attachments")]


def outline(notebook: Notebook) -> Outline:
    """The notebook as it is now."""
    return [entry(cell) for cell in written_cells(notebook)]


def to_text(cells: Outline) -> str:
    """An outline as it is stored: KEY:TYPE:HASH for each cell, with spaces between."""
    return " ".join(":".join(cell) for cell in cells)


def from_text(text: object) -> Outline:
    """The inverse of `to_text`. Anything else gives an empty outline."""
    cells = [word.split(":") for word in text.split()] if isinstance(text, str) else []
    return [Entry(*cell) for cell in cells] if all(len(cell) == 3 for cell in cells) else []


def stamped(notebook: Notebook) -> Outline:
    """The outline in a notebook's metadata, if it has one."""
    return from_text(notebook["metadata"].get("tokenbook", {}).get("cells"))


def unstamped(name: str) -> list[Outline]:
    """The versions of a notebook, such as "chapters/02_bpe", that went out with no stamp."""
    return [from_text(text) for text in _unstamped().get(name, [])]


def origin(work: Notebook, current: Notebook, name: str) -> Outline:
    """The version that `work` began as: the one in its stamp, or else the nearest that we know."""
    found = {cell.digest for cell in outline(work)}
    return stamped(work) or min(
        [*unstamped(name), outline(current)],  # in a tie the older, so that no change is missed
        key=lambda version: len(found ^ {cell.digest for cell in version}),
    )


@functools.cache
def _unstamped() -> dict[str, list[str]]:
    return json.loads(Path(__file__).with_name("unstamped.json").read_bytes())
