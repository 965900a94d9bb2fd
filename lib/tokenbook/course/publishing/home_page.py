"""The Sphinx extension for the home page: the model that runs in it, and a map that can be clicked.

book/intro.md is plain Markdown, so that it also reads well outside the site.
"""

import hashlib
import re
import shutil
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

from tokenbook.core.storage import read_json

MODEL_FOLDER = Path("book", "results", "model")
RECORD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
MARKER = "<!-- The site runs the model here. -->"
MAP = "book/map.svg"
_SERVED = (RECORD_FILE, WEIGHTS_FILE, "tokenizer.json")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("env-get-outdated", lambda app, *_: [app.config.root_doc])  # the model may be new
    app.connect("doctree-resolved", fill_page)
    app.connect("html-page-context", add_assets, priority=600)  # after MathJax is added
    return {"parallel_read_safe": True}


def fill_page(app: Sphinx, tree: nodes.document, page: str) -> None:
    """Put the demonstration at its marker, and the map's own markup in place of its image."""
    if page != app.config.root_doc:
        return
    root = Path(app.srcdir)
    for marker in [node for node in tree.findall(nodes.raw) if MARKER in node.astext()]:
        if not all((root / MODEL_FOLDER / name).is_file() for name in _SERVED):
            message = "%s is not whole. `tokenbook book --execute 6` stores it again."
            logging.getLogger(__name__).warning(message, MODEL_FOLDER, location=marker)
            continue
        marker.replace_self(nodes.raw("", demonstration(root, Path(app.outdir)), format="html"))
    for image in [node for node in tree.findall(nodes.image) if node["uri"] == MAP]:
        markup = clickable_map((root / MAP).read_text(encoding="utf-8"), image["alt"])
        image.replace_self(nodes.raw("", markup, format="html"))


def demonstration(root: Path, site: Path) -> str:
    """Copy the model into the site, and return the markup that its script brings to life."""
    folder = root / MODEL_FOLDER
    # In the address, so that no browser pairs one model's cached tokenizer with another's weights.
    version = hashlib.sha256((folder / WEIGHTS_FILE).read_bytes()).hexdigest()[:8]
    served = site / "_static" / "home" / "model"
    served.mkdir(parents=True, exist_ok=True)
    for name in _SERVED:
        shutil.copyfile(folder / name, served / name)
    record = read_json(folder / RECORD_FILE)
    template = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return template.substitute(
        version=version,
        millions=f"{record['parameters'] / 1e6:.1f}",
        megabytes=f"{record['bytes'] / 1e6:.1f}",
        vocabulary=f"{record['config']['vocab_size']:,}",
        window=record["config"]["window"],
        date=escape(record["date"]),
    )


def clickable_map(svg: str, description: str) -> str:
    """The map as a part of the page, since the links in an image do nothing."""
    svg = re.sub(r"<title>.*?</title>", "", svg, count=1)  # it would be a tooltip over all of it
    svg = svg.replace('role="img"', f'role="group" aria-label="{escape(description)}"')
    return svg.replace('.ipynb"', '.html"').replace("<svg ", '<svg class="tokenbook-map" ')


def add_assets(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """Only the home page loads the script and its styles."""
    if page == app.config.root_doc:
        app.add_css_file("home/home.css")
        if 'id="machine"' in context["body"]:
            app.add_js_file("home/main.js", type="module")
        if 'class="math' not in context["body"]:  # Sphinx sends 1 MB for the chapters' formulas
            scripts = context["script_files"]
            scripts[:] = [script for script in scripts if "mathjax/" not in str(script.filename)]
