"""The Sphinx extension for the site as a whole: links between chapters, and the files it serves."""

import shutil
from html import escape
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

from tokenbook.course.content import CHAPTER_MENTION
from tokenbook.course.publishing.copies import write_copies
from tokenbook.course.publishing.notebook_pages import NOTEBOOK_PAGE
from tokenbook.course.publishing.repository import find_repository
from tokenbook.course.publishing.runtime import fetch_runtime


def setup(app: Sphinx) -> dict[str, bool]:
    root, site = Path(app.srcdir), Path(app.outdir)
    repository = find_repository(root)
    app.add_config_value("tokenbook_address", repository.url if repository else "", "html")

    def add_source(_: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
        if repository and repository.url.startswith("http"):
            button = {"type": "link", "url": escape(repository.url), "icon": "fas fa-code"}
            button |= {"tooltip": "Source repository", "label": "source-repository-button"}
            context["header_buttons"].insert(0, button)

    def add_files(_: Sphinx, failure: Exception | None) -> None:
        if not failure:
            write_copies(root, site, repository)
            shutil.copytree(fetch_runtime(root), site / "_static" / "vendor", dirs_exist_ok=True)
            drop_icon_script(site)

    app.connect("doctree-resolved", link_chapters)
    app.connect("html-page-context", add_source, priority=600)  # after the theme's own buttons
    app.connect("build-finished", add_files)
    return {"parallel_read_safe": True}


def drop_icon_script(site: Path) -> None:
    """The theme sends its icons twice: as a font, and as 1.5 MB of script that no setting omits."""
    script = site / "_static" / "scripts" / "fontawesome.js"
    if script.is_file():
        script.write_bytes(b"// The icons come from the theme's font.\n")


def link_chapters(app: Sphinx, tree: nodes.document, page: str) -> None:
    """Make "chapter 8" a link wherever prose says it. The notebooks stay free of the clutter."""
    chapters = {
        int(name.removeprefix("chapters/")[:2]): name
        for name in app.env.found_docs
        if name.startswith("chapters/") and NOTEBOOK_PAGE.fullmatch(name)
    }
    for paragraph in list(tree.findall(nodes.paragraph)):
        linked = {page}
        for text in [child for child in paragraph.children if isinstance(child, nodes.Text)]:
            pieces: list[nodes.Node] = []
            done = 0
            for mention in CHAPTER_MENTION.finditer(text):
                if (target := chapters.get(int(mention[1]), page)) not in linked:
                    linked.add(target)
                    uri = app.builder.get_relative_uri(page, target)
                    link = nodes.reference("", mention[0], internal=True, refuri=uri)
                    pieces += [nodes.Text(text[done : mention.start()]), link]
                    done = mention.end()
            if pieces:
                place = next(i for i, child in enumerate(paragraph.children) if child is text)
                paragraph[place : place + 1] = [*pieces, nodes.Text(text[done:])]
