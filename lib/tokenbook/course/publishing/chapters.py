"""Find the book's source, and the chapters in it that need running."""

from collections.abc import Iterable
from pathlib import Path

from tokenbook.core.errors import InputError
from tokenbook.course.content import content_root, read_notebook
from tokenbook.course.results import Result, library_hash, stored_result

TOC = Path("book", "_toc.yml")


def find_book() -> Path:
    """The checkout that holds the current folder, or else the one that this library is in."""
    for folder in (Path.cwd(), *Path.cwd().parents, content_root()):
        if (folder / TOC).is_file() and (folder / "_config.yml").is_file():
            return folder
    raise InputError("The book's source is not here. Run this in a clone of the repository.")


def all_chapters(root: Path) -> list[Path]:
    """The notebooks of the book at `root`."""
    return sorted(root.glob("chapters/[0-9]*.ipynb"))


def named_chapters(root: Path, names: Iterable[str]) -> list[Path]:
    """The notebooks that names such as "8", "08_kv_cache" or a path to one stand for."""
    known = {
        name: path
        for path in all_chapters(root)
        for name in (path.stem, path.stem[:2], str(int(path.stem[:2])))
    }
    try:
        return [known[Path(name).name.removesuffix(".ipynb")] for name in names]
    except KeyError as name:
        raise InputError(f"There is no chapter {name}. Give its number, such as 8.") from None


def unrun_chapters(root: Path) -> list[Path]:
    """Those with no result for their code. A build has nothing to show for them."""
    return [path for path, result in _results(root).items() if not result]


def stale_chapters(root: Path) -> list[Path]:
    """Those with no result for their code and today's library."""
    return [
        path
        for path, result in _results(root).items()
        if not result or result.library != library_hash(path.stem)
    ]


def _results(root: Path) -> dict[Path, Result | None]:
    return {
        path: stored_result(path.stem, read_notebook(path), root) for path in all_chapters(root)
    }
