"""One learner's notebooks: find them, and count each exercise set once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tokenbook.core.errors import InputError, TokenbookError
from tokenbook.core.storage import StrPath, user_path
from tokenbook.course import content
from tokenbook.course.checks.framework.attempt import NOT_ATTEMPTED
from tokenbook.course.grading.grader import (
    DEFAULT_TIMEOUT,
    exercise_set,
    grade_notebook,
    is_submitted,
    no_points,
)
from tokenbook.course.grading.grades import Grade
from tokenbook.data.files import find_files


def find_notebooks(paths: Sequence[StrPath]) -> list[Path]:
    """The files named, and the notebooks in the folders named, less solutions and chapters."""
    found = []
    for top in paths:
        for path, named in find_files([top]).items():
            if named or is_submitted(path.relative_to(user_path(top))):
                found.append(path)
    if not found:
        raise InputError(f"There is no exercise notebook in {', '.join(map(str, paths))}.")
    return list({path.resolve(): path for path in found}.values())


def grade_notebooks(paths: Sequence[Path], timeout: float = DEFAULT_TIMEOUT) -> Iterator[Grade]:
    """A grade for each notebook. Of several copies of one set, only the best is `counted`."""
    for copies in _by_set(paths).values():
        yield from _grade_copies(copies, timeout)


def grade_progress(timeout: float = DEFAULT_TIMEOUT) -> Iterator[Grade]:
    """Every set of the course, from the exercises in or near the current folder."""
    folders = _nearby_folders()
    paths = [path for folder in folders for path in _notebooks_in(folder)]
    groups = _by_set(list({path.resolve(): path for path in paths}.values()))
    for name in content.solutions():
        if copies := groups.pop(name, None):
            yield from (g for g in _grade_copies(copies, timeout) if g.counted or g.attempted)
        else:
            yield Grade(str(folders[0] / f"{name}.ipynb"), name, no_points(name, NOT_ATTEMPTED))
    for copies in groups.values():
        yield from _grade_copies(copies, timeout)


def _nearby_folders() -> list[Path]:
    below = [*filter(_holds_exercises, sorted(Path().glob("[!._]*/exercises")))]
    here = [*filter(_holds_exercises, [Path("exercises"), Path()])]
    if len(below) > 1 and not here:  # they may be other people's
        names = ", ".join(str(folder.parent) for folder in below[:5])
        raise InputError(f"There are several workspaces here: {names}. Give the path of yours.")
    # A workspace comes before ./exercises, which in a clone holds the blank originals.
    if folders := below + here or [*filter(_holds_exercises, [Path("..", "exercises")])]:
        return folders
    raise InputError("There are no exercises here. Give a path, or run: tokenbook init work")


def _notebooks_in(folder: Path) -> list[Path]:
    if folder.resolve().name == "exercises":
        return find_notebooks([folder])
    return sorted(folder.glob("[!.]*.ipynb"))


def _holds_exercises(folder: Path) -> bool:
    """Whether a notebook there is named after a set, and is not the chapter of that name."""
    stems = " ".join(path.stem for path in folder.glob("[!.]*.ipynb"))
    return folder.resolve().name != "chapters" and any(n in stems for n in content.solutions())


def _by_set(paths: Sequence[Path]) -> dict[str | Path, list[Path]]:
    """Copies together, the one with the set's own name first. Any other file stands alone."""
    groups: dict[str | Path, list[Path]] = {}
    for path in paths:
        name = path.stem if path.stem in content.solutions() else None
        with suppress(TokenbookError):  # grading it will say what is wrong
            name = exercise_set(path)
        groups.setdefault(name or path, []).append(path)
    return {key: sorted(group, key=lambda path: path.stem != key) for key, group in groups.items()}


def _grade_copies(copies: Sequence[Path], timeout: float) -> Iterator[Grade]:
    grades = [grade_notebook(path, timeout) for path in copies]
    best = max(grades, key=lambda grade: (grade.points, grade.attempted and not grade.error))
    note = f"This copy is left out of the total. {best.path} counts."
    for grade in grades:
        yield grade if grade is best else replace(grade, counted=False, notes=[*grade.notes, note])
