"""Chat templates render as `transformers` 5.27 rendered them, and cannot run away."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tokenbook import load_tokenizer
from tokenbook.core import FormatError, InputError
from tokenbook.tokenization import BytePairTokenizer, template_pool
from tokenbook.tokenization.transcript import chat_ids
from tokenizer_layouts import CHATML, byte_level, loaded, user

TOOLS = [{"name": "天气", "about": "<b>"}]
CALL = {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": {"n": 1}}]}


def rendered(template, messages=None, **options):
    tokenizer = BytePairTokenizer([])
    tokenizer.chat_template = template
    return tokenizer.decode(tokenizer.encode_chat(messages or user("hi"), **options))


@pytest.mark.parametrize(
    ("template", "options", "expected"),
    [
        ("a {%- generation -%} {{ messages[0].content }} {%- endgeneration %}.", {}, "ahi."),
        ("{% set x = 1 %}{% generation %}{% set x = 2 %}{% endgeneration %}{{ x }}", {}, "1"),
        ("{{ tools is not none }} {{ documents is none }}", {}, "False True"),
        ("{{ tools | tojson }}", {"tools": TOOLS}, '[{"name": "天气", "about": "<b>"}]'),
        ("{{ ['天'] | tojson(true, 1) }}", {}, '[\n "\\u5929"\n]'),
        ("{% for i in range(9) %}{{ i }}{% break %}{% endfor %}{{ eos_token[2:5] }}", {}, "0end"),
        ("{{ add_generation_prompt }}", {"add_reply": False}, "False"),
        (
            "{{ 'content' in messages[0] }} {{ messages[0].tool_calls[0].arguments.n + 1 }}",
            {"messages": [CALL]},
            "False 2",
        ),
        (
            "{{ messages[0].reasoning_content }}{{ messages[0].thinking }}",
            {"messages": [{"role": "assistant", "content": "", "reasoning": "r"}]},
            "rr",
        ),
    ],
)
def test_templates_render_as_in_transformers(template, options, expected):
    assert rendered(template, **options) == expected


def test_a_template_is_told_the_date():
    before, year, after = datetime.now(), rendered("{{ strftime_now('%Y') }}"), datetime.now()
    assert before.year <= int(year) <= after.year


def test_a_template_for_text_takes_no_content_and_text_parts():
    parts = user([{"type": "text", "text": "你"}, {"type": "text", "text": "好"}])
    plain = [*user("你好"), {"role": "assistant", "content": ""}]
    assert rendered(CHATML, [*parts, CALL]) == rendered(CHATML, plain)
    with pytest.raises(FormatError, match="TypeError"):
        rendered(CHATML, user([{"type": "image"}]))


def test_a_transcript_holds_tools_and_calls():
    tokenizer = BytePairTokenizer([])
    assert tokenizer.decode(chat_ids(tokenizer, [CALL], tools=[{"name": "天气"}])) == (
        'Tools: [{"name": "天气"}]\nAssistant: [{"name": "f", "arguments": {"n": 1}}]\nAssistant:'
    )


@pytest.mark.parametrize("in_files", [False, True])
def test_the_template_for_tools_is_chosen_and_saved(tmp_path, in_files):
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    loaded(byte_level(), tmp_path, chat_template="overruled" if in_files else named)
    if in_files:
        (tmp_path / "chat_template.jinja").write_text("plain\r\n", encoding="utf-8-sig")
        (tmp_path / "additional_chat_templates").mkdir()
        (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("tools")
    load_tokenizer(tmp_path).save(tmp_path / "saved")
    for tokenizer in map(load_tokenizer, (tmp_path, tmp_path / "saved")):
        prompts = [tokenizer.encode_chat(user("a"), tools=tools) for tools in (None, TOOLS)]
        assert list(map(tokenizer.decode, prompts)) == ["plain", "tools"]


def test_bad_chats_are_named():
    endless = []
    endless.append(endless)
    with pytest.raises(InputError, match="nested more than 100"):
        rendered("", user(endless))
    with pytest.raises(InputError, match="JSON schema"):
        rendered("", tools=[print])
    with pytest.raises(InputError, match="surrogate"):
        rendered(CHATML, user("\udc80"))


LOOPS = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"
DOUBLING = (
    "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
)
RUNAWAYS = {
    LOOPS.replace("BODY", ""): "2 seconds",
    "{{ 9 ** (9 ** 9) }}": "2 seconds",  # one instruction, which no check between steps would stop
    LOOPS.replace("BODY", "text"): "characters",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "RecursionError",
}
if sys.platform == "linux":
    RUNAWAYS |= dict.fromkeys([DOUBLING, "{{ 'x' * 10**10 }}", "{{ 'x'.center(10**10) }}"], "MiB")


def test_runaway_templates_are_stopped_in_any_thread_and_harm_no_other():
    with ThreadPoolExecutor(8) as threads:
        stopped = {threads.submit(rendered, t): limit for t, limit in RUNAWAYS.items()}
        echoes = threads.map(lambda n: rendered("{{ messages[0].content }}", user(n)), "0123456789")
        assert "".join(echoes) == "0123456789"
    for future, limit in stopped.items():
        with pytest.raises(FormatError, match=limit):
            future.result()


def test_only_a_template_that_always_runs_away_is_no_longer_run(monkeypatch):
    sometimes = "{{ 'x' * (2 * 10**6 if messages[0].content == 'long' else 1) }}"
    always = "{{ 'y' * 2 * 10**6 }}"
    for template in sometimes, sometimes, always, always:
        with pytest.raises(FormatError, match="characters"):
            rendered(template, user("long"))
    assert rendered(sometimes) == "x"
    monkeypatch.delattr(template_pool, "_POOL")
    with pytest.raises(FormatError, match="characters"):
        rendered(always)


def test_a_long_chat_is_within_the_limits():
    variables = {"messages": user("明月" * 50) * 20_000}
    assert template_pool.render(CHATML, variables).count("明月") == 1_000_000


def test_an_interrupted_answer_does_not_reach_the_next_chat(monkeypatch):
    def interrupted(worker, request):
        worker.process.stdin.write(request.encode())
        worker.process.stdin.flush()
        raise KeyboardInterrupt

    assert rendered("first") == "first"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(template_pool._Worker, "ask", interrupted)
        rendered("second")
    assert rendered("third") == "third"
