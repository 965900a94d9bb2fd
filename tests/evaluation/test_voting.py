import random

import pytest

from tokenbook.core.errors import InputError
from tokenbook.evaluation.voting import Vote, vote


def test_the_winner_is_the_earliest_of_the_commonest():
    rng = random.Random(0)
    for _ in range(300):
        answers = rng.choices([None, 0, "", "北京", (1, 2)], k=rng.randint(1, 7))
        given = [answer for answer in answers if answer is not None]
        best = max(given, key=given.count, default=None)
        assert vote(iter(answers)) == Vote(best, given.count(best) / len(answers))


def test_abstentions_cannot_win_but_lower_the_share():
    assert vote([None, None, None, 7]) == (7, 0.25)
    assert vote([None, None]) == (None, 0.0)


@pytest.mark.parametrize(
    ("answers", "message"), [([], "no answers"), ("abc", "one text"), ([[1]], "hashable")]
)
def test_bad_answers_are_refused(answers, message):
    with pytest.raises(InputError, match=message):
        vote(answers)


def test_missing_answers_from_a_table_cannot_win_and_counts_are_refused():
    missing = float("nan")
    assert vote([missing, missing, missing, "7"]) == ("7", 0.25)
    with pytest.raises(InputError, match="not a dict"):
        vote({"7": 1, "9": 5})
