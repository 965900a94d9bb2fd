"""`tokenbook grade`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tokenbook.cli.output import Json, say, show, show_json

Timeout = Annotated[float, Option(help="The seconds that one cell may take.")]


def grade(
    paths: Annotated[
        list[str] | None, Argument(help="Notebooks or folders. None shows your progress.")
    ] = None,
    csv: Annotated[Path | None, Option(help="Also write a row for each exercise here.")] = None,
    timeout: Timeout = 60,
    as_json: Json = False,
) -> None:
    """Grade exercise notebooks. This runs their code, and is no sandbox."""
    from tokenbook.course.grading.grades import check_csv_path, write_csv
    from tokenbook.course.grading.progress import find_notebooks, grade_notebooks, grade_progress

    if csv:
        check_csv_path(csv)
    pending = grade_notebooks(find_notebooks(paths), timeout) if paths else grade_progress(timeout)
    report = say if as_json else show  # stdout is kept for the JSON
    grades = []
    for result in pending:
        grades.append(result)
        report(result.describe())
    counted = [result for result in grades if result.counted]
    points, most = sum(g.points for g in counted), sum(g.max_points for g in counted)
    if csv:
        write_csv(grades, csv)
    if as_json:
        show_json(
            {"points": points, "max_points": most, "notebooks": [g.to_json() for g in grades]}
        )
    else:
        show(f"Total: {points} of {most} points")
        unfinished = [result.path for result in counted if result.points < result.max_points]
        if unfinished and not paths:
            show(f"Next: {unfinished[0]}")
    if not most or any(result.error for result in grades):
        raise Exit(1)
