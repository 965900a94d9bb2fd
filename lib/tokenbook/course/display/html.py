"""Tables, tokens and source code as notebook output. Whatever is passed in stays text."""

import inspect
import numbers
import re
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from IPython.display import display

from tokenbook.core.terminal import printable

_TINTS = ("#0072B233", "#E69F0044", "#009E7333", "#CC79A744")  # see-through, so they suit any theme
_REFERENCE = re.compile(
    r'(?P<prose>[^\n]*)\n\n(?P<indent> +)(Args|Attributes|Returns|Yields|Raises):\n.*?"""',
    re.DOTALL,
)


def show_html(markup: str, plain: str) -> None:
    """Show `markup`, or `plain` where HTML cannot be shown."""
    # MathJax would take text between dollar signs for mathematics.
    wrapped = f'<div class="tokenbook tex2jax_ignore mathjax_ignore">{markup}</div>'
    display({"text/html": wrapped, "text/plain": plain}, raw=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 2) -> None:
    """A table. Numbers are set to the right, and floats get `digits` decimals.

    Args:
        header: The title of each column.
        rows: A value for each column in each row. One that is not a number is shown as its `str`.
        digits: How many decimals to give each float.
    """
    body = [list(row) for row in rows]
    numeric = [any(_looks_numeric(row[i]) for row in body) for i in range(len(header))]
    lines = [list(header), *([_format(value, digits) for value in row] for row in body)]

    def row_html(line: Sequence[str], tag: str) -> str:
        cells = (
            f'<{tag} dir="auto" style="text-align:{"right" if right else "left"};'
            f'white-space:pre-wrap">{escape(printable(text))}</{tag}>'
            for text, right in zip(line, numeric, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head, rest = row_html(lines[0], "th"), "".join(row_html(line, "td") for line in lines[1:])
    table = f"<table><thead>{head}</thead><tbody>{rest}</tbody></table>"
    plain = printable("\n".join(" | ".join(line) for line in lines))
    show_html(f'<div style="overflow-x:auto" tabindex="0">{table}</div>', plain)


def _looks_numeric(value: Any) -> bool:
    formatted = isinstance(value, str) and re.fullmatch(r"[-+]?\d[\d,.e+-]*[%×x]?", value)
    return bool(formatted) or (isinstance(value, numbers.Real) and not isinstance(value, bool))


def _format(value: Any, digits: int) -> str:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, float):
        return f"{value:,.{digits}f}"
    return f"{value:,}" if type(value) is int else str(value)


def token_label(token: bytes | str) -> str:
    """A token made visible: · for a space, ↵ for a line end, and \\xe4 for part of a character.

    Args:
        token: A token's text, or its bytes, which may be only part of a character.

    Returns:
        One line of printable text.
    """
    text = token.decode(errors="backslashreplace") if isinstance(token, bytes) else token
    return printable(text).replace(" ", "·").replace("\n", "↵").replace("\t", "⇥")


def show_tokens(tokens: Iterable[bytes | str], caption: str = "") -> None:
    """Tokens side by side, each on its own tint.

    Args:
        tokens: The text or the bytes of each token, and not its id.
        caption: A line to show above them, if any.
    """
    labels = [token_label(token) for token in tokens]
    chips = "".join(
        f'<span style="background:{_TINTS[i % len(_TINTS)]};display:inline-block;margin:1px;'
        f'padding:0 3px;border-radius:3px">{escape(label)}</span>'
        for i, label in enumerate(labels)
    )
    title = f'<div style="font-size:.85em">{escape(caption)}</div>' if caption else ""
    body = f'<div style="font-family:monospace;margin-bottom:.5em">{chips}</div>'
    show_html(title + body, "|".join(labels))


def show_source(*things: Any) -> None:
    """The source of library functions or classes, as it is now, so that it cannot go stale.

    The list of arguments that ends a docstring is left to the API reference.

    Args:
        *things: Functions, methods, properties or classes. Each is headed by the name of its file.
    """
    parts = []
    for thing in map(inspect.unwrap, (getattr(thing, "fget", thing) for thing in things)):
        source = _REFERENCE.sub(_close_docstring, textwrap.dedent(inspect.getsource(thing)))
        parts.append(f"# {thing.__module__.replace('.', '/')}.py\n{source}")
    code = "\n\n".join(parts)
    display({"text/markdown": f"````python\n{code}````", "text/plain": code}, raw=True)


def _close_docstring(found: re.Match[str]) -> str:
    is_one_line = '"""' in found["prose"]
    return found["prose"] + ('"""' if is_one_line else f'\n{found["indent"]}"""')
