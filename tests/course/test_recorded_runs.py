"""Recorded runs come back as written, and say how to repeat them."""

import shutil
import sys

import numpy as np
import pytest

from support import ROOT
from tokenbook.core.errors import InputError
from tokenbook.core.fingerprint import LIBRARY
from tokenbook.course import recorded_runs
from tokenbook.course.recorded_runs import changed_files, record, recorded


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A script that is being run, beside a copy of the library to edit."""
    path = tmp_path / "benchmarks/recorded/sums.py"
    path.parent.mkdir(parents=True)
    path.write_text("from tokenbook.model import Transformer\nSTEPS = 3\n", encoding="utf-8")
    shutil.copytree(LIBRARY, tmp_path / "lib", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sys, "argv", [str(path)])
    monkeypatch.setattr(recorded_runs, "LIBRARY", tmp_path / "lib")
    monkeypatch.setattr(recorded_runs, "content_root", lambda: tmp_path)
    return path


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("benchmarks/recorded/sums.py", "= 3", "= 0", True),
        ("lib/model/layers.py", "jax.nn.silu", "jax.nn.relu", True),
        ("lib/kernels/matmul.py", "x.reshape", "2 * x.reshape", True),
        ("lib/model/layers.py", '"""', '# A comment.\n"""In other words. ', False),
        ("lib/model/inspection.py", "2**28", "2**29", False),
    ],
)
def test_a_run_is_stale_once_code_that_it_uses_changes(script, capsys, file, old, new, stale):
    root = script.parents[2]
    record("sums", {}, [], root)
    assert changed_files(recorded("sums", root)) == [] and not capsys.readouterr().out
    text = (root / file).read_text("utf-8")
    assert old in text
    (root / file).write_text(text.replace(old, new, 1), encoding="utf-8")
    name = file.removeprefix("lib/")
    assert changed_files(recorded("sums", root)) == [name] * stale
    assert (f"before changes to {name}." in capsys.readouterr().out) == stale


def test_a_run_comes_back_with_its_settings_and_hardware(script, tmp_path):
    record("sums", {"seeds": [0, 1]}, {"中文": np.array([0.5, 1.0])}, tmp_path)
    run = recorded("sums", tmp_path)
    assert (run["settings"], run["results"]) == ({"seeds": [0, 1]}, {"中文": [0.5, 1.0]})
    assert run["hardware"] and run["jax"]
    with pytest.raises(InputError, match="one of sums, not 'other'"):
        recorded("other", tmp_path)


@pytest.mark.parametrize(
    "name", [path.stem for path in ROOT.glob("lib/tokenbook/course/recorded/*.json")]
)
def test_each_recorded_run_names_its_script_and_the_code_behind_it(name):
    assert "model/transformer.py" in recorded(name)["library"]
    assert (ROOT / recorded(name)["command"].split()[1]).is_file()
