import math

import numpy as np
import pytest

from tokenbook.core.errors import InputError
from tokenbook.evaluation.abstention import choose_threshold, outcomes


def test_only_none_is_declined():
    result = outcomes(["北京", 0, "", None, "b"], ["北京", 0, "a", None, "c"])
    assert [share.value for share in result] == [0.4, 0.4, 0.2]


def test_the_threshold_is_the_lowest_that_trying_them_all_finds():
    rng = np.random.default_rng(0)
    for _ in range(200):
        confidence, limit = rng.integers(0, 6, 8) / 5, rng.choice([0, 0.25, 0.5, 1])
        right = rng.random(8) < confidence * 0.8
        good = [c for c in confidence if np.mean(~right[confidence >= c]) <= limit]
        assert choose_threshold(confidence, right, limit) == min(good, default=math.inf)


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="same length"):
        outcomes(["a"], ["a", "b"])
    with pytest.raises(InputError, match="max_error"):
        choose_threshold([0.5], [True], 10)


def test_outcomes_take_groups_and_a_missing_answer_has_declined():
    answers, truths = ["a", "a", "a", float("nan")] * 5, ["a"] * 20
    apart, grouped = outcomes(answers, truths), outcomes(answers, truths, [0, 1, 2, 3] * 5)
    assert apart.declined.value == 0.25 and grouped.right.low < apart.right.low
