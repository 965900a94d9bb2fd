"""Every exercise's check is itself tried, in this process, on right and wrong answers.

answers/NN_topic.toml lists them. Each is `code`, or a `change` [old, new, ...] to the solution.
A wrong one also gives what the first failing check `says`.
"""

import copy
import functools
import tomllib
from pathlib import Path

import pytest

from tokenbook.course import check, content
from tokenbook.course.checks.framework import Mistake
from tokenbook.course.checks.framework.registry import chapter_checks
from tokenbook.course.handouts import handout

EXERCISES = [(s, name) for s in content.solutions() for name in chapter_checks(s[:2]).exercises]


@functools.cache
def answers(exercise_set):
    path = Path(__file__).with_name("answers") / f"{exercise_set}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def cases(kind):
    return [
        pytest.param(s, name, answer, id=f"{s}-{name}-{i}")
        for s, name in EXERCISES
        for i, answer in enumerate(answers(s).get(name, {}).get(kind, []))
    ]


def solution(exercise_set, name):
    cells = content.read_notebook(content.solutions()[exercise_set])["cells"]
    return next(c["source"] for c in cells if content.grade_id(c) == f"{exercise_set[:2]}-{name}")


def source_of(exercise_set, name, answer):
    source, changes = answer.get("code") or solution(exercise_set, name), answer.get("change", [])
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def notebook_with(exercise_set, source):
    """A learner's notebook in which every other answer is still blank."""
    namespace = {"__name__": "__main__"}
    for cell in handout(exercise_set)["cells"]:
        if content.marks(cell) and not content.marks(cell)["grade"]:
            exec(cell["source"], namespace)
    exec(source, namespace)
    return namespace


def complaints(exercise_set, name, namespace):
    """What each of the exercise's checks says: None for a pass."""
    for part in chapter_checks(exercise_set[:2]).exercises[name].parts:
        try:
            yield check(f"{exercise_set[:2]}.{name}.{part}", namespace)
        except Mistake as mistake:
            yield str(mistake)


@pytest.mark.parametrize(("exercise_set", "name"), EXERCISES)
def test_the_solution_passes_while_the_other_answers_are_blank(exercise_set, name):
    namespace = notebook_with(exercise_set, solution(exercise_set, name))
    before = dict(namespace)
    assert not any(list(complaints(exercise_set, name, namespace)))
    assert all(namespace[key] is value for key, value in before.items())
    listed = answers(exercise_set)[name]
    assert len(listed["right"]) >= 1 and len(listed["wrong"]) >= 2


@pytest.mark.parametrize(("exercise_set", "name", "answer"), cases("right"))
def test_a_different_right_answer_passes(exercise_set, name, answer):
    namespace = notebook_with(exercise_set, source_of(exercise_set, name, answer))
    assert not list(filter(None, complaints(exercise_set, name, namespace)))


@pytest.mark.parametrize(("exercise_set", "name", "answer"), cases("wrong"))
def test_a_wrong_answer_is_told_its_mistake(exercise_set, name, answer):
    namespace = notebook_with(exercise_set, source_of(exercise_set, name, answer))
    first = next(filter(None, complaints(exercise_set, name, namespace)), "(it passed)")
    assert answer["says"] in first.partition("\n")[0], first


@pytest.mark.parametrize(("exercise_set", "name"), EXERCISES)
def test_the_blank_stub_earns_nothing(exercise_set, name):
    assert set(complaints(exercise_set, name, notebook_with(exercise_set, ""))) == {
        "Not attempted yet."
    }


@pytest.mark.parametrize(("exercise_set", "name"), EXERCISES)
@pytest.mark.parametrize(
    "constant", ["None", "0", "0.5", "'text'", "[]", "[[1], 2]", "{}", "(1, 2)"]
)
def test_a_constant_earns_nothing_and_breaks_no_check(exercise_set, name, constant):
    namespace = notebook_with(exercise_set, f"def {name}(*_, **__): return {constant}")
    assert all(complaints(exercise_set, name, namespace))


@pytest.mark.parametrize(("exercise_set", "name"), EXERCISES)
def test_repeating_the_first_right_result_fails(exercise_set, name):
    namespace = notebook_with(exercise_set, solution(exercise_set, name))
    right, results = namespace[name], []

    def parrot(*arguments, **keywords):
        results.append(copy.copy(results[0]) if results else right(*arguments, **keywords))
        return results[-1]

    namespace[name] = parrot
    assert any(complaints(exercise_set, name, namespace))


@pytest.mark.parametrize(("exercise_set", "name"), EXERCISES)
def test_an_answer_that_leans_on_the_library_earns_nothing(exercise_set, name):
    source = f"import tokenbook\ndef helper(): return tokenbook\ndef {name}(*_): return helper()"
    namespace = notebook_with(exercise_set, source)
    assert all("yourself" in said for said in complaints(exercise_set, name, namespace))


@pytest.mark.parametrize("exercise_set", content.solutions())
def test_the_notebook_holds_each_check_once_with_its_points(exercise_set):
    number = exercise_set[:2]
    registered = [
        (f"{number}-{name}-{part}", f'check("{number}.{name}.{part}")', points)
        for name, exercise in chapter_checks(number).exercises.items()
        for part, (points, _) in exercise.parts.items()
    ]
    cells = handout(exercise_set)["cells"]
    graded = [cell for cell in cells if content.marks(cell).get("grade")]
    assert [
        (content.grade_id(c), c["source"], content.marks(c)["points"]) for c in graded
    ] == registered
    assert f"{sum(points for _, _, points in registered)} points" in cells[0]["source"]
    assert len(chapter_checks(number).exercises) >= 4
