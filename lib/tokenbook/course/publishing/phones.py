"""A Sphinx extension for small screens: what scrolls, figures that enlarge, drawers that close."""

from sphinx.application import Sphinx


def setup(app: Sphinx) -> dict[str, bool]:
    for script in "drawers.js", "enlarge.js", "scrollers.js":
        app.add_js_file(script, type="module")
    app.add_css_file("phones.css")
    return {"parallel_read_safe": True}
