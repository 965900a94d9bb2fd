"""Pass rates and gains, with confidence intervals."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from tokenbook.core.errors import InputError, check_number

_SHIFTS = np.geomspace(1e-12, 1e4, 600)[:, None]


@dataclass(frozen=True)
class Estimate:
    """A share, the ends of its confidence interval, and the number of cases behind it.

    Attributes:
        value: The share that was measured, from 0 to 1. For a gain it is from -1 to 1.
        low: The lowest true value that the cases leave plausible, on the same scale.
        high: The highest.
        cases: How many cases were counted. With more, the interval is narrower.
    """

    value: float
    low: float
    high: float
    cases: int

    def __str__(self) -> str:
        """In percent, with the fewest digits that tell the three apart, and from 0 and 100."""
        percents = [round(100 * share, 8) for share in (self.value, self.low, self.high)]
        # An end that is a thousandth of the interval from 0 or 100 needs no digits to show that.
        slack, (middle, *ends) = (percents[2] - percents[1]) / 1000, percents
        clear = [end for end in ends if min(abs(end), 100 - abs(end)) > slack]
        apart = {-100, 0, 100, middle, *clear}
        digits = next(d for d in range(9) if len({round(x, d) for x in apart}) == len(apart))
        value, low, high = (f"{x:z.{digits}f}" for x in percents)
        return f"{value}% ({low} to {high})"


def pass_rate(passed: ArrayLike, groups: ArrayLike | None = None, level: float = 0.95) -> Estimate:
    """The share of true values in `passed`, with its Wilson interval.

    Questions about one document tend to pass or fail together, and so tell less than as many
    separate ones. Give each case its document's label in `groups`, and the interval widens to suit.
    One more pass never lowers either end.

    Args:
        passed: True or false, or 1 or 0, for each case. An array may have any shape.
        groups: A label for each case, laid out like `passed`. None takes the cases as independent.
        level: How often such an interval should hold the true rate, from 0.5 to 0.999999.

    Returns:
        An `Estimate`, which prints in percent, like "80% (49 to 94)" for 8 passes in 10.
    """
    outcomes, z = check_outcomes(passed), _z(level)
    p, n = float(outcomes.mean()), len(outcomes)
    centre, half = p * n + z**2 / 2, z * math.sqrt(n * p * (1 - p) + z**2 / 4)
    low, high = (centre - half) / (n + z**2), (centre + half) / (n + z**2)
    if groups is not None and (index := _group_index(groups, passed)).max() + 1 < n:
        low = min(low, _lowest_mean(outcomes, index, z))
        high = max(high, 1 - _lowest_mean(~outcomes, index, z))
    return Estimate(p, min(max(low, 0.0), p), max(min(high, 1.0), p), n)


def paired_gain(
    after: ArrayLike, before: ArrayLike, level: float = 0.95, *, groups: ArrayLike | None = None
) -> Estimate:
    """How much the pass rate rose, where both runs tried the same cases in the same order.

    Only the cases that changed are evidence, so this interval is tighter than two separate ones
    suggest. It still allows for changes too rare to have been seen. `groups` is as in `pass_rate`.

    Args:
        after: True or false for each case, with the change that is being tested.
        before: The same for each case without it.
        level: How often such an interval should hold the true gain, from 0.5 to 0.999999.
        groups: A label for each case, the same for those that are related, as by one document. None
            takes the cases as independent.

    Returns:
        An `Estimate` of the rate after minus the rate before, from -1 to 1. If its interval
        includes 0, these cases do not show that the change matters.
    """
    new, old, z = check_outcomes(after), check_outcomes(before), _z(level)
    if len(new) != len(old):
        raise InputError(f"The runs must try the same cases, but have {len(new)} and {len(old)}.")
    check_shapes(after, before)
    change = new.astype(float) - old
    score = (change + 1) / 2  # a loss is 0, no change is a half, and a win is 1
    indexes = [np.arange(len(new))] + ([] if groups is None else [_group_index(groups, after)])
    low = min(2 * _lowest_mean(score, index, z) - 1 for index in indexes)
    high = max(1 - 2 * _lowest_mean(1 - score, index, z) for index in indexes)
    return Estimate(float(change.mean()), low, high, len(new))


def check_outcomes(passed: ArrayLike) -> np.ndarray:
    """`passed` as a flat array of booleans. Anything but true, false, 0 and 1 is refused."""
    outcomes = np.asarray(passed)
    if not outcomes.size:
        raise InputError("There are no cases to count.")
    is_binary = outcomes.dtype.kind in "biuf" and np.isin(outcomes, (0, 1)).all()
    if not (outcomes.ndim and is_binary):
        raise InputError("Give a list with true or false for each case, not counts or scores.")
    return outcomes.astype(bool).ravel()


def check_shapes(first: ArrayLike, second: ArrayLike) -> None:
    """Refuse two tables of different shapes, whose cases would be paired wrongly once flat."""
    a, b = np.squeeze(first).shape, np.squeeze(second).shape
    if a != b and min(len(a), len(b)) > 1:
        raise InputError(f"The cases must be laid out alike, but the shapes are {a} and {b}.")


def _group_index(groups: ArrayLike, cases: ArrayLike) -> np.ndarray:
    """The number of each case's group, from 0."""
    labels = np.asarray(groups, object).ravel()
    if len(labels) != np.size(cases):
        raise InputError(f"There are {np.size(cases)} cases and {len(labels)} group labels.")
    check_shapes(groups, cases)
    if any(label is None or label != label for label in labels):  # NaN differs from itself
        raise InputError("A case has None or NaN for its group. Give each case a label.")
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])


def _lowest_mean(scores: np.ndarray, index: np.ndarray, z: float) -> float:
    """The low end of an interval for the mean of scores from 0 to 1, in independent groups.

    This is empirical likelihood. Consider every population of groups that could have given our
    sample, those too that hold groups worse than any we saw, and take the lowest of their means.
    "Could have" is by Pearson's chi-squared test, as in Wilson's interval, or by the likelihood
    ratio test: each alone is too narrow in one tail. By duality, either lowest mean is a maximum
    over one number, the shift. Each expression rises with every score, and so the result does.
    """
    sizes = np.bincount(index)
    slack = z**2 * np.sum((sizes / len(scores)) ** 2)  # z² over the effective number of groups
    means, kind = np.unique(np.bincount(index, scores) / sizes, return_inverse=True)
    weights, shifted = np.bincount(kind, sizes)[:, None] / len(scores), means + _SHIFTS
    by_pearson = (np.sqrt(shifted) @ weights) ** 2 / (1 + slack) - _SHIFTS
    by_likelihood = np.exp(np.log(shifted) @ weights - slack / 2) - _SHIFTS
    return max(float(min(by_pearson.max(), by_likelihood.max())), 0.0)


def _z(level: float) -> float:
    check_number("level", level, 0.5, 0.999999)
    return NormalDist().inv_cdf((1 + level) / 2)
