"""Printing. Results go to stdout and progress to stderr, and neither treats text as markup."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer
from rich.console import Console

from tokenbook.core.terminal import printable

Paths = Annotated[list[str], typer.Argument(help="Text, JSONL, JSON and CSV files, and folders.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Encoding = Annotated[
    str | None, typer.Option(help="The files' encoding, such as gb18030. Detected by default.")
]
Field = Annotated[
    str | None,
    typer.Option(help="The field or column of each record to read. Commas join several."),
]
Raw = Annotated[bool, typer.Option("--raw", help="Take each file as it is, not as records.")]


def console(*, stderr: bool = False) -> Console:
    """A Rich console that prints strings as they are."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    """Print a line of progress."""
    print(printable(message), file=sys.stderr, flush=True)


def show(line: str) -> None:
    """Print a line of results."""
    print(printable(line), flush=True)


def show_stream(prompt: str, pieces: Iterable[str]) -> None:
    """Print a prompt, and then its continuation as it arrives."""
    print(printable(prompt), end="", flush=True)
    for piece in pieces:
        print(printable(piece), end="", flush=True)
    print(flush=True)


def show_json(record: Mapping[str, Any]) -> None:
    """Print one object. It is pure ASCII, so it survives any console."""
    print(json.dumps(record))
