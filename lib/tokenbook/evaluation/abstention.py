"""Abstention: score answers that may be declined, and choose a confidence threshold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokenbook.core.errors import InputError, check_number
from tokenbook.evaluation.calibration import check_answers
from tokenbook.evaluation.rates import Estimate, pass_rate
from tokenbook.evaluation.voting import is_missing


class Outcomes(NamedTuple):
    """Three shares of all the questions, which add up to 1."""

    right: Estimate
    wrong: Estimate
    declined: Estimate


def outcomes(
    answers: Sequence[object], truths: Sequence[object], groups: ArrayLike | None = None
) -> Outcomes:
    """How often the answer was the truth, something else, or None, which is to decline.

    `groups` is as in `pass_rate`.

    Args:
        answers: The model's answer to each question. None or NaN means that it declined.
        truths: The right answer to each, in the same order. They are compared with `==`.
        groups: A label for each question, the same for those that are related, as by one document.
            None takes the questions as independent.

    Returns:
        A named tuple of `right`, `wrong` and `declined`. Each is an `Estimate` with a 95% interval,
        and their values add up to 1.
    """
    if isinstance(answers, str) or isinstance(truths, str) or len(answers) != len(truths):
        raise InputError("Give two lists of the same length: an answer and a truth for each case.")
    declined = np.array([is_missing(answer) for answer in answers], bool)
    right = np.array([a == truth for a, truth in zip(answers, truths, strict=True)], bool)
    kinds = right & ~declined, ~right & ~declined, declined
    return Outcomes(*(pass_rate(kind, groups) for kind in kinds))


def choose_threshold(confidence: ArrayLike, right: ArrayLike, max_error: float) -> float:
    """The lowest threshold at which at most `max_error` of the answers kept are wrong.

    An answer is kept if its confidence is at least the threshold. Infinity means that none may be.
    Choose on one set of questions and report on another, where the error may be a little higher.

    Args:
        confidence: For each answer, the model's probability that it is right, from 0 to 1.
        right: True or false for each answer, in the same order.
        max_error: The share of the kept answers that may be wrong, from 0 to 1.

    Returns:
        One of the confidences, or infinity. Decline to answer below it.
    """
    confidence, right = check_answers(confidence, right)
    check_number("max_error", max_error, 0, 1)
    order = np.argsort(-confidence)
    ranked, error = confidence[order], np.cumsum(~right[order]) / np.arange(1, len(order) + 1)
    can_cut = np.append(ranked[1:] < ranked[:-1], True)  # equal confidences stay together
    return float(ranked[can_cut & (error <= max_error)].min(initial=math.inf))
