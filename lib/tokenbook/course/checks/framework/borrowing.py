"""Notice an answer that hands its work to a finished version. A reminder, not a lock."""

import dis
import functools
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

_DISPLAY = re.compile(r"tokenbook\.course(\.(display|show_\w+|subplots|\w+_label)(\..*)?)?")


def borrowed(answer: Any, namespace: Mapping[str, Any], forbid: Collection[str]) -> str | None:
    """The name of something from Tokenbook, or in `forbid`, that `answer` or its helpers use.

    The code is read and not run, because a jitted function that is called again runs no Python.
    """
    pending, seen = [answer], set()
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, functools.partial):
            pending += [thing.func, *thing.args]
            continue
        home = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")
        name = getattr(thing, "__name__", type(thing).__name__)
        if home != namespace.get("__name__"):
            if _is_finished_work(str(home)) or name in forbid:
                return name
            continue
        if inspect.isclass(thing):
            pending += filter(inspect.isfunction, vars(thing).values())
        elif code := getattr(inspect.unwrap(thing), "__code__", None):
            for operation, parts in _names(code):
                if operation == "LOAD_GLOBAL":
                    value = namespace.get(parts[0])
                    if not isinstance(value, ModuleType):
                        pending.append(value)
                    parts[0] = value.__name__ if isinstance(value, ModuleType) else ""
                if _is_finished_work(".".join(parts)):
                    return ".".join(parts)
                if ruled_out := [part for part in parts if part in forbid]:
                    return ruled_out[0]
    return None


def _is_finished_work(dotted: str) -> bool:
    """Whether a name is Tokenbook's. Its tables and figures only show things, so they are free."""
    return dotted.partition(".")[0] == "tokenbook" and not _DISPLAY.fullmatch(dotted)


def _names(code: CodeType) -> Iterator[tuple[str, list[str]]]:
    """Each global, import and attribute in some code or nested in it, and what is taken from it."""
    found: list[tuple[str, list[str]]] = []
    chained, module = False, ""
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and chained:
            found[-1][1].append(name)
        elif operation == "IMPORT_FROM":
            renamed = module.endswith(f".{name}")  # import a.b as c
            found.append(("IMPORT_NAME", [module] if renamed else [module, name]))
        elif instruction.opcode in dis.hasname:
            found.append((operation, [name]))
            module = name if operation == "IMPORT_NAME" else module
        if operation != "EXTENDED_ARG":
            chained = instruction.opcode in dis.hasname and operation.startswith("LOAD_")
    yield from found
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
