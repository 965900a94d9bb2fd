"""The stored outputs in a workspace: telling them from a learner's, and trusting them."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import nbformat
from jupyter_core.paths import jupyter_data_dir
from nbformat.sign import NotebookNotary

from tokenbook.course.content import Cell, Notebook
from tokenbook.course.outlines import entry
from tokenbook.course.results import Result, code_cells

_NOT_SHOWN = {"execution_count", "metadata", "name", "output_type"}


def show_result(result: Result, chapter: Notebook) -> None:
    """Put in the outputs, and stamp their hashes. No cell has a count: none has run here yet."""
    result.fill(chapter)
    cells = code_cells(chapter)
    for counted in (item for cell in cells for item in (cell, *cell["outputs"])):
        if "execution_count" in counted:
            counted["execution_count"] = None
    hashes = [_digest(cell) for cell in cells if cell["outputs"]]
    chapter["metadata"]["tokenbook"]["outputs"] = " ".join(hashes)


def was_run(cell: Cell, work: Notebook) -> bool:
    """Whether the learner ran this cell of `work`. An editor may keep an output, but no count."""
    stored = str(work["metadata"].get("tokenbook", {}).get("outputs")).split()
    return bool(
        cell.get("execution_count") or (cell.get("outputs") and _digest(cell) not in stored)
    )


def renew_outputs(merged: Notebook, work: Notebook, current: Notebook) -> None:
    """Give each cell of ours that the learner has not run its output in `current`."""
    ours = {entry(cell): cell["outputs"] for cell in code_cells(current)}
    for cell in code_cells(merged):
        if entry(cell) in ours and not was_run(cell, work):
            cell["outputs"] = ours[entry(cell)]


def trust(notebook: Notebook, current: Notebook) -> None:
    """Sign `notebook` as `jupyter trust` would, if it shows only what `current` does.

    Jupyter draws no interactive figure in an unsigned notebook. The figure then says so, which is
    why no failure matters here.
    """
    shown = [
        [(cell["source"], cell.get("outputs"), cell.get("attachments")) for cell in each["cells"]]
        for each in (notebook, current)
    ]
    if shown[0] == shown[1] and any(cell["outputs"] for cell in code_cells(notebook)):
        with suppress(Exception):
            Path(jupyter_data_dir()).mkdir(mode=0o700, parents=True, exist_ok=True)
            notary = NotebookNotary(data_dir=jupyter_data_dir())
            notary.sign(nbformat.from_dict(notebook))
            notary.store.close()


def _digest(cell: Cell) -> str:
    """A hash of a cell's outputs, however an editor splits their text into lines and pieces."""

    def text(value: object) -> str:
        if isinstance(value, dict):
            return "".join(text(value[key]) for key in sorted(value) if key not in _NOT_SHOWN)
        return "".join(map(text, value)) if isinstance(value, list) else str(value)

    return hashlib.sha256(json.dumps(text(cell["outputs"])).encode()).hexdigest()[:12]
