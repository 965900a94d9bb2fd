"""Build the book into a static site."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tokenbook.core.allocator import HUGE_PAGES, KEEP_FREED_MEMORY
from tokenbook.core.compiled import cache_settings
from tokenbook.core.errors import InputError, TokenbookError
from tokenbook.core.fingerprint import LIBRARY, source_hash
from tokenbook.core.storage import write_bytes
from tokenbook.course.content import content_root
from tokenbook.course.publishing.repository import find_repository

_TOC = Path("book", "_toc.yml")
# No chapter runs these, so a change in them leaves the chapters' outputs valid.
_NOT_IN_CHAPTERS = {"_content", "checks", "cli", "grading", "publishing"}


def find_book() -> Path:
    """The checkout that holds the current folder, or else the one that this library is in."""
    for folder in (Path.cwd(), *Path.cwd().parents, content_root()):
        if (folder / _TOC).is_file() and (folder / "_config.yml").is_file():
            return folder
    raise InputError("The book's source is not here. Run this in a clone of the repository.")


def library_hash(library: Path = LIBRARY) -> str:
    """A hash of every file of the library that can affect a chapter."""
    return source_hash(library, lambda path: _NOT_IN_CHAPTERS.isdisjoint(path.parts))


def build_site(root: Path, library: Path = LIBRARY, jobs: int = 1) -> Path:
    """Execute and build what has changed, treating warnings as errors. Return the site's folder."""
    if not importlib.util.find_spec("jupyter_book"):
        raise InputError('Building the book needs an extra. In the clone: pip install ".[book]"')
    from tokenbook.course.publishing.execution import execute_untimed

    find_repository(root)  # a bad setting is refused here, and not in Sphinx's traceback
    build = root / "_build"
    record, current = build / "library.sha256", library_hash(library).encode()
    if not record.is_file() or record.read_bytes() != current:
        # The execution cache knows a notebook by its own code alone.
        for stale in ".jupyter_cache", ".doctrees":
            shutil.rmtree(build / stale, ignore_errors=True)
        write_bytes(record, current)
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
    command += ["build", ".", "--toc", str(_TOC), "-W", "--keep-going"]
    quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error"}
    # A chapter may find a program that another is still writing. It then compiles its own.
    quiet["PYTHONWARNINGS"] = "ignore:Error reading persistent compilation cache"
    environment = KEEP_FREED_MEMORY | HUGE_PAGES | cache_settings() | dict(os.environ) | quiet
    if jobs > 1:
        execute_untimed(root, jobs, environment)
    if subprocess.run(command, cwd=root, env=environment, check=False).returncode:
        # Sphinx warns only about pages that it reads, so a second build would pass in silence.
        shutil.rmtree(build / ".doctrees", ignore_errors=True)
        raise TokenbookError("The book did not build. The warnings above name the pages.")
    return build / "html"


def site_server(site: Path, port: int) -> ThreadingHTTPServer:
    """A server for the built site that only this machine can reach. Port 0 takes a free one."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), handler)
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Choose another --port.") from None
