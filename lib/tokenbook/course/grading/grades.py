"""What grading found, and its form as a spreadsheet."""

import csv
import io
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tokenbook.core.errors import InputError
from tokenbook.core.storage import write_bytes
from tokenbook.core.terminal import printable
from tokenbook.course.checks.framework.attempt import NOT_ATTEMPTED

_HEADER = ("notebook", "chapter", "exercise", "points", "max_points", "feedback")


@dataclass(frozen=True)
class CheckResult:
    """One check cell: all of its points, or none and a reason."""

    exercise: str
    part: str
    points: int
    max_points: int
    message: str = ""


@dataclass(frozen=True)
class Grade:
    """One notebook. If it could not be graded at all, `error` says why.

    With no `chapter` and no `error`, it is no exercise set. It is not `counted` towards a total
    if another copy of its set is.
    """

    path: str
    chapter: str | None
    checks: list[CheckResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    counted: bool = True

    @property
    def points(self) -> int:
        """The points earned."""
        return sum(check.points for check in self.checks)

    @property
    def max_points(self) -> int:
        """The points on offer."""
        return sum(check.max_points for check in self.checks)

    @property
    def attempted(self) -> bool:
        """Whether anything shows that the learner has started."""
        noted = bool(self.notes) and self.counted
        return noted or any(check.message != NOT_ATTEMPTED for check in self.checks)

    def describe(self) -> str:
        """The points and the reasons, for the learner to read."""
        heading = f"{self.path}: {self.points} of {self.max_points} points"
        if self.error:
            return f"{heading}\n  Not graded: {self.error}"
        if self.chapter is None:
            return f"{self.path}: passed over. {' '.join(self.notes)}"
        if not self.attempted:
            return f"{heading}, not started"
        lines = [heading]
        for exercise in self.exercises():
            name, points, most, message = exercise.values()
            lines.append(f"  {points:2}/{most:<2} {name}")
            lines += [textwrap.indent(message, " " * 10)] if message else []
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])

    def exercises(self) -> list[dict[str, Any]]:
        """For each exercise: name, points, max_points, and the message of its first failure."""
        grouped: dict[str, list[CheckResult]] = {}
        for check in self.checks:
            grouped.setdefault(check.exercise, []).append(check)
        return [
            {
                "name": name,
                "points": sum(check.points for check in checks),
                "max_points": sum(check.max_points for check in checks),
                "message": next((check.message for check in checks if check.message), ""),
            }
            for name, checks in grouped.items()
        ]

    def to_json(self) -> dict[str, Any]:
        """The fields, with the totals and `exercises`."""
        totals = {"points": self.points, "max_points": self.max_points}
        return asdict(self) | totals | {"exercises": self.exercises()}


def check_csv_path(path: Path) -> None:
    """An earlier table of grades may be replaced, and nothing else may."""
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if file.readline(200).strip() not in ("", ",".join(_HEADER)):
                raise InputError(
                    f"{path} exists and is not a table of grades. Choose another name."
                )


def write_csv(grades: Iterable[Grade], path: Path) -> None:
    """One row for each exercise, and one for a notebook that has none."""
    check_csv_path(path)
    table: list[Sequence[object]] = [_HEADER]
    for grade in grades:
        rows = [list(exercise.values()) for exercise in grade.exercises()]
        for row in rows or [["", 0, 0, grade.error or " ".join(grade.notes)]]:
            table.append([grade.path, grade.chapter or "", *row])
    write_table(table, path)


def write_table(rows: Iterable[Sequence[object]], path: Path) -> None:
    """A CSV file that Excel reads as UTF-8, and in which text stays text."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    write_bytes(path, text.getvalue().encode("utf-8-sig"))


def _inert(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
