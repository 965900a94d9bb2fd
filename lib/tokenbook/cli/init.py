"""`tokenbook init`."""

from collections import Counter
from typing import Annotated

from typer import Argument, Option

from tokenbook.cli.output import show


def init(
    folder: Annotated[str, Argument(help="Where to put the notebooks.")],
    nbgrader: Annotated[
        bool, Option("--nbgrader", help="For a teacher: write a course for nbgrader instead.")
    ] = False,
) -> None:
    """Write the chapters and exercises into a folder. Your work there is never overwritten."""
    from tokenbook.course.grading.nbgrader_course import init_nbgrader
    from tokenbook.course.workspace import init_workspace

    outcomes = (init_nbgrader if nbgrader else init_workspace)(folder)
    for path in (path for path, outcome in outcomes.items() if outcome == "kept"):
        show(f"Kept {path}, which differs from ours. For a fresh copy, move it away first.")
    counts = Counter(outcome for path, outcome in outcomes.items() if path.suffix == ".ipynb")
    show(f"{counts['written']} notebooks written, {counts['same']} already up to date.")
    if nbgrader:
        show(
            f"They hold the solutions. In {folder}, run: nbgrader generate_assignment 01_next_token"
        )
    else:
        show(f"Open them with: jupyter lab {folder}")
