"""`tokenbook book`."""

import contextlib
import webbrowser
from typing import Annotated

from typer import Option

from tokenbook.cli.output import show


def book(
    serve: Annotated[bool, Option("--serve", help="Then open it in your browser.")] = False,
    port: Annotated[int, Option(help="The port to serve on. 0 takes a free one.")] = 0,
    jobs: Annotated[int, Option(min=1, max=16, help="Chapters to run at once, on a CPU.")] = 1,
) -> None:
    """Build the book into _build/html, running only the chapters that have changed."""
    from tokenbook.course.publishing.site import build_site, find_book, site_server

    site = build_site(find_book(), jobs=jobs)
    show(f"The book is in {site}")
    if serve:
        with site_server(site, port) as server, contextlib.suppress(KeyboardInterrupt):
            address = f"http://127.0.0.1:{server.server_port}/"
            show(f"Serving it at {address} until you press Ctrl+C.")
            webbrowser.open(address)
            server.serve_forever()
