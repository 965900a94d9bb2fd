"""What each learner handed in, in a folder of submissions."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tokenbook.core.errors import InputError
from tokenbook.course.grading import names
from tokenbook.course.grading.grader import is_submitted

MAX_NOTEBOOKS = 20_000
MAX_COPY_BYTES = 128 << 20
MAX_COPY_FILES = 5_000

_NOT_WORK = (".", "__MACOSX", "__pycache__", "node_modules")


@dataclass
class Submission:
    """One learner's files. Each has a name in the copy that their notebooks run in."""

    notebooks: dict[Path, Path] = field(default_factory=dict)  # each one's name in the copy
    files: dict[Path, Path] = field(default_factory=dict)  # each name's original
    notes: list[str] = field(default_factory=list)


def find_submissions(folder: Path) -> dict[str, Submission]:
    """A learner is a folder, or the name of a loose file less its exercise set's name."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds the submissions.")
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(_NOT_WORK)]
    loose = names.file_owners([path.name for path in entries if not path.is_dir()])
    learners: dict[str, Submission] = {}
    for entry in entries:
        owner, given = loose.get(entry.name) or (names.folder_owner(entry.name), "")
        work = learners.setdefault(owner, Submission())
        if entry.is_symlink():
            work.notes.append(f"Left out {entry.name}: it is a link. Put a copy in its place.")
        elif entry.is_dir():
            for name, path in _walk(entry, work.notes):
                _add(work, name, path)
        else:
            _add(work, Path(given), entry)
            # Canvas numbers a file that is handed in again, but the notebook imports the old name.
            if given != entry.name and given.endswith(".py"):
                work.files.setdefault(Path(re.sub(r"-\d+(?=\.py$)", "", given)), entry)
    count = sum(len(work.notebooks) for work in learners.values())
    if not count:
        raise InputError(
            f"There is no notebook in {folder}. If they are in archives, unpack them. "
            "If they are behind links, copy them in."
        )
    if count > MAX_NOTEBOOKS:
        raise InputError(f"{folder} holds over {MAX_NOTEBOOKS:,} notebooks. Grade a part of it.")
    alike = Counter(map(names.lookalike, learners))
    for owner, work in learners.items():
        _keep_within_limits(work)
        if alike[names.lookalike(owner)] > 1:
            work.notes.append("Another row has almost this name, and may be the same learner's.")
    return dict(sorted(learners.items(), key=lambda item: item[0].casefold()))


def _add(work: Submission, name: Path, path: Path) -> None:
    if not (path.is_file() and os.access(path, os.R_OK)):
        work.notes.append(f"Left out {name.as_posix()}: it cannot be read.")
        return
    if is_submitted(Path(names.as_notebook(str(name)))):
        work.notebooks[path] = name
    work.files[name] = path


def _walk(top: Path, notes: list[str]) -> Iterator[tuple[Path, Path]]:
    """Each file's name within `top`, and its path. A link may not lead out of `top`."""
    home, pending, links = top.resolve(), [top], set()
    while pending:
        folder = pending.pop()
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith(_NOT_WORK))
        except OSError as error:
            notes.append(f"Left out {folder.relative_to(top.parent)}: {error.strerror}.")
            continue
        for path in paths:
            name, real = path.relative_to(top), Path(os.path.realpath(path))
            if not real.is_relative_to(home):
                notes.append(f"Left out {name.as_posix()}: it is a link out of the submission.")
            elif not os.path.isdir(path):  # noqa: PTH112
                yield name, path
            elif any(os.path.lexists(path / sign) for sign in ("pyvenv.cfg", "conda-meta")):
                continue
            elif not os.path.islink(path):  # noqa: PTH114
                pending.append(path)
            elif real not in links and not folder.resolve().is_relative_to(real):  # once, no loops
                links.add(real)
                pending.append(path)


def _keep_within_limits(work: Submission) -> None:
    """The largest files stay out of the copy. A notebook among them is graded all the same."""
    sizes = {name: path.stat().st_size for name, path in work.files.items()}
    total, left_out = 0, []
    for count, name in enumerate(sorted(sizes, key=lambda n: (n.suffix != ".py", sizes[n])), 1):
        if count > MAX_COPY_FILES or total + sizes[name] > MAX_COPY_BYTES:
            left_out.append(name)
            del work.files[name]
        else:
            total += sizes[name]
    if left_out:
        more = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
        work.notes.append(
            f"Left out {left_out[-1].as_posix()}{more}: notebooks run beside at most "
            f"{MAX_COPY_BYTES >> 20} MiB in {MAX_COPY_FILES:,} files."
        )
