"""A Sphinx extension that lets a notebook's page run its cells under `tokenbook book --serve`."""

from typing import Any

from sphinx.application import Sphinx

from tokenbook.course.publishing.notebook_pages import NOTEBOOK_PAGE


def setup(app: Sphinx) -> dict[str, bool]:
    def add_script(_: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
        if NOTEBOOK_PAGE.fullmatch(page):
            app.add_js_file("kernel/start.js", type="module")
            app.add_css_file("kernel/kernel.css")

    app.connect("html-page-context", add_script)
    return {"parallel_read_safe": True}
