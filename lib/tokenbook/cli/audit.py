"""`tokenbook audit`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich import progress
from rich.table import Column, Table
from typer import Exit, Option

from tokenbook.cli.output import Encoding, Field, Json, Paths, Raw, console, say, show, show_json
from tokenbook.core.errors import InputError, check_choice

if TYPE_CHECKING:
    from tokenbook.context import Price
    from tokenbook.workflows import Audit

FAILED = 3  # 1 is an error and 2 a wrong flag, so a script can tell a finding from a fault
LISTED = 20

Percent = Annotated[float | None, Option(help="Fail above this many per cent.")]
Count = Annotated[int | None, Option(help="Fail above this many.")]


def audit(
    paths: Paths,
    old: Annotated[str, Option(help="A Hub name, a folder, or a tokenizer's file.")],
    new: Annotated[str, Option(help="The same, for the tokenizer that replaces it.")],
    window: Annotated[int | None, Option(help="The new model's window, in tokens.")] = None,
    old_window: Annotated[int | None, Option(help="The old model's, if it differs.")] = None,
    max_output: Annotated[int, Option(help="Tokens of the window kept for the reply.")] = 0,
    prices: Annotated[Path | None, Option(help="A TOML price sheet. Examples by default.")] = None,
    old_price: Annotated[str | None, Option(help="The old model's table in the sheet.")] = None,
    new_price: Annotated[str | None, Option(help="The new model's table in the sheet.")] = None,
    html: Annotated[Path | None, Option(help="Also write a report with plots here.")] = None,
    max_token_increase: Percent = None,
    max_cost_increase: Percent = None,
    max_newly_overflowing: Count = None,
    max_unreadable: Annotated[
        int | None, Option(help="Fail above this many. Any other threshold makes it 0.")
    ] = None,
    encoding: Encoding = None,
    field: Field = None,
    raw: Raw = False,
    as_json: Json = False,
) -> None:
    """Show what a change of tokenizer does to the length and cost of your documents."""
    from tokenbook.workflows.audit import counting, report
    from tokenbook.workflows.audit.results import check_thresholds

    limits = max_token_increase, max_cost_increase, max_newly_overflowing, max_unreadable
    check_thresholds(*limits, has_window=window is not None)
    if html:
        report.check_report_path(html)
    old_table, old_rates = _choose_price(prices, old_price, "old", old)
    new_table, new_rates = _choose_price(prices, new_price, "new", new)
    with _progress_bar() as on_progress:
        result = counting.audit_documents(
            paths,
            old,
            new,
            window=window,
            old_window=old_window,
            max_output=max_output,
            old_price=old_rates,
            new_price=new_rates,
            encoding=encoding,
            field=field,
            raw=raw,
            on_progress=on_progress,
        )
    result.old.price_name, result.new.price_name = old_table, new_table
    failures = result.failures(
        max_token_increase=max_token_increase,
        max_cost_increase=max_cost_increase,
        max_newly_overflowing=max_newly_overflowing,
        max_unreadable=max_unreadable,
    )
    if as_json:
        show_json(result.to_json() | {"failures": failures})
    else:
        _show(result, report.summary(result))
        show(report.prices(result))
    if html:
        report.write_report(result, html, failures, any(limit is not None for limit in limits))
        say(f"The report is in {html}")
    for failure in failures:
        say(f"Failed: {failure}")
    if failures:
        raise Exit(FAILED)


def _choose_price(
    path: Path | None, table: str | None, side: str, tokenizer: str
) -> tuple[str, "Price"]:
    """The table named, or else one called after the side or its tokenizer, or the only one."""
    from tokenbook.context import load_prices

    sheet = load_prices(path)
    if table is None:
        usual = [side, tokenizer, *(sheet if len(sheet) == 1 else [])] if path else ["large"]
        table = next((name for name in usual if name in sheet), None)
    if table is None:
        raise InputError(f"Choose one of {', '.join(sheet)} in {path}, with --{side}-price.")
    check_choice(f"--{side}-price", table, sheet)
    return table, sheet[table]


def _show(result: "Audit", rows: list[tuple[str, str, str, str]]) -> None:
    show(f"From {result.old.name} to {result.new.name}. Documents: {len(result.old.lengths):,}")
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("old", "new", "change"))
    table = Table("", *numbers, box=None)
    for row in rows:
        table.add_row(*row)
    console().print(table)
    overflows = [
        f"{item.path}: {item.old_tokens:,} to {item.new_tokens:,} tokens. Cutting the tail drops "
        f'{item.dropped_tokens:,}, from "{" ".join(item.dropped_text.split())[:60]}"'
        for item in result.newly_overflowing
    ]
    if result.new.budget:
        _show_list("Newly overflowing", overflows)
    if result.unreadable:
        _show_list("Not counted", [f"{item.name}: {item.reason}" for item in result.unreadable])
    for note in [*result.readings, *result.notes]:
        show(note)


def _show_list(title: str, lines: list[str]) -> None:
    show(f"{title}: {len(lines):,}")
    for line in lines[:LISTED]:
        show("  " + line.replace("\n", r"\n"))
    if lines[LISTED:]:
        show(f"  and {len(lines) - LISTED:,} more, which --json lists")


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. Anywhere else, a line for each tenth of a long job."""
    screen, tenths = console(stderr=True), {0}
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    # Notebooks and CI set FORCE_COLOR, which makes Rich take a pipe for a terminal.
    on_terminal = screen.is_terminal and screen.file.isatty()
    bar = progress.Progress(*columns, console=screen, transient=True)
    task = bar.add_task("", total=None)

    def on_progress(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if not on_terminal and total > 10**7 and (tenth := 10 * done // total) not in tenths:
            tenths.add(tenth)
            say(f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

    with bar if on_terminal else nullcontext():
        yield on_progress
