"""A Sphinx extension that tidies the API reference."""

from typing import Any

from sphinx.application import Sphinx


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-skip-member", skip_tuple_fields)
    return {"parallel_read_safe": True}


def skip_tuple_fields(app: Sphinx, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """A named tuple's docstring explains its fields. Their own says "Alias for field number 0"."""
    return True if type(member).__name__ == "_tuplegetter" else None
