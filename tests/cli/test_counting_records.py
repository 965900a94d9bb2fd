"""`count` and `audit` on records. With a token for each byte, the counts can be done by hand."""

import json
from pathlib import Path

import pytest

from tokenbook.cli import main
from tokenbook.tokenization import BytePairTokenizer

TEMPLATES = {
    "every": "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}",
    "first": "{% if messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}"
    "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}",
    "tools": "{{ tools | tojson if tools }}{% for m in messages %}{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}",
}
ASK = {"role": "user", "content": "几点?"}
RULES = {"role": "system", "content": "Be brief. " * 180}
TOOLS = [{"type": "function", "function": {"name": "timetable"}}]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, template in TEMPLATES.items():
        tokenizer = BytePairTokenizer([])
        tokenizer.chat_template = template
        tokenizer.save(name)

    def call(arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments.split())
        out, err = capsys.readouterr()
        return stop.value.code, json.loads(out) if "--json" in arguments and out else out, err

    return call


def write(name, *records):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(map(json.dumps, records)), encoding="utf-8")


def test_count_and_audit_agree_on_jsonl_json_and_csv(run):
    chats = [{"id": n, "messages": [ASK], "response": "九点"} for n in range(3)]
    write("a.jsonl", *chats), write("a.json", chats)
    Path("a.csv").write_text("Question;Answer\n" + "几点?;九点\n" * 3, encoding="utf-8")
    for name in "a.jsonl", "a.json", "a.csv":
        _, counted, err = run(f"count {name} --tokenizer every --tokenizer first --json")
        _, audited, _ = run(f"audit {name} --old every --new first --json")
        expected = [3 * len(text.encode()) for text in ("user:几点?;九点", "几点?九点")]
        assert list(counted["tokens"].values()) == expected
        assert [audited["old_tokens"], audited["new_tokens"]] == expected
        assert audited["readings"] == err.splitlines() and "3 records" in err


def test_field_and_raw(run):
    write("a.jsonl", {"text": "abc", "title": "de"})
    for flag, tokens in {"": 3, "--field title": 2, "--raw": 30}.items():
        assert run(f"count a.jsonl --tokenizer every --json {flag}")[1]["tokens"]["every"] == tokens
        assert (
            run(f"audit a.jsonl --old every --new every --json {flag}")[1]["new_tokens"] == tokens
        )


@pytest.mark.parametrize("tools", [{"tools": TOOLS}, {"functions": [TOOLS[0]["function"]]}])
def test_tools_and_the_system_message_both_count(run, tools):
    write("a.jsonl", {"messages": [RULES, ASK]} | tools)
    result = run("audit a.jsonl --old tools --new first --json")[1]
    whole = len(json.dumps(TOOLS)) + 1800 + 7
    assert (result["old_tokens"], result["new_tokens"]) == (whole, whole + len("\n\n"))
    assert [note.split()[0] for note in result["notes"]] == ["first", "The"]


def test_a_call_counts_whether_or_not_the_template_knows_calls(run):
    call = {"name": "save", "arguments": {"note": "key " * 250}}
    asking = {"role": "assistant", "content": None, "function_call": call}
    write("a.jsonl", [ASK, asking, {"role": "function", "content": "done"}])
    result = run("audit a.jsonl --old tools --new first --json")[1]
    assert result["old_tokens"] == 7 + len(json.dumps(call["arguments"])) + 4
    assert result["new_tokens"] == 7 + len(json.dumps(call)) + 4


def test_what_a_template_drops_is_reported(run):
    write("a.jsonl", [ASK | {"name": "Li"}], [ASK, RULES, ASK])
    status, result, _ = run("audit a.jsonl --old every --new first --json --max-token-increase 9")
    dropped = {
        "name": "a.jsonl:2",
        "reason": "With first: The chat template drops message 2 (system).",
    }
    assert (status, result["documents"], result["unreadable"]) == (3, 1, [dropped])
    assert 'leaves the "name"' in result["notes"][0]
    _, counted, err = run("count a.jsonl --tokenizer first --json")
    assert counted["unreadable"] == [dropped] and dropped["reason"] in err


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("", 0),
        ("--max-token-increase 50", 3),
        ("--max-cost-increase 50", 3),
        ("--max-newly-overflowing 5 --window 99", 3),
        ("--max-token-increase 50 --max-unreadable 1", 0),
    ],
)
def test_a_gate_fails_on_what_it_did_not_read(run, flags, status):
    write("a.jsonl", {"text": "fine"}, {"txt": "lost"})
    assert run(f"audit a.jsonl --old every --new every {flags}")[0] == status


def test_a_gate_sees_through_a_link_to_a_folder(run):
    write("docs/a.jsonl", "short"), write("shelf/b.jsonl", "long " * 9)
    Path("docs/more").symlink_to("../shelf")
    flags = "--old-window 99 --window 9 --max-newly-overflowing 0 --json"
    status, result, _ = run(f"audit docs --old every --new every {flags}")
    assert (status, result["newly_overflowing"]) == (3, ["docs/more/b.jsonl:1"])


def test_the_report_parts_the_tokenizer_from_the_price(run):
    write("a.jsonl", [{"role": "user", "content": "x" * 6}])  # 6 tokens, and then 12
    sheet = "[dear]\ninput = 10\noutput = 10\n[cheap]\ninput = 1\noutput = 1\n"
    Path("p.toml").write_text(sheet, encoding="utf-8")
    flags = "--prices p.toml --old-price dear --new-price cheap --max-cost-increase 0 --html r.html"
    status, result, _ = run(f"audit a.jsonl --old first --new every {flags} --json")
    assert status == 0
    assert result["cost_change"] == pytest.approx({"tokenizer": 60e-6, "price": -108e-6})
    page = Path("r.html").read_text("utf-8")
    for words in (
        "The cost falls by 80.0%. At the old price it rises by 100.0%.",
        "every threshold is met",
        "<td>+100.0%</td>",
        "<td>-90.0%</td>",
        "old, 10 in and 10 out (&#34;dear&#34;)",
        "new, 1 in and 1 out (&#34;cheap&#34;)",
        "JSONL: 1 record, from messages",
    ):
        assert words in page
