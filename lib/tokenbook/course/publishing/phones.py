"""A Sphinx extension for small screens: what scrolls, figures that enlarge, drawers that close."""

from docutils import nodes
from sphinx.application import Sphinx

_SENTENCE_CHARACTERS = 50
_AFTER_OTHER_STYLES = 900


def setup(app: Sphinx) -> dict[str, bool]:
    for script in "drawers.js", "enlarge.js", "scrollers.js":
        app.add_js_file(script, type="module")
    app.add_css_file("phones.css", priority=_AFTER_OTHER_STYLES)
    app.connect("doctree-read", mark_sentences)
    return {"parallel_read_safe": True}


def mark_sentences(_: Sphinx, tree: nodes.document) -> None:
    """Name the cells of a table that hold sentences, which a phone would set a word to a line."""
    for cell in tree.findall(nodes.entry):
        if len(cell.astext()) > _SENTENCE_CHARACTERS:
            cell["classes"].append("sentences")
