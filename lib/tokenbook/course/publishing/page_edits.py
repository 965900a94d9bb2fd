"""Carry what a learner typed in a page into their workspace's copy of that notebook."""

from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat.sign import NotebookNotary
from pydantic import BaseModel

from tokenbook.core.storage import write_bytes
from tokenbook.course.content import grade_id, notebook_bytes, read_notebook


class Edit(BaseModel):
    """A cell as the page has it, as it was published, and as the page last carried it over."""

    source: str
    original: str
    carried: str


def carry_edits(path: Path, edits: Mapping[str, Edit], notary: NotebookNotary) -> list[str]:
    """Write edits, by cell id, into a notebook. Return the ids of those that did not go in.

    A cell is replaced only if it holds nothing but what was published or what the page put there.
    """
    if not edits:
        return []
    notebook, refused, changed = read_notebook(path), [], False
    is_trusted = notary.check_signature(nbformat.from_dict(notebook))
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    cells = {cell.get("id") or grade_id(cell): cell for cell in code}
    for name, edit in edits.items():
        cell = cells.get(name)
        if cell and cell["source"] == edit.source:
            continue
        if cell and cell["source"] in (edit.original, edit.carried):
            cell.update(source=edit.source, outputs=[], execution_count=None)
            changed = True
        elif edit.source != edit.carried:  # or else the copy is simply the newer of the two
            refused.append(name)
    if changed:
        write_bytes(path.resolve(), notebook_bytes(notebook))
        if is_trusted:  # or JupyterLab would stop drawing its interactive figures
            notary.sign(nbformat.from_dict(notebook))
    return refused
