"""Intervals are checked against their definition, and by how often they catch the truth."""

import numpy as np
import pytest

from tokenbook.core.errors import InputError
from tokenbook.evaluation import Estimate, paired_gain, pass_rate


@pytest.mark.parametrize(("passes", "cases"), [(0, 20), (1, 29), (81, 263), (7, 7)])
def test_the_ends_are_the_rates_that_lie_z_of_their_own_errors_away(passes, cases):
    rate = pass_rate([True] * passes + [False] * (cases - passes))
    grid = np.linspace(0, 1, 200_001)
    kept = grid[abs(passes / cases - grid) <= 1.959964 * np.sqrt(grid * (1 - grid) / cases)]
    assert (rate.low, rate.high) == pytest.approx((kept[0], kept[-1]), abs=1e-5)
    assert (rate.value, rate.cases) == (passes / cases, cases)


def test_groups_restore_the_coverage_that_correlated_cases_lose():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(30), 10)
    runs = [random.random(300) < random.beta(1.2, 0.8, 30)[groups] for _ in range(400)]

    def coverage(labels):
        rates = [pass_rate(run, labels) for run in runs]
        return np.mean([rate.low <= 0.6 <= rate.high for rate in rates])

    assert coverage(None) < 0.8 and 0.92 < coverage(groups) < 0.98


def test_copies_of_a_case_count_once():
    outcomes = [True, False, True, True]
    few, many = (pass_rate(np.repeat(outcomes, n), np.repeat(list("甲乙丙丁"), n)) for n in (2, 50))
    assert (few.low, few.high) == (many.low, many.high)
    assert many.low == pytest.approx(pass_rate(outcomes).low, abs=0.03)
    grid = np.linspace(0.75, 1, 100_001)[:-1]  # the high end is the binomial likelihood ratio's
    ratio = 2 * (3 * np.log(0.75 / grid) + np.log(0.25 / (1 - grid)))
    assert many.high == pytest.approx(grid[ratio <= 1.959964**2][-1], abs=1e-4)
    assert pass_rate(outcomes, groups=range(4)) == pass_rate(outcomes)


def test_a_worse_record_has_a_lower_interval():
    groups = np.repeat(range(6), 12)
    assert str(pass_rate([True] * 72, groups)) == "100% (61 to 100)"
    assert str(pass_rate(np.arange(72) % 4 > 0, groups)) == "75% (46 to 85)"


@pytest.mark.parametrize("seed", range(40))
def test_one_more_pass_never_lowers_either_end(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, random.choice([2, 4, 15]), random.integers(1, 9))
    groups = random.permutation(np.repeat(range(len(sizes)), sizes))
    level, before = random.choice([0.5, 0.95, 0.999]), random.random(len(groups)) < random.random()
    order = np.argsort(groups + random.choice([0.1, 2, 100]) * random.random(len(groups)))
    passed, ends = np.zeros(len(groups), bool), []
    for case in [[], *order]:
        passed[case] = True
        rates = [pass_rate(passed, labels, level) for labels in (groups, None)]
        rates += [paired_gain(passed, before, level, groups=labels) for labels in (groups, None)]
        assert all(rate.low <= rate.value <= rate.high for rate in rates)
        ends.append([(rate.low, rate.high) for rate in rates])
    assert np.diff(ends, axis=0).min() >= 0


def draw(random, sizes, rate, correlation):
    """Outcomes of which any two in one group have that correlation."""
    spread = 1 / correlation - 1
    rates = random.beta(rate * spread, (1 - rate) * spread, len(sizes))
    return random.random(sum(sizes)) < np.repeat(rates, sizes)


@pytest.mark.parametrize("sizes", [[12] * 6, [10] * 15, [1, 2, 3, 5, 30] * 4], ids=len)
@pytest.mark.parametrize("correlation", [0.02, 0.3, 0.95])
def test_coverage_near_0_and_1_and_between(sizes, correlation):
    random, groups = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    for truth in 0.01, 0.1, 0.5, 0.95, 0.99:
        rates = [pass_rate(draw(random, sizes, truth, correlation), groups) for _ in range(200)]
        assert np.mean([rate.low <= truth <= rate.high for rate in rates]) > 0.91


