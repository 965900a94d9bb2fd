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
    from tokenbook.course import grading
    from tokenbook.course.grading.results import check_csv_path

    if csv:
        check_csv_path(csv)
    found = grading.find_notebooks(paths) if paths else []
    pending = (grading.grade_notebook(path, timeout) for path in found)
    grades = []
    for result in pending if paths else grading.grade_progress(timeout):
        grades.append(result)
        (say if as_json else show)(result.describe())
    points, most = sum(g.points for g in grades), sum(g.max_points for g in grades)
    if csv:
        grading.write_csv(grades, csv)
    if as_json:
        show_json(
            {"points": points, "max_points": most, "notebooks": [g.to_json() for g in grades]}
        )
    else:
        show(f"Total: {points} of {most} points")
        unfinished = [result.path for result in grades if result.points < result.max_points]
        if unfinished and not paths:
            show(f"Next: {unfinished[0]}")
    if any(result.error for result in grades):
        raise Exit(1)
