"""Matplotlib figures in the book's style, shown as SVG with alt text."""

import base64
import io
import warnings
from html import escape
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from tokenbook.core import plots
from tokenbook.core.errors import InputError
from tokenbook.course.display.html import show_html, token_label


def subplots(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Like `pyplot.subplots`, in the book's style. `size` is in inches.

    Args:
        rows: How many plots the figure has from top to bottom.
        columns: How many it has from left to right.
        size: The whole figure's width and height. None is 6.4 by 3.2.
        **options: Passed on to Matplotlib's `Figure.subplots`, such as `sharey=True`.

    Returns:
        The figure, to give to `show_figure`, and its axes, which are an array if there are several.
    """
    matplotlib.style.use(plots.STYLE)
    figure = Figure(figsize=size)
    return figure, figure.subplots(rows, columns, **options)


def tick_label(token: bytes | str) -> str:
    """`token_label` for use in a figure, where a pair of dollar signs would start mathematics.

    Args:
        token: A token's text, or its bytes, which may be only part of a character.

    Returns:
        The token with its spaces and line ends made visible, and each dollar sign escaped.
    """
    return token_label(token).replace("$", r"\$")


def show_figure(figure: Figure, alt: str) -> None:
    """Show a figure. `alt` says what it shows, for a reader who cannot see it.

    Args:
        figure: A Matplotlib figure, as from `subplots`. It appears in the cell's output as SVG.
        alt: A sentence or two for a screen reader to read in its place. It may not be blank.
    """
    if not alt.strip():
        raise InputError("A figure needs alt text.")
    image = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, so it does not matter which glyphs Matplotlib's font has.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(image, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    style = "max-width:100%;height:auto;border-radius:6px"
    show_html(f'<img alt="{escape(alt)}" style="{style}" src="{source}">', alt)
