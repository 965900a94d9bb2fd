"""`tokenbook init`."""

from collections import Counter
from typing import Annotated

from typer import Argument, Option

from tokenbook.cli.jupyterlab import START_PAGE
from tokenbook.cli.output import show


def init(
    folder: Annotated[str, Argument(help="Where to put the notebooks.")],
    nbgrader: Annotated[
        bool, Option("--nbgrader", help="For a teacher: write a course for nbgrader instead.")
    ] = False,
) -> None:
    """Write the chapters and exercises into a folder, or upgrade them there and keep your work."""
    from tokenbook.course.grading.nbgrader_course import init_nbgrader
    from tokenbook.course.workspace import init_workspace

    if nbgrader:
        outcomes = init_nbgrader(folder)
        for path in (path for path, outcome in outcomes.items() if outcome == "kept"):
            show(f"Kept {path}, which differs from ours. For a fresh copy, move it away first.")
        counts = Counter(outcome for path, outcome in outcomes.items() if path.suffix == ".ipynb")
        show(f"{counts['written']} notebooks written, {counts['same']} already up to date.")
        show(
            f"They hold the solutions. In {folder}, run: nbgrader generate_assignment 01_next_token"
        )
        return
    counts = Counter(init_workspace(folder, say=show).values())
    parts = [f"{counts['written']} notebooks written"]
    parts += [f"{counts[kind]} {kind}" for kind in ("upgraded", "skipped") if counts[kind]]
    show(f"{', '.join(parts)}, {counts['same'] + counts['kept']} already up to date.")
    if counts["upgraded"]:
        show("If one of them is open in an editor, reload it from the disk before you save.")
    show(f"Open them with: jupyter lab {folder}")
    show(f"Begin with {START_PAGE}.")