def test_many_groups_give_about_the_width_of_the_cluster_standard_error():
    passed = draw(np.random.default_rng(0), [10] * 100, 0.6, 0.2)
    rate = pass_rate(passed, np.repeat(range(100), 10))
    error = passed.reshape(100, 10).mean(axis=1).std(ddof=1) / 10
    assert rate.high - rate.low == pytest.approx(2 * 1.96 * error, rel=0.1)


@pytest.mark.parametrize("truth", [0.02, 0.15, 0.4])
def test_a_gain_on_grouped_cases_needs_its_groups(truth):
    random, groups = np.random.default_rng(2), np.repeat(range(12), 10)
    runs = [draw(random, [10] * 12, truth, 0.7) for _ in range(200)]

    def coverage(labels):
        gains = [paired_gain(run, np.zeros(120), groups=labels) for run in runs]
        return np.mean([gain.low <= truth <= gain.high for gain in gains])

    assert coverage(None) < 0.92 < coverage(groups)


@pytest.mark.parametrize(("units", "size"), [(5, 1), (20, 1), (200, 1), (6, 12), (30, 5)])
def test_no_change_seen_leaves_room_for_one_that_would_often_be_missed(units, size):
    same = np.ones(units * size)
    gain = paired_gain(same, same, groups=np.repeat(range(units), size))
    assert gain.low == -gain.high and 0.015 < (1 - gain.high) ** units < 0.06


@pytest.mark.parametrize("shares", [(0.6, 0.15, 0.05, 0.2), (0.9, 0.03, 0.03, 0.04)])
def test_a_paired_gain_catches_the_truth_and_is_tighter_than_two_rates(shares):
    random, caught = np.random.default_rng(1), []
    for _ in range(400):
        kinds = random.choice(4, 60, p=shares)  # both, only after, only before, neither
        after, before = kinds <= 1, kinds % 2 == 0
        gain = paired_gain(after, before)
        assert gain.value == pytest.approx(after.mean() - before.mean())
        caught.append(gain.low <= shares[1] - shares[2] <= gain.high)
    assert np.mean(caught) > 0.92
    widths = [rate.high - rate.low for rate in (gain, pass_rate(after), pass_rate(before))]
    assert widths[0] < widths[1] + widths[2]


def test_a_rate_prints_with_its_interval():
    assert str(pass_rate([1, 1, 1])) == "100% (44 to 100)"
    assert str(pass_rate(np.arange(10_000) >= 10)) == "99.90% (99.82 to 99.95)"
    assert str(pass_rate(np.arange(10_000) < 10)) == "0.10% (0.05 to 0.18)"
    assert str(pass_rate(np.ones(10_000))) == "100.00% (99.96 to 100.00)"
    assert str(Estimate(-0.001, -0.03, 0.02, 1000)) == "-0.1% (-3.0 to 2.0)"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pass_rate([]), "no cases"),
        (lambda: pass_rate([0.3, 0.9]), "true or false"),
        (lambda: pass_rate(1), "true or false"),
        (lambda: pass_rate(["yes"]), "true or false"),
        (lambda: pass_rate([True], groups=[1, 2]), "1 cases and 2 group labels"),
        (lambda: pass_rate([True], level=95), "level"),
        (lambda: paired_gain([True], [True, False]), "same cases"),
        (lambda: paired_gain(np.ones((2, 3)), np.ones((3, 2))), "laid out alike"),
        (lambda: pass_rate(np.ones((2, 3)), groups=np.ones((3, 2))), "laid out alike"),
        (lambda: pass_rate([1, 0], groups=[1, np.nan]), "None or NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_an_end_that_is_all_but_zero_adds_no_digits():
    assert str(Estimate(0.025, 1e-6, 0.338151, 40)) == "2% (0 to 34)"
