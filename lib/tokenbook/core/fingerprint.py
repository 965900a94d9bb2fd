"""A hash of source files, so that what was made by older code can be told apart."""

import hashlib
from collections.abc import Callable
from pathlib import Path

LIBRARY = Path(__file__).resolve().parents[1]


def source_hash(root: Path, counts: Callable[[Path], bool]) -> str:
    """A hash of the files under `root` whose relative path `counts`, with those paths."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, root.rglob("*"))):
        relative = path.relative_to(root)
        if "__pycache__" not in relative.parts and counts(relative):
            digest.update(relative.as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
