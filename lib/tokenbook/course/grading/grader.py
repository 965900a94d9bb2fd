"""From a learner's notebook to points and reasons. The notebook itself is never changed."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tokenbook.core.errors import InputError, TokenbookError, check_number
from tokenbook.core.storage import StrPath
from tokenbook.course import content
from tokenbook.course.checking.attempt import NOT_ATTEMPTED
from tokenbook.course.content import Notebook
from tokenbook.course.grading.restore import Step, steps_to_run
from tokenbook.course.grading.results import CheckResult, Grade
from tokenbook.course.grading.runner import Verdict, run_steps
from tokenbook.course.handouts import is_untouched
from tokenbook.data.files import find_files

DEFAULT_TIMEOUT = 60.0


def find_notebooks(paths: Sequence[StrPath]) -> list[Path]:
    """The files named, and the notebooks in the folders named, less solutions and chapters."""
    found = []
    for top in paths:
        for path, named in find_files([top]).items():
            if named or is_submitted(path.relative_to(Path(top).expanduser())):
                found.append(path)
    if not found:
        raise InputError(f"There is no exercise notebook in {', '.join(map(str, paths))}.")
    return list({path.resolve(): path for path in found}.values())


def is_submitted(relative: Path) -> bool:
    """Whether a file at this place in a folder is a notebook, and not one of ours."""
    ours = {"solutions", "chapters", "_build"}.intersection(relative.parts[:-1])
    return relative.suffix.lower() == ".ipynb" and not ours


def grade_notebook(
    path: StrPath,
    timeout: float = DEFAULT_TIMEOUT,
    *,
    only: Collection[str] = (),
    run: Callable[[Sequence[Step], Path, float], dict[Step, Verdict]] = run_steps,
) -> Grade:
    """Run a copy of the notebook, giving each cell `timeout` seconds. This is no sandbox.

    An untouched handout is not run. Nor is a set outside `only`, which then has no checks.
    """
    check_number("timeout", timeout, 1, 86_400)
    path, name = Path(path), Path(path).stem
    try:
        work = content.read_notebook(path)
        if (found := _exercise_set(work)) is None:
            return Grade(str(path), None, notes=["This is not one of the course's exercise sets."])
        name = found
        if only and name not in only:
            return Grade(str(path), name)
        if is_untouched(path):
            return Grade(str(path), name, _no_points(name, NOT_ATTEMPTED))
        steps, notes = steps_to_run(work, content.read_notebook(content.solutions()[name]))
        verdicts = run(steps, path.resolve().parent, timeout)
    except TokenbookError as error:
        if name not in content.solutions():
            return Grade(str(path), None, error=str(error))
        return Grade(str(path), name, _no_points(name, "Not graded."), error=str(error))
    reasons = {step: _reason(step, verdicts[step], timeout) for step in steps}
    broken = {step: why for step, why in reasons.items() if why and step.points is None}
    checks = []
    for step, reason in reasons.items():
        if step.points is not None:
            answer = str(step.grade_id).rpartition("-")[0]
            if reason.startswith("There is no function"):  # say why there is none
                reason = next((why for s, why in broken.items() if s.grade_id == answer), reason)
            checks.append(_result(str(step.grade_id), step.points, reason))
    told = {check.message for check in checks}
    notes += [
        why for why in broken.values() if why not in told and "NotImplementedError" not in why
    ]
    return Grade(str(path), name, checks, notes)


def grade_progress(timeout: float = DEFAULT_TIMEOUT) -> Iterator[Grade]:
    """Every set of the course, from ./exercises or from here. Untouched ones are not run."""
    names = content.solutions()
    places = (Path("exercises"), Path(), Path("..", "exercises"))
    found = (p for p in places if any(_is_exercise(p / f"{name}.ipynb") for name in names))
    if (folder := next(found, None)) is None:
        raise InputError("There are no exercises here. Give a path, or run: tokenbook init work")
    for name in names:
        path = folder / f"{name}.ipynb"
        if path.exists():
            yield grade_notebook(path, timeout)
        else:
            yield Grade(str(path), name, _no_points(name, NOT_ATTEMPTED))


def max_points(name: str) -> int:
    """The points on offer in an exercise set."""
    return sum(check.max_points for check in _no_points(name, ""))


def _is_exercise(path: Path) -> bool:
    """Whether `path` exists and is not the chapter of the same name."""
    return path.exists() and path.resolve().parent.name != "chapters"


def _exercise_set(work: Notebook) -> str | None:
    """Known by its stamp, or else by its cells, since some editors drop metadata."""
    names = content.solutions()
    stamped = work["metadata"].get("tokenbook", {}).get("exercise_set")
    numbers = {str(content.grade_id(cell)).partition("-")[0] for cell in work["cells"]}
    code = "\n".join(cell["source"] for cell in work["cells"])
    for name in sorted(names, key=lambda name: name != stamped):
        if name == stamped or name[:2] in numbers or f'check("{name[:2]}.' in code:
            return name
    return None


def _reason(step: Step, verdict: Verdict, timeout: float) -> str:
    """Why a step did not pass, or nothing if it did."""
    match verdict.kind:
        case "passed":
            return ""
        case "hung":
            return f"{step.label} ran for over {timeout:g} s and was stopped. Is a loop endless?"
        case "died":
            return f"{step.label} killed the kernel. Did it exit, crash or use up the memory?"
    if verdict.message.lstrip().startswith("✗ "):
        return verdict.message.strip().removeprefix("✗ ")
    last_line = verdict.message.strip().rpartition("\n")[2]
    return f"{step.label} raised {last_line[:300]}"


def _result(grade_id: str, points: int, reason: str) -> CheckResult:
    _, exercise, part = grade_id.split("-")
    return CheckResult(exercise, part, 0 if reason else points, points, reason)


def _no_points(name: str, reason: str) -> list[CheckResult]:
    cells = map(content.marks, content.read_notebook(content.solutions()[name])["cells"])
    return [
        _result(cell["grade_id"], cell["points"], reason) for cell in cells if cell.get("grade")
    ]
