"""`tokenbook gradebook`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenbook.cli.grade import Timeout
from tokenbook.cli.output import say, show

if TYPE_CHECKING:
    from tokenbook.course.grading import Grade


def gradebook(
    submissions: Annotated[Path, Argument(help="It holds a folder or a file for each learner.")],
    out: Annotated[Path, Option(help="A new or empty folder for the results.")] = Path("grades"),
    sets: Annotated[
        list[str] | None, Option("--set", help="A set that counts, such as 2. May repeat.")
    ] = None,
    timeout: Timeout = 60,
    jobs: Annotated[int, Option(help="How many notebooks to run at once.")] = 1,
) -> None:
    """Grade a class into a CSV, with feedback. This runs their code, and is no sandbox."""
    from tokenbook.course.grading import grade_class

    def progress(result: "Grade") -> None:
        if result.checks or result.error:
            say(result.describe().partition("\n")[0] if result.checks else f"{result.error}")

    book = grade_class(submissions, out, sets or (), timeout=timeout, jobs=jobs, on_grade=progress)
    noted = sum(bool(report.notes) for report in book.reports)
    show(f"{len(book.reports)} learners, out of {book.max_points} points: {out / 'gradebook.csv'}")
    show(f"Feedback is in {out / 'feedback'}. Rows with a note to read: {noted}.")
