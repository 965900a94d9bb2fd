"""`tokenbook book`."""

import contextlib
import webbrowser
from typing import Annotated

from typer import Argument, Option

from tokenbook.cli.output import show
from tokenbook.core.errors import InputError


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
    serve: Annotated[bool, Option("--serve", help="Then open it in your browser.")] = False,
    port: Annotated[int, Option(help="The port to serve on. 0 takes a free one.")] = 0,
) -> None:
    """Build the book into _build/html from its stored results. A chapter with new code is run."""
    from tokenbook.course.publishing import chapters as source
    from tokenbook.course.publishing.site import build_site, site_server

    if chapters and not execute:
        raise InputError("Chapters are named only with --execute, as in `book --execute 8`.")
    root = source.find_book()
    due = source.named_chapters(root, chapters or ()) + (
        source.stale_chapters(root) if stale else []
    )
    if execute and not chapters and not stale:
        due = source.all_chapters(root)
    site = build_site(root, due, jobs)
    show(f"The book is in {site}")
    if serve:
        with site_server(site, port) as server, contextlib.suppress(KeyboardInterrupt):
            address = f"http://127.0.0.1:{server.server_port}/"
            show(f"Serving it at {address} until you press Ctrl+C.")
            webbrowser.open(address)
            server.serve_forever()
