"""Find and read a user's own text files."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tokenbook.core.errors import InputError, warn
from tokenbook.core.storage import RUN_FILE, StrPath, user_path
from tokenbook.data.encoding import choose_encoding, decode

MAX_BYTES = 1 << 30
"""The most that is read from one file, or from all the files of one corpus."""

_SKIP_MARKERS = ("pyvenv.cfg", "conda-meta", RUN_FILE)


def read_text(path: StrPath, encoding: str | None = None) -> str:
    """The text of a file, with "\\n" line ends. `encoding` overrides detection.

    A guess at an encoding other than Unicode's comes with a warning. A binary file, a damaged one
    or one over 1 GiB raises `InputError`.

    Args:
        path: The file. `~` stands for your home folder.
        encoding: One of Python's names for an encoding, such as "gb18030". None detects it.

    Returns:
        The whole file as one string, without a byte-order mark. JSON and CSV are not parsed.

    Raises:
        InputError: The file is missing, cannot be read, or is refused as above.
    """
    data = read_bytes(path)
    return decode(data, str(path), choose_encoding(data, str(path), encoding))


def read_bytes(path: StrPath) -> bytes:
    """The contents of a file of at most `MAX_BYTES`."""
    file = user_path(path)
    try:
        check_size(file.stat().st_size, str(path))
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)  # a pipe has no size until it is read
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    check_size(len(data), str(path))
    return data


def check_size(size: int, what: str) -> None:
    """Refuse more than `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(
            f"{what} is over the limit of {MAX_BYTES / 2**30:g} GiB of text. Use a part of it."
        )


def _warn_skipped(error: OSError) -> None:
    warn(f"Skipped {error.filename}: {error.strerror}.")


def find_files(
    paths: Sequence[StrPath], on_error: Callable[[OSError], None] = _warn_skipped
) -> dict[Path, bool]:
    """Each file among or under `paths`, once, and whether the user named that very file.

    Links to folders are followed last, so that a file keeps its own name and place if it has one.
    `on_error` is called for each unreadable folder and broken link.
    """
    found: dict[Path, tuple[Path, bool]] = {}
    links: list[Path] = []
    seen: set[Path] = set()

    def add_folder(folder: Path) -> None:
        for file in _walk(folder, links, seen, on_error):
            found.setdefault(file.resolve(), (file, False))

    for path in map(user_path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            add_folder(path)
        elif path.exists():
            found[path.resolve()] = (path, True)
        else:
            raise InputError(f"There is no file or folder {path}.")
    for link in links:  # the list grows as linked folders are walked
        if link.parent.resolve().is_relative_to(link.resolve()):
            warn(f"{link} is a loop: it links to a folder that holds it. It is not followed.")
        else:
            add_folder(link)
    return dict(found.values())


def _walk(
    top: Path, links: list[Path], seen: set[Path], on_error: Callable[[OSError], None]
) -> Iterator[Path]:
    """Files in a fixed order, without hidden ones, environments and Tokenbook's own runs."""
    for folder, folders, files in os.walk(top, onerror=on_error):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__pycache__", "__MACOSX", "node_modules"))
            and not any(os.path.lexists(Path(folder, name, marker)) for marker in _SKIP_MARKERS)
        )
        links += filter(Path.is_symlink, (Path(folder, name) for name in folders))
        for path in (Path(folder, name) for name in sorted(files) if not name.startswith(".")):
            try:
                if stat.S_ISREG(path.stat().st_mode):
                    yield path
            except OSError as error:
                on_error(error)
