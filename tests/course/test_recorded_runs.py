"""Recorded runs come back as written, and say how to repeat them."""

import numpy as np
import pytest

from support import ROOT
from tokenbook.core.errors import InputError
from tokenbook.course.recorded_runs import record, recorded


def test_a_run_comes_back_with_its_settings_and_hardware(tmp_path):
    record("sums", {"seeds": [0, 1]}, {"中文": np.array([0.5, 1.0])}, tmp_path)
    run = recorded("sums", tmp_path)
    assert (run["settings"], run["results"]) == ({"seeds": [0, 1]}, {"中文": [0.5, 1.0]})
    assert run["hardware"] and run["jax"]
    with pytest.raises(InputError, match="one of sums, not 'other'"):
        recorded("other", tmp_path)


@pytest.mark.parametrize(
    "name", [path.stem for path in ROOT.glob("lib/tokenbook/course/recorded/*.json")]
)
def test_each_recorded_run_names_a_script_that_exists(name):
    assert (ROOT / recorded(name)["command"].split()[1]).is_file()
