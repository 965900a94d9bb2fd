"""A Sphinx extension that tidies the API reference."""

import re
from typing import Any

from sphinx.application import Sphinx


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.connect("autodoc-process-docstring", shorten_types)
    return {"parallel_read_safe": True}


def skip_tuple_fields(app: Sphinx, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """A named tuple's docstring explains its fields. Their own says "Alias for field number 0"."""
    return True if type(member).__name__ == "_tuplegetter" else None


def shorten_types(app: Sphinx, what: str, name: str, member: Any, _: Any, lines: list[str]) -> None:
    """Show a field's type without the module that defines it, which is no part of the interface."""
    for at, line in enumerate(lines):
        if line.startswith(":vartype "):
            lines[at] = re.sub(r"\b(?:tokenbook|collections)(?:\.\w+)*\.(?=\w)", "", line)
