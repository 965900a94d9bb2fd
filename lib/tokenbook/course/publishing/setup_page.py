"""A Sphinx extension that makes the Set-up page say what this build of the site offers."""

import re
from pathlib import Path

from sphinx.application import Sphinx

from tokenbook.course.publishing.copies import FOLDER, wheel_name
from tokenbook.course.publishing.repository import Repository, find_repository

PAGE = "book/manual/setup"
_THIS_BUILD = re.compile(r"<!-- this build -->.*?<!-- end -->", re.DOTALL)


def setup(app: Sphinx) -> dict[str, bool]:
    root = Path(app.srcdir)
    offer = what_is_offered(wheel_name(root), find_repository(root))

    def rewrite(_: Sphinx, page: str, source: list[str]) -> None:
        if page == PAGE:
            source[0] = _THIS_BUILD.sub(lambda _: offer, source[0])
            app.env.note_reread()

    app.connect("source-read", rewrite)
    return {"parallel_read_safe": True}


def what_is_offered(wheel: str, repository: Repository | None) -> str:
    """Markdown on the buttons that this build has, and on where its notebooks install from."""
    package = f'<a href="../../{FOLDER}/{wheel}" download>this site\'s package</a>'
    source = f"`{repository.url}`, or failing that from {package}" if repository else package
    text = (
        "Each chapter and exercise set has a **Download** button under its title. Open the file in "
        f"any Jupyter and run its first cell, which installs Tokenbook from {source}. If the "
        "notebook cannot reach this site, put the package beside it."
    )
    if repository and repository.on_github:
        text += (
            "\n\n**Open in Colab** and **Open in Binder** run the same notebook on those services. "
            "Both forget your work, so download an exercise notebook before you leave. Binder has "
            "little memory, and may be too small for the chapters that load a pretrained model."
        )
    return text
