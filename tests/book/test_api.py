"""Every entry of the API reference explains each of its arguments, and its result."""

import dataclasses
import functools
import importlib
import inspect
import re

import pytest

from support import ROOT, SITE

PAGE = (ROOT / "book/manual/api.md").read_text(encoding="utf-8")
PACKAGES = dict(re.findall(r"automodule:: (\S+)\n(.*?)```", PAGE, re.DOTALL))
SECTIONS = ["Args", "Attributes", "Returns", "Yields", "Raises"]
PROPERTIES = property, functools.cached_property


def entries(package):
    """The functions, classes, methods and properties that the page shows, by name."""
    module = importlib.import_module(package)
    excluded = re.findall(r"\w+", PACKAGES[package].partition(":exclude-members:")[2])
    for name in sorted(set(module.__all__) - set(excluded)):
        entry = getattr(module, name)
        yield name, entry
        for member in vars(entry) if inspect.isclass(entry) else ():
            value = getattr(entry, member, None)
            if member.startswith("_") or not (
                inspect.isroutine(value) or isinstance(value, PROPERTIES)
            ):
                continue
            if (text := inspect.getdoc(value)) and ":meta private:" not in text:
                yield f"{name}.{member}", value


def names_to_explain(entry):
    """The section that lists an entry's parameters or fields, and their names."""
    if dataclasses.is_dataclass(entry):
        fields = [field.name for field in dataclasses.fields(entry)]
        return "Attributes", {name for name in fields if not name.startswith("_")}
    if hasattr(entry, "_fields"):
        return "Attributes", set(entry._fields)
    function = entry.__init__ if inspect.isclass(entry) else entry
    if inspect.ismethoddescriptor(function) and inspect.isclass(entry):  # Python's own constructor
        return "Args", set()
    return "Args", set(inspect.signature(function).parameters) - {"self"}


def has_type(text):
    """Napoleon shows whatever precedes a colon in the first line as a type."""
    return ":" in text.partition("\n")[0]


def faults(entry):
    """What an entry's docstring lacks, or has wrong."""
    if isinstance(entry, PROPERTIES):
        if has_type(inspect.getdoc(entry)):
            yield "a colon in a property's first line"
        return
    prose, *parts = re.split(r"^([A-Z]\w+):\n", inspect.getdoc(entry) or "", flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    if not prose.strip():
        yield "no summary"
    if parts[::2] != [title for title in SECTIONS if title in sections]:
        yield f"sections must be among {SECTIONS}, in that order"
    if any(re.search(r"^\S", body, re.MULTILINE) for body in sections.values()):
        yield "prose after a section"
    if any(has_type(sections.get(title, "")) for title in ("Returns", "Yields")):
        yield "a colon in the result's first line"
    title, names = names_to_explain(entry)
    named = set(re.findall(r"^ {4}\*{0,2}(\w+):\s+\S", sections.get(title, ""), re.MULTILINE))
    yield from (f"{title} lacks {name}" for name in sorted(names - named))
    yield from (f"{title} names {name}, which does not exist" for name in sorted(named - names))
    if not inspect.isclass(entry):
        has_result = inspect.signature(entry).return_annotation not in (None, "None")
        if has_result != bool(sections.keys() & {"Returns", "Yields"}):
            yield "no Returns or Yields" if has_result else "describes a result, but returns None"


@pytest.mark.parametrize("package", PACKAGES)
def test_every_argument_and_result_is_explained(package):
    shown = dict(entries(package))
    found = [f"{name}: {fault}" for name, entry in shown.items() for fault in faults(entry)]
    assert shown
    assert not found, "\n".join(found)


@pytest.mark.slow
def test_the_built_page_has_every_entry():
    built = (SITE / "book/manual/api.html").read_text(encoding="utf-8")
    names = [f"{package}.{name}" for package in PACKAGES for name, _ in entries(package)]
    assert not [name for name in names if f'id="{name}"' not in built]


def test_a_docstring_that_has_drifted_is_caught():
    def repeat(text, times) -> str:
        """Repeat a text.

        Args:
            text: What to repeat.
            count: How often.
        """

    assert list(faults(repeat)) == [
        "Args lacks times",
        "Args names count, which does not exist",
        "no Returns or Yields",
    ]
