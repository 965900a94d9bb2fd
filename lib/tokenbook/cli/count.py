"""`tokenbook count`."""

from dataclasses import asdict
from typing import Annotated

from rich.table import Column, Table
from typer import Option

from tokenbook.cli.output import Encoding, Field, Json, Paths, Raw, console, say, show_json
from tokenbook.core.terminal import printable

DEFAULT_TOKENIZER = "openai-community/gpt2"


def count(
    paths: Paths,
    tokenizer: Annotated[
        list[str] | None, Option(help="A folder, file or Hub name. May repeat. GPT-2's by default.")
    ] = None,
    encoding: Encoding = None,
    field: Field = None,
    raw: Raw = False,
    as_json: Json = False,
) -> None:
    """Count tokens, and bytes per token."""
    from tokenbook.workflows.count import FileCount, count_tokens

    names = list(dict.fromkeys(tokenizer or [DEFAULT_TOKENIZER]))
    notes: list[str] = []
    files = count_tokens(paths, names, encoding, field=field, raw=raw, on_note=notes.append)
    for note in notes:
        say(note)
    tokens = {name: sum(file.tokens[name] for file in files) for name in names}
    total = FileCount("total", sum(file.bytes for file in files), tokens)
    if as_json:
        rows = [{"path": file.path, "bytes": file.bytes, "tokens": file.tokens} for file in files]
        unreadable = [asdict(item) for file in files for item in file.unreadable]
        totals = {"bytes": total.bytes, "tokens": tokens}
        show_json({"files": rows, **totals, "unreadable": unreadable, "notes": notes})
        return
    labels = (Column(name, overflow="fold") for name in ("file", "tokenizer"))
    headers = "bytes", "tokens", "bytes/token"
    numbers = (Column(name, justify="right", no_wrap=True) for name in headers)
    table = Table(*labels, *numbers, box=None)
    for file in [*files, total] if len(files) > 1 else files:
        for name, n in file.tokens.items():
            density = f"{file.bytes / n:.2f}" if n else "-"
            table.add_row(
                printable(file.path), printable(name), f"{file.bytes:,}", f"{n:,}", density
            )
    console().print(table)
