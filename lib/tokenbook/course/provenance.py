"""Provenance: hashes of the code that a script depends on, to tell when its results are stale."""

import ast
import hashlib
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path

from tokenbook.core.fingerprint import LIBRARY

_CHANGE_NO_RESULT = ("tokenbook.course", "tokenbook.core.errors")


def code_hash(path: Path) -> str:
    """A hash of a Python file that ignores its layout, comments, docstrings and imports."""
    source = path.read_text(encoding="utf-8")
    return hashlib.sha256(repr(_plain(ast.parse(source))).encode()).hexdigest()[:12]


def library_hashes(script: Path) -> dict[str, str]:
    """A hash of each library file that `script` imports, directly or not, by its relative path."""
    found, pending = set[Path](), [script]
    while pending:
        new = set(_imported_files(pending.pop())) - found
        found |= new
        pending += new
    return {path.relative_to(LIBRARY).as_posix(): code_hash(path) for path in sorted(found)}


def _imported_files(path: Path) -> Iterator[Path]:
    """A name that comes from a package counts only for the file that defines it."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tokenbook"):
            if str(node.module).startswith(_CHANGE_NO_RESULT):
                continue
            for name in (alias.name for alias in node.names):
                home = importlib.__import__(str(node.module), fromlist=[name])
                if hasattr(home, "__path__"):
                    home = inspect.getmodule(getattr(home, name)) or home
                if not home.__name__.startswith(_CHANGE_NO_RESULT):
                    yield Path(inspect.getfile(home)).resolve()


def _plain(node: object) -> object:
    """A syntax tree as lists. `ast.dump` would differ from one version of Python to the next."""
    if isinstance(node, ast.AST):
        fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *((name, _plain(value)) for name, value in fields)]
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_inert(item)]
    return node


def _is_inert(node: object) -> bool:
    docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return docstring or isinstance(node, ast.Import | ast.ImportFrom)
