"""Calibration: of the answers given at 70%, are 70% right?"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokenbook.core.errors import InputError, check_integer
from tokenbook.evaluation.rates import Estimate, check_outcomes, check_shapes, pass_rate


class Bin(NamedTuple):
    """Answers of about the same confidence: its mean, and how many of them were right."""

    confidence: float
    accuracy: Estimate


def reliability(confidence: ArrayLike, right: ArrayLike, bins: int = 10) -> list[Bin]:
    """A reliability diagram: the equal-width bins that hold answers. Each has its lower edge.

    Args:
        confidence: For each answer, the model's probability that it is right, from 0 to 1.
        right: True or false for each answer, in the same order.
        bins: How many equal parts to cut the range from 0 to 1 into, up to 1,000.

    Returns:
        A named tuple for each bin that is not empty, from the least sure to the surest. It has the
        answers' mean `confidence`, and their `accuracy` as an `Estimate`.
    """
    confidence, right = check_answers(confidence, right)
    check_integer("bins", bins, 1, 1000)
    index = np.digitize(confidence, np.arange(1, bins) / bins)  # so 1 falls in the last bin
    members = (index == i for i in np.unique(index))
    return [Bin(float(confidence[m].mean()), pass_rate(right[m])) for m in members]


def calibration_error(confidence: ArrayLike, right: ArrayLike, bins: int = 10) -> float:
    """Expected calibration error (ECE): the mean gap between confidence and accuracy, by bin.

    Args:
        confidence: For each answer, the model's probability that it is right, from 0 to 1.
        right: True or false for each answer, in the same order.
        bins: How many equal parts to cut the range from 0 to 1 into, up to 1,000.

    Returns:
        A number from 0, for perfect calibration, to 1. Each bin weighs as much as it has answers.
    """
    filled = reliability(confidence, right, bins)
    gaps = [abs(each.confidence - each.accuracy.value) for each in filled]
    return float(np.average(gaps, weights=[each.accuracy.cases for each in filled]))


def check_answers(confidence: ArrayLike, right: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """A probability and a true or false for each answer, as two flat arrays."""
    outcomes, given = check_outcomes(right), np.asarray(confidence).ravel()
    if given.dtype.kind not in "biuf" or not ((given >= 0) & (given <= 1)).all():
        raise InputError("Each confidence must be a probability from 0 to 1, not a logarithm or %.")
    if len(given) != len(outcomes):
        raise InputError(f"There are {len(given)} confidences and {len(outcomes)} outcomes.")
    check_shapes(confidence, right)
    return given.astype(float), outcomes
