"""Evaluation: metrics for a model's answers, and defences against wrong ones."""

from tokenbook.evaluation.abstention import choose_threshold, outcomes
from tokenbook.evaluation.calibration import calibration_error, reliability
from tokenbook.evaluation.grounding import is_supported, unsupported
from tokenbook.evaluation.rates import Estimate, paired_gain, pass_rate
from tokenbook.evaluation.routing import Trial, cascade, fit_threshold
from tokenbook.evaluation.voting import vote

__all__ = [
    "Estimate",
    "Trial",
    "calibration_error",
    "cascade",
    "choose_threshold",
    "fit_threshold",
    "is_supported",
    "outcomes",
    "paired_gain",
    "pass_rate",
    "reliability",
    "unsupported",
    "vote",
]
