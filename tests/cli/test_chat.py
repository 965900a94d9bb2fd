import io
import re

import pytest

from support import random_lm
from tokenbook.cli import main


def test_each_turn_reports_what_was_resent_and_found(tmp_path, monkeypatch, capsys):
    random_lm().save(tmp_path)
    typed = "\ufeff你好，世界？\r\n\n" + "x" * 700 + "\nAnd then?\n/new\nBye\n/quit\nunread\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    with pytest.raises(SystemExit) as stop:
        main(["chat", f"--model={tmp_path}", "--max-new-tokens=5"])
    out, err = capsys.readouterr()
    turns = re.findall(r"sent (\d+) tokens: (\d+) resent, (\d+) found", out)
    first, second, third = (tuple(map(int, turn)) for turn in turns)
    assert first == (len("User: 你好，世界？\nAssistant:".encode()), 0, 0)
    assert second[1:] == (second[0] - len("User: And then?\nAssistant:"), 32)
    assert third == (len("User: Bye\nAssistant:"), 0, 0)
    assert stop.value.code == 0 and "no chat template" in err and "Not sent" in err


@pytest.mark.parametrize(("typed", "replies", "code"), [("a\n?\nb\n", 2, 0), ("?\nb\n", 0, 1)])
def test_a_template_that_fails_costs_no_conversation(
    tmp_path, monkeypatch, capsys, typed, replies, code
):
    lm = random_lm()
    lm.tokenizer.chat_template = "{% for m in messages %}{{ 1 / (m.content != '?') }}{% endfor %}"
    lm.save(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    with pytest.raises(SystemExit) as stop:
        main(["chat", f"--model={tmp_path}", "--max-new-tokens=5"])
    out, err = capsys.readouterr()
    assert (out.count("[sent"), stop.value.code) == (replies, code) and "template failed" in err
