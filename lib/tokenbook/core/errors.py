"""The errors that a user can cause, and the validation of settings."""

import math
import numbers
import warnings
from collections.abc import Collection


class TokenbookError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class InputError(TokenbookError, ValueError):
    """A file, a text or a setting cannot be used as given."""


class WindowError(InputError):
    """More tokens were asked for than the window or the cache holds."""


class FormatError(TokenbookError, ValueError):
    """A stored model, tokenizer or run is damaged or of an unsupported kind."""


class DownloadError(TokenbookError):
    """A model or corpus is not cached and could not be fetched."""


class DivergedError(TokenbookError):
    """Training produced a loss or a gradient that is not a finite number."""


class TokenbookWarning(UserWarning):
    """Work goes on, but something was guessed, skipped or lost."""


def warn(message: str) -> None:
    """Issue a `TokenbookWarning`."""
    warnings.warn(message, TokenbookWarning, stacklevel=3)


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and low <= int(value) <= high):  # type: ignore[call-overload]
        span = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def check_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Refuse anything but a finite number from `low` to `high`."""
    if not (
        isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high
    ):
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be a finite number {span}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse anything but one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_seed(seed: object) -> None:
    """Refuse a seed that does not fit JAX's 32 bits."""
    check_integer("seed", seed, 0, 2**32 - 1)
