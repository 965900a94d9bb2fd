"""An audit's report: the rows of its summary, and a self-contained HTML file."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np

from tokenbook.core import plots
from tokenbook.core.errors import InputError
from tokenbook.core.storage import StrPath, write_bytes
from tokenbook.core.terminal import printable
from tokenbook.workflows.audit.results import Audit, Side, percent_change

MAX_ROWS, MAX_POINTS = 500, 20_000
_TEMPLATE = Path(__file__).with_name("report.html")
_SIGNATURE = b'<meta name="generator" content="tokenbook audit">'
_LENGTHS = {
    "median": "median",
    "p90": "90th percentile",
    "p99": "99th percentile",
    "max": "longest",
}


def summary(audit: Audit) -> list[tuple[str, str, str, str]]:
    """Rows of a measure, its old and new values, and the change."""
    old, new = audit.old, audit.new

    def row(label: str, before: float, after: float, form: str = ",") -> tuple[str, str, str, str]:
        return label, format(before, form), format(after, form), _change(before, after)

    digits = max(2, 2 - int(np.floor(np.log10(max(old.cost, new.cost) or 1))))
    example = ", example" if old.price.example or new.price.example else ""
    currency = printable(new.price.currency) + example
    rows = [row("tokens", old.tokens, new.tokens)]
    if old.reply_tokens:
        rows.append(row("of which replies", old.reply_tokens, new.reply_tokens))
    rows.append(row(f"cost ({currency})", old.cost, new.cost, f",.{digits}f"))
    if _rates(old) != _rates(new):
        between = new.cost_at(old.price)
        rows.append(row("  the tokenizer alone", old.cost, between, f",.{digits}f"))
        rows.append(row("  then the price", between, new.cost, f",.{digits}f"))
    before, after = old.distribution, new.distribution
    rows += [row(f"length, {label}", before[key], after[key]) for key, label in _LENGTHS.items()]
    if old.budget and new.budget:
        rows.append(row("room for input", old.budget.input, new.budget.input))
        was, now = old.overflowing, new.overflowing
        rows.append(("documents that overflow", f"{was:,}", f"{now:,}", f"{now - was:+,}"))
    return rows


def _change(before: float, after: float) -> str:
    return f"{percent_change(before, after):+.1f}%" if before else ""


def _rates(side: Side) -> tuple[float, float]:
    return side.price.input, side.price.output


def prices(audit: Audit) -> str:
    """A sentence that names each side's price."""

    def price(side: Side) -> str:
        name = f' ("{side.price_name}")' if side.price_name else ""
        dated = f", dated {side.price.date}" if side.price.date else ""
        return f"{side.price.input:g} in and {side.price.output:g} out{name}{dated}"

    old, new = price(audit.old), price(audit.new)
    both = f"{old}, on both sides" if old == new else f"old, {old}; new, {new}"
    return f"Prices in {audit.new.price.currency} for a million tokens: {both}."


def verdict(audit: Audit) -> str:
    """What the change does, in a sentence or two for each finding."""
    old, new = audit.old, audit.new

    def moves(before: float, after: float) -> str:
        change = percent_change(before, after)
        amount = f"by {abs(change):,.1f}%" if before else "from nothing"
        return f"{'rises' if change > 0 else 'falls'} {amount}" if change else "does not change"

    words = f"The number of tokens {moves(old.tokens, new.tokens)}."
    words += f" The cost {moves(old.cost, new.cost)}"
    if _rates(old) != _rates(new):
        words += f". At the old price it {moves(old.cost, new.cost_at(old.price))}"
    words += "."
    if new.budget:
        words += f" Documents that no longer fit: {len(audit.newly_overflowing):,}."
    if audit.unreadable:
        words += f" Files and records left out of these figures: {len(audit.unreadable):,}."
    return words


def check_report_path(path: StrPath) -> None:
    """Refuse to write over anything but an earlier report."""
    if Path(path).is_file():
        with Path(path).open("rb") as file:
            if _SIGNATURE in file.read(500):
                return
    if Path(path).exists():
        raise InputError(f"{path} exists, and is not an audit's report. Choose another name.")


def write_report(audit: Audit, path: StrPath, failures: list[str], gated: bool = False) -> None:
    """Write the report, which quotes the documents. `gated` says that a threshold was set."""
    check_report_path(path)
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: printable(str(value)),
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = "{:,}".format
    environment.globals["change"] = _change
    page = environment.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        audit=audit,
        rows=summary(audit),
        failures=failures,
        gated=gated,
        verdict=verdict(audit),
        prices=prices(audit),
        files=sorted(audit.files, key=lambda f: (-f.unreadable, f.old_tokens - f.new_tokens)),
        pictures=_plots(audit),
        most=MAX_ROWS,
    )
    write_bytes(Path(path), page.encode())


def _plots(audit: Audit) -> list[str]:
    """Two plots, as PNG in base 64. They hold no user's text, so they need no font for it."""
    import matplotlib.style
    from matplotlib.figure import Figure

    old, new = (np.maximum(side.lengths, 1) for side in (audit.old, audit.new))
    rooms = [side.budget.input for side in (audit.old, audit.new) if side.budget]
    ends = min(old.min(), new.min()) / 1.2, max(old.max(), new.max()) * 1.2
    with matplotlib.style.context(plots.STYLE):
        figures = [Figure(figsize=(4.6, 3.4)) for _ in range(2)]
        lengths, ratios = (figure.subplots() for figure in figures)
        bins = np.geomspace(*ends, 40).tolist()
        for values, label, colour in (old, "old", plots.BLUE), (new, "new", plots.ORANGE):
            lengths.hist(values, bins, histtype="step", linewidth=2, color=colour, label=label)
        lengths.set(xscale="log", xlabel="tokens in a document", ylabel="documents")
        shown = slice(None, None, -(-len(old) // MAX_POINTS))
        x, y = old[shown], (new / old)[shown]
        newly = (x <= rooms[0]) & (new[shown] > rooms[1]) if rooms else np.zeros(len(x), bool)
        for at, colour, label in (~newly, plots.GREY, ""), (newly, plots.RED, "newly overflows"):
            if at.any():
                ratios.scatter(x[at], y[at], s=12, alpha=0.6, lw=0, color=colour, label=label)
        ratios.axhline(1, color="black", linewidth=1, label="no change")
        ratios.set(xscale="log", xlim=ends, xlabel="old tokens", ylabel="new tokens over old")
        if rooms:
            lengths.axvline(rooms[1], color=plots.RED, linestyle="--", label="new room for input")
        pictures = []
        for figure in figures:
            figure.legend(loc="outside upper center", ncols=3)
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
            pictures.append(base64.b64encode(buffer.getvalue()).decode())
    return pictures
