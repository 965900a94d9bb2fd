"""Give a learner a folder of notebooks to work in, and upgrade one from an earlier version."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from tokenbook.core.errors import FormatError, InputError, TokenbookError
from tokenbook.core.storage import FORMAT_KEY, FORMAT_VERSION, StrPath, user_path, write_bytes
from tokenbook.course import content, outlines
from tokenbook.course.content import Notebook
from tokenbook.course.handouts import handout, is_untouched
from tokenbook.course.merging import identify, merge
from tokenbook.course.outlines import Outline, outline

_FRESH_COPY = "For the current one, rename yours and run this command again."


def init_workspace(folder: StrPath, say: Callable[[str], None] = lambda _: None) -> dict[Path, str]:
    """Write chapters/ and exercises/ into `folder`, and return what became of each notebook.

    It is "written" anew, "upgraded", already the "same", "kept" because it is up to date and holds
    work, or "skipped" because it cannot be upgraded. `say` is told of each upgrade and each skip.
    """
    folder, outcomes = as_folder(folder), {}
    for name, current in current_notebooks():
        path = folder / f"{name}.ipynb"
        if not os.path.lexists(path):
            outcomes[path] = write_new(path, content.notebook_bytes(current))
            continue
        try:
            outcomes[path] = _upgrade(path, name, current, say)
        except TokenbookError as error:
            outcomes[path] = "skipped"
            say(f"{error} It was left as it is. {_FRESH_COPY}")
    return outcomes


def current_notebooks() -> Iterator[tuple[str, Notebook]]:
    """Each notebook of a workspace, stamped, with a name such as "chapters/02_bpe"."""
    notebooks = {f"chapters/{n}": content.read_notebook(p) for n, p in content.chapters().items()}
    for notebook in notebooks.values():
        content.move_book_links(notebook, None)
    notebooks |= {f"exercises/{name}": handout(name) for name in content.solutions()}
    for name, notebook in notebooks.items():
        stamp = notebook["metadata"].setdefault("tokenbook", {FORMAT_KEY: FORMAT_VERSION})
        stamp["cells"] = outlines.to_text(outline(notebook))
        yield name, notebook


def _upgrade(path: Path, name: str, current: Notebook, say: Callable[[str], None]) -> str:
    work = content.read_notebook(path)
    if _text(outline(work)) == _text(outline(current)):
        return "same"
    base = outline(work) if is_untouched(path) else outlines.origin(work, current, name)
    if base == outline(current) and base in [outlines.stamped(work), *outlines.unstamped(name)]:
        return "kept"
    if name.startswith("chapters/") and _text(outline(work), "code") != _text(base, "code"):
        raise InputError(
            f"{path} has changes of yours in its code, and may import names that have since moved."
        )
    if not identify(outlines.written_cells(work), base, current):
        raise InputError(f"{path} has none of the cells that we handed out under that name.")
    merged, conflicts = merge(work, base, current)
    if _text(outline(merged)) == _text(outline(work)):
        return "kept"
    copy = _rewrite(path, merged)
    carried = " and carried your work over" if outline(merged) != outline(current) else ""
    say(f"Upgraded {path}{carried}. The old file is {copy.name}.")
    if conflicts:
        say(f"  Given cells that we both changed: {conflicts}. Your version stands below ours.")
    return "upgraded"


def _text(cells: Outline, kind: str | None = None) -> list[str]:
    """The hashes of the cells' text, or of one type of cell."""
    return [cell.digest for cell in cells if kind in (None, cell.kind)]


def _rewrite(path: Path, notebook: Notebook) -> Path:
    """Replace a notebook, and return the copy of the old one, whose name no grader looks at."""
    try:
        data = content.notebook_bytes(notebook)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FormatError(f"{path} has a damaged cell or output.") from None
    names = (path.with_suffix(f".bak{number}") for number in itertools.count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    try:
        write_bytes(copy, path.read_bytes())
        write_bytes(path.resolve(), data)
    except OSError as error:
        raise InputError(f"{path} cannot be upgraded: {error.strerror}.") from None
    return copy


def as_folder(name: StrPath) -> Path:
    """The folder of that name, which need not exist yet."""
    folder = user_path(name)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder, new or old.")
    return folder


def write_new(path: Path, data: bytes) -> str:
    """Write a file unless there is one: "written", "same" or "kept"."""
    if path.exists():
        return "same" if path.read_bytes() == data else "kept"
    write_bytes(path, data)
    return "written"
