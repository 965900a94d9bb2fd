"""Majority voting (self-consistency): ask several times, and keep the commonest answer."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Generic, NamedTuple, TypeVar

from tokenbook.core.errors import InputError

Answer = TypeVar("Answer", bound=Hashable)


class Vote(NamedTuple, Generic[Answer]):
    """The winner, or None if all abstained, and its share of all the tries."""

    answer: Answer | None
    share: float


def is_missing(answer: object) -> bool:
    """Whether no answer was given. A table that was read from a file has NaN for None."""
    return answer is None or (isinstance(answer, Real) and answer != answer)


def vote(answers: Iterable[Answer | None]) -> Vote[Answer]:
    """The commonest answer. A tie goes to the answer that came first.

    None or NaN is an abstention: it cannot win, but it is a try, and lowers the winner's share.

    Args:
        answers: Each try's answer to one question, as text, a number or anything else hashable.
            Only equal answers count together, so put them in one form first.

    Returns:
        A named tuple of the winning `answer` and its `share` of all the tries, from 0 to 1. They
        are None and 0 if every try abstained.
    """
    if isinstance(answers, str | bytes):
        raise InputError("Give a list of answers to vote on, not one text.")
    if isinstance(answers, Mapping):
        raise InputError("Give a list with every try's answer, not a dict or counts.")
    tries = [None if is_missing(answer) else answer for answer in answers]
    if not tries:
        raise InputError("There are no answers to vote on.")
    try:
        counts = Counter(answer for answer in tries if answer is not None)
    except TypeError as error:
        raise InputError(f"Answers must be hashable, like text or tuples: {error}.") from error
    if not counts:
        return Vote(None, 0.0)
    winner, votes = counts.most_common(1)[0]  # equal counts stay in the order of arrival
    return Vote(winner, votes / len(tries))
