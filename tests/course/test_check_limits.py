"""A check in a notebook, on answers that print, display, warn, loop for ever or are interrupted."""

import io
import itertools
import logging
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from nbgrader.preprocessors import IgnorePattern
from nbgrader.utils import determine_grade
from traitlets.config.loader import PyFileConfigLoader

from support import run_python
from tokenbook.course import check, content
from tokenbook.course.checks.framework import Mistake, limits
from tokenbook.course.grading.nbgrader_course import init_nbgrader

SOFTMAX = """import numpy as np
{top}
def softmax(z):
    {first}
    return np.exp(z) / np.exp(z).sum()"""
VALUES, PASSED = "01.softmax.values", "✓ softmax, values: 1 point\n"


def answer(first, top="", **names):
    namespace = {"__name__": "__main__", **names}
    exec(SOFTMAX.format(top=top, first=first), namespace)
    return namespace


@pytest.fixture
def clock(monkeypatch):
    """Each of the learner's lines takes `seconds`, whatever the machine. Coverage is set aside."""

    def set_pace(seconds):
        monkeypatch.setattr(limits, "monotonic", itertools.count(0, seconds).__next__)
        sys.settrace(None)

    tracer = sys.gettrace()
    yield set_pace
    sys.settrace(tracer)


@pytest.mark.parametrize(
    "loop",
    [
        "while True: pass",
        "while True:\n        print('again')",
        "while True:\n        try:\n            z[99]\n        except:\n            pass",
        "try:\n        while True: pass\n    except Exception:\n        pass",
        "sum(1 for _ in iter(int, 1))",
        "slow = lambda n: n and slow(n - 1) + slow(n - 1); slow(99)",
    ],
)
def test_an_endless_loop_is_stopped(loop, clock, capsys):
    clock(0.001)
    with pytest.raises(Mistake, match=r"Is a loop endless\?(.|\n)*called: +softmax"):
        check(VALUES, answer(loop))
    assert sys.gettrace() is None and len(capsys.readouterr().out) < 6_000


def test_a_compiled_endless_loop_is_stopped_and_the_next_answer_is_unharmed():
    cells = content.read_notebook(content.solutions()["16_thinking"])["cells"]
    sources = {content.grade_id(cell): cell["source"] for cell in cells}
    endless = """def until_settled(core, x, *_):
        return jax.lax.while_loop(lambda s: s.size > s.min() * 0, lambda s: core(s, x), x)"""
    namespace = {"__name__": "__main__"}
    for part in "values", "compiled":
        exec(f"{sources['16-setup']}\n{endless}", namespace)
        with pytest.raises(Mistake, match="Is a loop endless"):
            check(f"16.until_settled.{part}", namespace)
        exec(sources["16-until_settled"], namespace)
        check(f"16.until_settled.{part}", namespace)


def test_lines_that_take_a_minute_to_compile_are_not_a_loop(clock, capsys):
    clock(60)
    check(VALUES, answer("for _ in range(200): z = z + 0", top="import jax"))
    assert capsys.readouterr().out == PASSED


def test_a_debugger_keeps_its_place_and_has_no_limit(clock):
    clock(60)
    sys.settrace(debugger := lambda *_: None)
    check(VALUES, answer("for _ in range(2000): pass"))
    assert sys.gettrace() is debugger


def test_a_flood_of_prints_is_cut_and_the_verdict_follows(capsys):
    check(VALUES, answer("for i in range(2000): print(i, '床' * 99)"))
    out = capsys.readouterr().out
    assert out.startswith("0 床") and out.endswith(f"left out.]\n{PASSED}") and len(out) < 6_000
    print("床" * 9_000)
    assert len(capsys.readouterr().out) == 9_001


def test_a_log_handler_from_before_the_check_writes_to_stdout(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    log = logging.Logger("jax")
    log.addHandler(logging.StreamHandler())
    check(VALUES, answer("log.warning('An NVIDIA GPU may be present')", log=log))
    assert not stderr.getvalue() and "NVIDIA" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("top", "first"),
    [
        ("from tokenbook.course import show_table", "show_table(['z'], [[z[0]]])"),
        ("", "from tokenbook.course import show_tokens, token_label; show_tokens(['a'])"),
        ("import tokenbook.course", "tokenbook.course.show_table(['z'], [])"),
        ("from tokenbook import course as c", "c.token_label('a')"),
        ("", "import tokenbook.course as c; c.token_label('a')"),
    ],
)
def test_our_displays_may_be_used_for_debugging(top, first, capsys):
    check(VALUES, answer(first, top))
    assert capsys.readouterr().out.endswith(PASSED)


@pytest.mark.parametrize(
    ("top", "first"),
    [
        ("import tokenbook.course", "tokenbook.course.checks.ch01_next_token._softmax(z)"),
        ("", "from tokenbook.course import checks, show_table"),
        ("", "from tokenbook import load"),
        ("import jax", "jax.nn.softmax(z)"),
        ("from jax.nn import softmax as theirs", "theirs(z)"),
        ("", "from jax.nn import softmax as theirs"),
    ],
)
def test_finished_work_may_not(top, first):
    with pytest.raises(Mistake, match="Write this one yourself"):
        check(VALUES, answer(first, top))


def test_checks_need_no_jax_signals_or_threads():
    script = f"""
import signal, sys, threading
sys.modules["jax"] = signal.signal = signal.setitimer = threading.Thread.start = None
from tokenbook.course import check
from tokenbook.course.checks.framework import limits
limits.MAX_SECONDS = 0.01
def softmax(z):
    while True: pass
check({VALUES!r})"""
    assert "Is a loop endless?" in run_python("-c", script, timeout=300).stderr


def test_what_jupyter_shows_and_nbgrader_makes_of_it(tmp_path):
    firsts = [
        "for _ in range(20): display(z); show_table(['z'], [])",
        "logging.getLogger('jax').warning('An NVIDIA GPU may be present'); warnings.warn('Hm')",
        "os.kill(os.getpid(), signal.SIGINT); time.sleep(60)",
    ]
    top = (
        "import logging, os, signal, time, warnings\nfrom tokenbook.course import check, show_table"
    )
    sources = [f"{SOFTMAX.format(top=top, first=first)}\ncheck({VALUES!r})" for first in firsts]
    marks = {"nbgrader": {"grade": True, "points": 1}}
    cells = [nbformat.v4.new_code_cell(source, metadata=marks) for source in sources]
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=cells), allow_errors=True).execute()
    displayed, warned, interrupted = notebook.cells
    assert [out.output_type for out in displayed.outputs].count("display_data") == 10
    assert displayed.outputs[-1].text.endswith(PASSED)
    assert determine_grade(warned) == (1, 1)
    assert interrupted.outputs[0].traceback == [
        "✗ The check was interrupted. Is a loop endless?",
        f"  at:       {firsts[2]}",
    ]

    # Compiled code writes to stderr behind Python's back, so the course's settings drop that.
    warned.outputs.insert(0, nbformat.v4.new_output("stream", name="stderr", text="E0000 cuda\n"))
    init_nbgrader(str(tmp_path))
    config = PyFileConfigLoader("nbgrader_config.py", str(tmp_path)).load_config()
    IgnorePattern(config=config)(notebook, {})
    assert determine_grade(warned) == (1, 1)
