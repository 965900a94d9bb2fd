import csv
import io
import json
import random

import pytest

from tokenbook import TokenbookWarning
from tokenbook.core import InputError
from tokenbook.data import read_corpus
from tokenbook.data.records import Options, RecordFile

ASK = "你好，请问今天下午几点开会？\u2028"
HI = {"role": "user", "content": ASK}
BYE = {"role": "assistant", "content": "b"}
RULES = {"role": "system", "content": "s"}
TOOL = {"type": "function", "function": {"name": "f"}}
CALL = {"type": "function", "function": {"name": "f", "arguments": {"城": 1}}}
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
TEXTS = ["工作从九点开始。", 'She said "no"; he left.\nThen, it rained.', "Bring the spare key."]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]


@pytest.fixture
def read(tmp_path):
    def read(data, name="log.jsonl", **options):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        file = RecordFile(tmp_path / name, Options(**options))
        return list(file), file

    return read


def jsonl(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def table(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


NOTES = ["It fails here", "Why is that"]
CELLS = [["id", "text"], *enumerate(TEXTS)]
OPENAI_CALL = {"name": "f", "arguments": '{"\\u57ce": 1}'}


@pytest.mark.parametrize(
    ("line", "prompt", "reply"),
    [
        ({"messages": [HI, BYE]}, [HI], BYE),
        ([HI], [HI], None),
        ({"body": {"messages": [HI]}}, [HI], None),
        ({"body": [HI, BYE]}, [HI], BYE),
        ({"messages": [HI], "response": "b"}, [HI], BYE),
        ({"messages": [HI], "response": BYE}, [HI], BYE),
        ({"messages": [HI], "choices": [{"index": 0, "message": BYE}]}, [HI], BYE),
        ({"request": {"messages": [HI]}, "response": {"choices": [{"message": BYE}]}}, [HI], BYE),
        ({"body": [HI], "response": {"body": {"choices": [{"text": "b"}]}}}, [HI], BYE),
        ({"messages": [HI, BYE], "response": "c"}, [HI, BYE], BYE | {"content": "c"}),
        ({"messages": json.dumps([HI, BYE]), "text": None}, [HI], BYE),
        ({"conversations": [{"from": "human", "value": ASK}]}, [HI], None),
        ({"contents": [{"role": "user", "parts": [{"text": ASK}]}]}, [HI], None),
        ([{"Role": " User", "content": [{"type": "text", "text": ASK}]}], [HI], None),
        ([HI, {"role": "assistant", "content": None, "tool_calls": [CALL]}], [HI], CALLING),
        ([HI, {"role": "assistant", "function_call": OPENAI_CALL}], [HI], CALLING),
        (
            [HI, BYE | {"content": [{"type": "tool_use", "name": "f", "input": {"城": 1}}]}],
            [HI],
            CALLING,
        ),
        (
            [HI | {"content": [{"type": "tool_result", "tool_use_id": "1", "content": "r"}]}],
            [{"role": "tool", "content": "r", "tool_call_id": "1"}],
            None,
        ),
        (
            {
                "instructions": "s",
                "input": [HI],
                "output": [{"type": "function_call"} | OPENAI_CALL],
            },
            [RULES, HI],
            CALLING,
        ),
        ({"system": "s", "messages": [HI]}, [RULES, HI], None),
        ({"instruction": ASK, "input": "", "output": "b"}, [HI], BYE),
        ({"instruction": "a", "input": "c", "output": "b"}, [HI | {"content": "a\n\nc"}], BYE),
        ({"instruction": ASK, "output": "b", "history": [[ASK, "b"]]}, [HI, BYE, HI], BYE),
        ({"question": ASK, "answer": 42}, [HI], BYE | {"content": "42"}),
        ({"prompt": [HI], "completion": [BYE]}, [HI], BYE),
        ({"prompt": "a", "completion": "b"}, "a", BYE),
        ({"text": "a", "response": "b"}, "a", BYE),
        ({"instruction": "a", "output": "b", "text": "a b"}, "a b", None),
        ({"text": "a", "id": 3}, "a", None),
        ({"body": "a"}, "a", None),
        ("a", "a", None),
    ],
)
def test_the_shapes_of_a_record(read, line, prompt, reply):
    (record,), file = read(json.dumps(line))
    assert (record.prompt, record.reply, file.unreadable) == (prompt, reply, [])


@pytest.mark.parametrize(
    "tools", [{"tools": [TOOL]}, {"functions": [TOOL["function"]]}, {"tools": json.dumps([TOOL])}]
)
def test_tools_have_one_form(read, tools):
    (record,), _ = read(json.dumps({"messages": [HI]} | tools))
    assert record.tools == [TOOL]


FORMS = {
    "escaped.jsonl": jsonl(ROWS),
    "array.JSON": json.dumps(ROWS, indent=1),
    "array.jsonl": json.dumps(ROWS, indent=1),
    "lines.json": jsonl(ROWS),
    "lines.txt": jsonl(ROWS),
    "indented.jsonl": jsonl(ROWS, indent=2),
    "joined.jsonl": "".join(f"\ufeff{json.dumps(row)},\n" for row in ROWS),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "splits.json": json.dumps({"train": ROWS[:2], "test": ROWS[2:]}),
    "keyed.json": json.dumps(dict(enumerate(ROWS))),
    "columns.json": json.dumps({"id": [1, 2, 3], "text": TEXTS}),
    "pandas.json": json.dumps({"text": dict(enumerate(TEXTS))}),
    "nested.jsonl": jsonl({"id": "a-1", "page": {"正文": text}} for text in TEXTS),
    "commas.csv": table(CELLS),
    "semicolons.csv": "sep=;\n" + table(CELLS, delimiter=";") + ";\n;\n",
    "tabs.tsv": table(CELLS, delimiter="\t"),
    "titled.csv": "Export, May\n\n" + table([["ID ", "Text "], *CELLS[1:]]),
    "spaced.csv": "id, text\n" + "".join(f"1, {table([[text]])}" for text in TEXTS),
    "fenced.json": f"```json\n{json.dumps(ROWS)}\n```\n",
    "totals.csv": table([*CELLS, ["Total", ""]]),
    "unusual.csv": table([["编号", "评论"], *CELLS[1:]]),
    "headless.csv": table(CELLS[1:]),
    "column.csv": table([["text"], *zip(TEXTS)]),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_same_texts_in_every_form(read, name):
    records, file = read(FORMS[name], name)
    assert ([record.text for record in records], file.unreadable) == (TEXTS, [])


def test_tables_read_as_the_csv_module_wrote_them(read):
    rng = random.Random(0)
    pieces = ["the", " ", ",", ";", "\t", "|", '"', "\n", "诗", "text", "1"]
    for _ in range(150):
        columns = rng.sample(["id", "note", "tag"], rng.randrange(4))
        columns.insert(place := rng.randint(0, len(columns)), "text")
        rows = [
            ["x" + "".join(rng.choices(pieces, k=rng.randrange(8))) for _ in columns]
            for _ in range(rng.randint(1, 6))
        ]
        text = table([columns, *rows], delimiter=rng.choice(",;\t"), quoting=rng.choice([0, 1]))
        records, _ = read(text, "a.csv")
        assert [record.text for record in records] == [row[place] for row in rows], text


@pytest.mark.parametrize(
    ("name", "text", "texts"),
    [
        ("a.tsv", 'id\ttext\n1\t"No," he said.\n2\t"Yes\n', ['"No," he said.', '"Yes']),
        ("a.csv", "text\nOne, two\nthree\n", ["One, two", "three"]),
        ("a.csv", "id,text\n1," + "long " * 50_000, ["long " * 50_000]),
        ("a.csv", "title,story\nA day out,We went by ferry\n", ["A day out\nWe went by ferry"]),
        ("a.csv", "kind,note\nbug,It fails here\nquestion,Why is that\n", NOTES),
        ("a.csv", "Document,,\nid,day,text\n1,2,a\n3,4,b\n", ["a", "b"]),
        ("a.csv", "text,system,tools,conversation\na,Linux,hammer,c-1\n", ["a"]),
        ("a.csv", table([["messages"], [[HI]]]), [f"User: {ASK}\n"]),
        ("a.json", json.dumps({"messages": {"0": [HI]}}), [f"User: {ASK}\n"]),
        ("a.json", json.dumps({"name": "group", "messages": ROWS}), TEXTS),
        ("a.json", json.dumps({"id": 1, "article": TEXTS[0]}), TEXTS[:1]),
        ("a.csv", "id,text\n", []),
        ("a.json", "[]", []),
    ],
    ids=range(13),
)
def test_files_written_by_hand(read, name, text, texts):
    records, file = read(text, name)
    assert ([record.text for record in records], file.unreadable) == (texts, [])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_log_reads_the_same_however_it_was_saved(read, monkeypatch, saved_as, end, streamed):
    if streamed:
        monkeypatch.setattr("tokenbook.data.records.STREAM_BYTES", 41)
    text = end.join([json.dumps([HI], ensure_ascii=False), "", " ", json.dumps([HI])])
    records, _ = read(text.encode(saved_as), encoding="gb18030" if saved_as == "gb18030" else None)
    assert [(r.name[-2:], r.prompt) for r in records] == [(":1", [HI]), (":4", [HI])]


def test_each_bad_line_is_named_and_the_next_is_read(read, monkeypatch):
    monkeypatch.setattr("tokenbook.data.jsonfiles.MAX_RECORD_BYTES", 50_000)
    bad = {
        b'{"text": "cut': "not valid JSON",
        b"[" * 40_000: "not valid JSON",
        b'{"text": "\xff"}': "not UTF-8",
        b'{"text": "\\ud83d"}': "surrogate",
        b"7": "not a JSON object",
        b'{"txt": "a b c"}': "fields are: txt",
        b'{"messages": []}': "not empty",
        b'[{"content": "a"}]': '"role"',
        b'[{"role": "user", "content": [{"type": "image_url"}]}]': "other than text",
        b'[{"role": "user", "tool_calls": [1]}]': 'needs a "name"',
        b'{"prompt": "a", "response": {"data": "b"}}': '"response" holds no text',
        b"x" * 120_000: "over the limit",
    }
    records, file = read(b"".join(line + '\n{"text": "好"}\n'.encode() for line in bad))
    assert [record.text for record in records] == ["好"] * len(bad)
    for i, (item, cause) in enumerate(zip(file.unreadable, bad.values(), strict=True)):
        assert item.name.endswith(f":{2 * i + 1}") and cause in item.reason


def test_no_json_value_crashes_the_reader_or_vanishes(read):
    rng = random.Random(0)
    keys = "messages role content text type prompt response choices body tools tool_calls name"
    keys += " function history instruction input system value from thinking x"
    leaves = [
        None,
        1,
        True,
        "",
        "user",
        "tool",
        "tool_use",
        "tool_result",
        "some words here",
        "[1]",
    ]

    def value(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([*leaves, HI, [HI], [HI, BYE]])
        if rng.random() < 0.4:
            return [value(depth - 1) for _ in range(rng.randrange(3))]
        return {key: value(depth - 1) for key in rng.sample(keys.split(), rng.randrange(6))}

    for field in None, "messages.content":
        records, file = read(jsonl(value(4) for _ in range(3000)), field=field)
        names = [item.name for item in (*records, *file.unreadable) if item.name != str(file.path)]
        assert sorted(int(name.rpartition(":")[2]) for name in names) == [*range(1, 3001)]
        assert len(records) > 20
    for _ in range(200):
        records, file = read(json.dumps(value(3)), "a.json")
        assert len(records) == file.records


def test_bad_tables_name_the_line(read):
    records, file = read("id,text\n1,One, two\n2,ok\n3\n", "a.csv")
    assert [record.text for record in records] == ["ok"]
    assert [item.name[-2:] for item in file.unreadable] == [":2", ":4"]
    assert "3 cells" in file.unreadable[0].reason
    records, file = read('id,text\n1,ok\n2,"never closed\n3,swallowed\n', "a.csv")
    assert not records and "quote after line 2" in file.unreadable[0].reason


def test_deep_nesting_is_a_message_at_every_depth(read):
    for depth in range(200, 1100, 50):
        records, file = read('{"body":' * depth + '"a b c"' + "}" * depth, "a.json")
        assert [record.text for record in records] == ["a b c"] or file.unreadable


def test_a_role_is_recognised_or_named(read):
    (record,), file = read(json.dumps([HI | {"role": "ＵＳＥＲ:"}, BYE | {"role": "asistant"}]))
    assert [turn["role"] for turn in record.prompt] == ["user", "asistant"]
    assert file.summary.endswith("Unusual roles, kept as they are: asistant")


def test_what_is_left_out_is_named(read):
    line = '{"id": 7, "messages": [{"role": "user", "content": "abc", "content": "de", "x": 0}]}'
    assert read(line)[1].summary == (
        "JSONL: 1 record, from messages. "
        "Left out: id, messages.content (3), messages.x (57% of the characters)"
    )
    assert "1 row above the header" in read(FORMS["titled.csv"], "a.csv")[1].summary
    assert "Left out: id, version" in read(FORMS["wrapped.json"], "a.json")[1].summary


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "x,y\n1,2\n"), ("a.json", '{"name": "app"}'), ("a.txt", "{a}")]
)
def test_a_file_with_no_records_is_plain_text(read, name, text):
    (record,), file = read(text, name)
    assert record.text == text and file.summary.startswith("plain text")


def test_a_usual_name_cannot_hide_the_real_text(read):
    rows = jsonl([{"text": "Title", "article": "Many more words than that."}])
    (doubt,) = read(rows)[1].unreadable
    assert 'such as "article"' in doubt.reason
    assert not read(rows, field="text")[1].unreadable


def test_field_chooses(read):
    row = {"text": "a", "Title": "b", "meta": {"tags": ["c", "d"]}, "log": [HI, BYE], "x, y": "e"}
    for field, prompt in {
        "title": "b",
        "title, text": "b\na",
        "meta.tags": "c\nd",
        "log": [HI],
        "x, y": "e",
    }.items():
        for name, data in ("a.jsonl", jsonl([row])), ("a.json", json.dumps([row])):
            assert read(data, name, field=field)[0][0].prompt == prompt
    for field in "titel", "text,titel":
        records, file = read(jsonl([row]), field=field)
        assert (
            not records and 'no "titel". Its fields are: text, Title' in file.unreadable[0].reason
        )


def test_a_corpus_holds_the_texts_and_says_how_it_was_read(tmp_path):
    contents = {
        "a.jsonl": jsonl(ROWS),
        "b.json": json.dumps([[HI, BYE], {"prompt": "2+2=", "completion": " 4"}]),
        "c.txt": "plain",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    corpus = read_corpus([tmp_path])
    assert corpus.documents == (*TEXTS, f"User: {ASK}\nAssistant: b\n", "2+2= 4", "plain")
    assert "a.jsonl as JSONL: 3 records, from text. Left out: id" in corpus.readings[0]
    assert read_corpus([tmp_path], raw=True).documents == tuple(contents.values())
    with pytest.raises(InputError, match="cannot go with --raw"):
        read_corpus([tmp_path], field="text", raw=True)
    with pytest.raises(InputError, match=r'No record of .* no "body"'):
        read_corpus([tmp_path / "a.jsonl"], field="body")
    (tmp_path / "d.jsonl").write_text('{"text": "ok"}\n{"text": "cu', encoding="utf-8")
    with pytest.warns(TokenbookWarning, match=r"d\.jsonl:2\. It is not valid JSON"):
        assert read_corpus([tmp_path]).documents[-1] == "ok"
