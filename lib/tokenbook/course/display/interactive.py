"""Interactive figures: each a sealed page with its own script and data, so it needs no server."""

import json
from html import escape
from pathlib import Path
from typing import Any

from tokenbook.core.errors import check_choice
from tokenbook.course.display.html import show_html

_FIGURES = Path(__file__).with_name("figures")
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
# Jupyter strips the frame from an untrusted notebook, as GitHub does, and keeps the text inside it.
_UNTRUSTED = (
    "This interactive figure is not drawn, because the notebook is not trusted or this viewer runs "
    "no scripts. In Jupyter, run its cell again, or choose Trust Notebook in the command palette."
)
_NO_SCRIPTS = "This interactive figure is not drawn, because JavaScript is turned off."


def figure_frame(name: str, data: Any, title: str, height: int) -> str:
    """An iframe that runs figures/`name`.js, styled by figures/`name`.css, on `data`."""
    check_choice("figure", name, sorted({path.stem for path in _FIGURES.glob("*.js")} - {"base"}))

    def read(suffix: str) -> str:
        paths = (_FIGURES / f"{stem}.{suffix}" for stem in ("base", name))
        return "\n".join(path.read_text(encoding="utf-8") for path in paths if path.exists())

    # With no "<" in it, no string in the data can close the script element.
    payload = json.dumps(data, allow_nan=False, separators=(",", ":"), default=lambda a: a.tolist())
    payload = payload.replace("<", r"\u003c")
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<style>{read("css")}</style><main id="figure"><noscript>{_NO_SCRIPTS}</noscript></main>'
        f'<script type="application/json" id="data">{payload}</script>'
        f"<script>{read('js')}</script></html>"
    )
    style = f"width:100%;height:{int(height)}px;border:1px solid #8886;border-radius:6px"
    return (
        f'<iframe class="tokenbook-figure" data-figure="{name}" sandbox="allow-scripts" '
        f'title="{escape(title)}" style="{style}" srcdoc="{escape(page)}">{_UNTRUSTED}</iframe>'
    )


def show_interactive(name: str, data: Any, title: str, height: int = 420) -> None:
    """Show an interactive figure. The site fits its height; elsewhere `height` applies.

    Args:
        name: One of the course's figures, such as "attention" or "kv_cache".
        data: What that figure draws, made of dicts, lists, text, finite numbers and arrays.
        title: What it shows, for a screen reader and for a viewer that cannot draw it.
        height: Its height in pixels.
    """
    show_html(
        figure_frame(name, data, title, height),
        f"Interactive figure: {title}. This viewer shows only text.",
    )
