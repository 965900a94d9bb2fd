"""`tokenbook book`."""

import importlib.util
import socket
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tokenbook.cli.output import say, show
from tokenbook.core.errors import InputError

# A browser keeps a page's answers and edits by its address, so that should stay the same.
USUAL_PORT = 8642


def book(
    chapters: Annotated[
        list[str] | None, Argument(help="For --execute: numbers, such as 8. All by default.")
    ] = None,
    execute: Annotated[
        bool, Option("--execute", help="Run chapters, and store their results.")
    ] = False,
    stale: Annotated[
        bool, Option("--stale", help="Run and store those whose results an older library gave.")
    ] = False,
    jobs: Annotated[int, Option(min=1, max=16, help="Chapters to run at once, on a CPU.")] = 1,
    serve: Annotated[
        bool, Option("--serve", help="Then open it in your browser, where its cells can be run.")
    ] = False,
    port: Annotated[
        int | None,
        Option(help=f"The port to serve on: {USUAL_PORT} if that is free. 0 takes a free one."),
    ] = None,
    workspace: Annotated[
        str | None,
        Option(help="For --serve: the folder for your notebooks and files. The clone's work/."),
    ] = None,
) -> None:
    """Build the book into _build/html from its stored results. A chapter with new code is run."""
    from tokenbook.course.publishing import chapters as source
    from tokenbook.course.publishing.site import build_site

    if chapters and not execute:
        raise InputError("Chapters are named only with --execute, as in `book --execute 8`.")
    root = source.find_book()
    due = source.named_chapters(root, chapters or ()) + (
        source.stale_chapters(root) if stale else []
    )
    if execute and not chapters and not stale:
        due = source.all_chapters(root)
    if workspace is not None and not serve:
        raise InputError("A workspace is named only with --serve.")
    folder = _workspace(root, workspace) if serve else None  # refused before any long build
    site = build_site(root, due, jobs)
    show(f"The book is in {site}")
    if folder:
        _serve(site, port, folder)


def _workspace(root: Path, name: str | None) -> Path:
    from tokenbook.course.workspace import as_folder

    folder = as_folder(root / "work" if name is None else name).resolve()
    ours = [(root / part).resolve() for part in ("chapters", "exercises", "book", "lib", "_build")]
    written = [(folder / part).resolve() for part in ("chapters", "exercises")]
    if any(path.is_relative_to(part) for path in written for part in ours):
        raise InputError(f"{folder} holds the book's own files. Choose another --workspace.")
    return folder


def _listen(port: int | None) -> socket.socket:
    """A socket that only this machine can reach."""
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is not None:
            reason = getattr(error, "strerror", None) or error
            raise InputError(
                f"Port {port} cannot be used ({reason}). Choose another --port."
            ) from None
    say(f"Port {USUAL_PORT} is busy. Answers and edits that you typed there show only there.")
    return _listen(0)


def _serve(site: Path, port: int | None, workspace: Path) -> None:
    if not importlib.util.find_spec("jupyterlab"):
        raise InputError('Serving the book needs an extra. In the clone: pip install ".[book]"')
    from tokenbook.course.publishing.server import serve_book

    def ready(address: str, link: str) -> None:
        show(f"Serving it at {address} until you press Ctrl+C.")
        show(f"To run cells in the page, open this link, and keep it to yourself:\n  {link}")
        show(f"Your notebooks, and the files that cells write, go in {workspace}")

    with _listen(port) as listener:
        serve_book(site, listener, workspace, ready)
