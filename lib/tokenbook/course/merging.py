"""A three-way merge of notebooks: the learner's, the version it began as, and the current one."""

import difflib
import itertools
from collections import defaultdict
from collections.abc import Callable

from tokenbook.course import outlines
from tokenbook.course.cells import Code, code_cells
from tokenbook.course.content import Cell, Notebook, marks
from tokenbook.course.links import TOP
from tokenbook.course.outlines import Entry, Outline, entry

_NEEDED = "# Your code uses this, which the notebook no longer provides."


def merge(work: Notebook, base: Outline, current: Notebook) -> tuple[Notebook, int]:
    """`current` with all that the learner wrote in `work`, and the number of conflicts.

    A conflict is a given cell that both of us changed. It appears twice, with the learner's second.
    A cell that they added or moved stays below the cell of ours that it followed.
    """
    cells = outlines.written_cells(work)
    ours = {entry(cell).key: cell for cell in outlines.written_cells(current)}
    origins = identify(cells, base, current)
    successors = _successors(base, outlines.outline(current))
    unmoved = _unmoved(origins, base)

    # Each cell of `work` leaves a run of cells, which goes to the place of the last unmoved one.
    runs: defaultdict[str | None, list[Cell]] = defaultdict(list)
    anchor: str | None = None
    placed, conflicts = set(), 0
    theirs: list[Cell] = []
    retired: list[tuple[Cell, Cell]] = []
    for index, cell in enumerate(cells):
        was = origins.get(index)
        key = successors.get(was) if was else None
        new = ours[key] if key else None
        edited = not was or entry(cell).digest != was.digest
        if edited:
            theirs.append(cell)
        if new is None:
            run = [_as_added(cell)] if edited else []
        elif entry(cell).digest == entry(new).digest or (
            edited and (marks(new).get("solution") or (was and was.digest == entry(new).digest))
        ):
            run = [cell | {"id": new["id"], "metadata": cell["metadata"] | new["metadata"]}]
        elif edited:
            run, conflicts = [new, _as_added(cell)], conflicts + 1
        else:
            run = [new]
        if not edited and cell["cell_type"] == "code" and (not run or run[0] is new):
            retired.append((cell, slot := _as_added(cell) | {"source": "", "outputs": []}))
            run.append(slot)
        placed.add(key)
        if key and index in unmoved:
            anchor = key
        elif was and anchor in (None, TOP) and index in unmoved:
            anchor = next(key for key in ours if key != TOP)  # the title has gone: take the new one
        runs[anchor] += run

    merged = runs[None]
    for key, cell in ours.items():
        merged += ([] if key in placed else [cell]) + runs[key]
    _keep_what_is_needed(merged, retired, theirs)
    metadata = current["metadata"] | work["metadata"]
    metadata["tokenbook"] = current["metadata"]["tokenbook"]
    merged = _well_formed(outlines.written_cells({"cells": merged}))
    return current | {"cells": merged, "metadata": metadata}, conflicts


def identify(cells: list[Cell], base: Outline, current: Notebook) -> dict[int, Entry]:
    """The cell of `base` that each of `cells` began as, by index. Added cells and copies have none.

    Editors drop ids and metadata, so the text is tried too, and last the function that is defined.
    """
    entries = [entry(cell) for cell in cells]
    answers = {entry(cell).key for cell in current["cells"] if marks(cell).get("solution")}
    binds = {code.number - 1: code.binds for code in code_cells({"cells": cells})}
    signs: list[Callable[[int, Entry], bool]] = [
        lambda i, was: cells[i].get("id") == was.key,
        lambda i, was: entries[i].key == was.key,
        lambda i, was: entries[i].digest == was.digest,
        lambda i, was: was.key in answers and was.key.partition("-")[2] in binds.get(i, ()),
    ]
    origins: dict[int, Entry] = {}
    for fits in signs:
        for was in [was for was in base if was not in origins.values()]:
            free = (i for i, now in enumerate(entries) if i not in origins and now.kind == was.kind)
            if (index := next((i for i in free if fits(i, was)), None)) is not None:
                origins[index] = was
    return dict(sorted(origins.items()))


def _successors(base: Outline, current: Outline) -> dict[Entry, str]:
    """The key that each cell has now: the same one, or else that of a new cell with its text."""
    kept = {(now.key, now.kind) for now in current} & {(was.key, was.kind) for was in base}
    renamed = {now.digest: now.key for now in current if (now.key, now.kind) not in kept}
    found = {was: was.key for was in base if (was.key, was.kind) in kept}
    for was in base:
        if was not in found and was.digest in renamed:
            found[was] = renamed.pop(was.digest)
    return found


def _unmoved(origins: dict[int, Entry], base: Outline) -> set[int]:
    """The cells that are still in the order in which they were handed out."""
    matcher = difflib.SequenceMatcher(None, list(origins.values()), base, autojunk=False)
    indices = list(origins)
    return {i for start, _, n in matcher.get_matching_blocks() for i in indices[start : start + n]}


def _as_added(cell: Cell) -> Cell:
    """A cell of the learner's own. A second cell with one `grade_id` would stop nbgrader."""
    metadata = {name: value for name, value in cell["metadata"].items() if name != "nbgrader"}
    return cell | {"metadata": metadata, "id": None}


def _keep_what_is_needed(
    merged: list[Cell], retired: list[tuple[Cell, Cell]], theirs: list[Cell]
) -> None:
    """Fill each retired cell's slot with its imports and definitions that only the learner uses."""
    wanted = {name for code in _code(theirs) for name in code.needs - code.binds}
    for old, slot in reversed(retired):
        above = merged[: [cell is slot for cell in merged].index(True)]
        provided = {name for code in _code(above) for name in code.binds}
        kept: list[str] = []
        for statement in reversed([s for code in _code([old]) for s in code.statements]):
            if (statement.binds & wanted) - provided:
                kept.insert(0, statement.source)
                wanted |= statement.needs
        if kept:
            slot["source"] = "\n".join([_NEEDED, *kept])


def _code(cells: list[Cell]) -> list[Code]:
    return code_cells({"cells": cells})


def _well_formed(cells: list[Cell]) -> list[Cell]:
    """Give each cell an id of its own, and the fields that some editors leave out."""
    fresh = (f"added-{number}" for number in itertools.count(1))
    unrun: Cell = {"outputs": [], "execution_count": None}
    return [
        (unrun if cell["cell_type"] == "code" else {}) | cell | {"id": cell["id"] or next(fresh)}
        for cell in cells
    ]
