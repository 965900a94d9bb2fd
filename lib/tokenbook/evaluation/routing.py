"""Model routing and cascades: ask the small model, and pass on the cases that it is unsure of.

Run both models once on some cases, and every way to route them can be scored without running either
again. Fit a threshold on one `Trial`, and judge it on another.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from tokenbook.core.errors import InputError, check_number
from tokenbook.evaluation.rates import check_outcomes


class Trial:
    """What both models did on the same cases. A cost is one number, or one for each case.

    `confidence` is the small model's, on any scale on which more is surer.

    Args:
        confidence: A finite number for each case, such as the log-probability of the small model's
            answer.
        small_right: True or false for each case: whether the small model's answer was right.
        large_right: The same for the large model, in the same order.
        small_cost: What it costs to put a case to the small model, in any unit, such as dollars or
            seconds. It may not be negative.
        large_cost: The same for the large model, in the same unit.
    """

    def __init__(
        self,
        confidence: ArrayLike,
        small_right: ArrayLike,
        large_right: ArrayLike,
        small_cost: ArrayLike,
        large_cost: ArrayLike,
    ) -> None:
        self.small_right, self.large_right = map(check_outcomes, (small_right, large_right))
        cases = len(self.small_right)
        if len(self.large_right) != cases:
            raise InputError(
                f"The models must try the same cases, but have {cases} and {len(self.large_right)}."
            )
        if not np.ndim(confidence):
            raise InputError("confidence needs one number for each case.")
        self.confidence = _for_each_case("confidence", confidence, cases)
        self.small_cost = _for_each_case("small_cost", small_cost, cases)
        self.large_cost = _for_each_case("large_cost", large_cost, cases)
        if min(self.small_cost.min(), self.large_cost.min()) < 0:
            raise InputError("A cost cannot be negative.")


@dataclass(frozen=True)
class Routed:
    """For each case, whether the large model answered and whether rightly. `cost` is the mean."""

    to_large: np.ndarray
    right: np.ndarray
    cost: float


def cascade(trial: Trial, threshold: float) -> Routed:
    """The small model answers every case. Below `threshold`, the large one's answer replaces it.

    Args:
        trial: Both models' results on the cases to score.
        threshold: The lowest confidence at which the small model's answer stands, as from
            `fit_threshold`. Infinity passes every case on.

    Returns:
        An object with `to_large` and `right`, each a boolean array with an entry for each case, and
        `cost`, the mean for a case. A case that is passed on pays for both models.
    """
    if not isinstance(threshold, Real) or np.isnan(threshold):
        raise InputError(f"threshold must be a number, not {threshold!r}.")
    unsure = trial.confidence < threshold
    right = np.where(unsure, trial.large_right, trial.small_right)
    return Routed(unsure, right, float(np.mean(trial.small_cost + unsure * trial.large_cost)))


def fit_threshold(trial: Trial, accuracy: float) -> float:
    """The lowest threshold, and so the cheapest, whose cascade reaches `accuracy` on `trial`.

    It is one of the confidences, or infinity if every case must be passed on.

    Args:
        trial: The cases to fit on. Judge the threshold on others, where it may do a little worse.
        accuracy: The share of the cases that must be answered rightly, from 0 to 1.

    Returns:
        The threshold to give to `cascade`.

    Raises:
        InputError: No threshold reaches `accuracy`. The message gives the best that one does.
    """
    check_number("accuracy", accuracy, 0, 1)
    levels, level_of = np.unique(trial.confidence, return_inverse=True)  # ties move together
    gains = np.bincount(level_of, trial.large_right.astype(int) - trial.small_right)
    reached = (trial.small_right.sum() + np.append(0, gains.cumsum())) / len(level_of)
    if reached.max() < accuracy:
        raise InputError(
            f"No threshold reaches an accuracy of {accuracy:g}. The best gives {reached.max():g}."
        )
    return float(np.append(levels, np.inf)[np.argmax(reached >= accuracy)])


def route(trial: Trial, to_large: ArrayLike) -> Routed:
    """Send each case straight to one model, and pay for that one only."""
    chosen = check_outcomes(to_large)
    if len(chosen) != len(trial.confidence):
        raise InputError(f"There are {len(trial.confidence)} cases and {len(chosen)} choices.")
    right = np.where(chosen, trial.large_right, trial.small_right)
    return Routed(chosen, right, float(np.where(chosen, trial.large_cost, trial.small_cost).mean()))


def route_in_order(trial: Trial, order: ArrayLike, cost: float) -> Routed:
    """Send cases straight to the large model, in `order`, while the mean cost is within `cost`.

    With a shuffled order this is the baseline that a router must beat: chance, at the same cost.
    """
    queue, cases = np.asarray(order), len(trial.confidence)
    if queue.dtype.kind not in "iu" or sorted(np.atleast_1d(queue).tolist()) != [*range(cases)]:
        raise InputError(f"order must hold each whole number from 0 to {cases - 1} once.")
    check_number("cost", cost, float(trial.small_cost.mean()))
    extra = (trial.large_cost - trial.small_cost)[queue].cumsum() / cases
    within = trial.small_cost.mean() + extra <= cost * (1 + 1e-9)  # rounding must not lose a case
    to_large = np.zeros(cases, bool)
    to_large[queue] = np.logical_and.accumulate(within)
    return route(trial, to_large)


def oracle(trial: Trial) -> Routed:
    """The limit for any router: it uses the large model only where that alone is right."""
    return route(trial, trial.large_right & ~trial.small_right)


def _for_each_case(name: str, values: ArrayLike, cases: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers.")
    if array.shape not in ((), (cases,)):
        raise InputError(f"There are {cases} cases, and {name} has shape {array.shape}.")
    return np.broadcast_to(array.astype(float), cases)
