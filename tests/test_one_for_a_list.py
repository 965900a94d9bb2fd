"""A string where a list is expected is never taken as a list of its characters."""

import pytest

from tokenbook.core import InputError
from tokenbook.course import content
from tokenbook.course.grading import grade_notebook
from tokenbook.course.grading.grades import write_csv
from tokenbook.tokenization import BytePairTokenizer
from tokenbook.training import token_stream
from tokenbook.workflows import count_tokens


def test_a_string_is_one_document():
    tokenizer = BytePairTokenizer([])
    assert token_stream(tokenizer, "ab").tolist() == [tokenizer.eos_id, 97, 98]


@pytest.mark.parametrize("arguments", [("/notes.txt", ["gpt2"]), (["notes.txt"], "gpt2")])
def test_counting_asks_for_lists(arguments):
    with pytest.raises(InputError, match="lists"):
        count_tokens(*arguments)


def test_a_set_is_chosen_by_its_number(tmp_path):
    blank = content.content_root() / "exercises" / "12_scaling_out.ipynb"
    assert grade_notebook(blank, only="12").checks and grade_notebook(blank, only=["12"]).checks
    assert not grade_notebook(blank, only=["1", "2"]).checks
    write_csv([grade_notebook(blank)], str(tmp_path / "grades.csv"))
    assert "12_scaling_out" in (tmp_path / "grades.csv").read_text(encoding="utf-8")
