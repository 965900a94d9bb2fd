"""The ways to put an answer together from a notebook's statements, wherever they stand."""

import itertools
from collections.abc import Sequence

from tokenbook.course.cells import Statement

Version = tuple[Statement, ...]

MAX_VERSIONS = 16
_MAX_CHOICES = 4096


def versions(answer: str, statements: Sequence[Statement]) -> list[Version]:
    """Each definition of `answer` after each choice of its helpers, the latest ones first."""
    definitions = _definitions(statements)
    names = [answer] if answer in definitions else []
    for name in names:
        needs = {need for way in definitions[name] for s in way for need in s.needs}
        names += sorted(needs.intersection(definitions).difference(names))
    # Those that differ least from the latest come first, so the limit spares each single old copy.
    choices = itertools.product(*(range(len(definitions[name])) for name in reversed(names)))
    found: dict[Version, None] = {}
    for choice in sorted(itertools.islice(choices, _MAX_CHOICES), key=lambda c: sum(map(bool, c))):
        chosen = {n: definitions[n][i] for n, i in zip(reversed(names), choice, strict=True)}
        found[tuple(dict.fromkeys(_helpers_first(answer, chosen)))] = None
        if len(found) == MAX_VERSIONS:
            break
    return [version for version in found if version]


def _definitions(statements: Sequence[Statement]) -> dict[str, list[Version]]:
    """The different ways in which each name gets its value, from the last to the first."""
    ways: dict[str, dict[tuple[str, ...], Version]] = {}
    latest: dict[str, Version] = {}
    for statement in statements:
        for name in statement.binds:
            earlier = latest.get(name, ()) if name in statement.needs else ()  # f = jax.jit(f)
            latest[name] = way = (*earlier, statement)
            known, text = ways.setdefault(name, {}), tuple(s.source for s in way)
            known[text] = known.pop(text, way)
    return {name: list(reversed(known.values())) for name, known in ways.items()}


def _helpers_first(name: str, unused: dict[str, Version]) -> list[Statement]:
    ordered = []
    for statement in unused.pop(name, ()):
        for need in sorted(statement.needs):
            ordered += _helpers_first(need, unused)
        ordered.append(statement)
    return ordered
