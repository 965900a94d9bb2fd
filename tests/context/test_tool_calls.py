"""Compacting an agent's history. With a token for each byte, lengths of text are the oracle."""

import json
import random

import pytest
from openai.types.chat import ChatCompletionMessage

from tokenbook.context import compact
from tokenbook.context.compaction import SUMMARY
from tokenbook.core import InputError, WindowError
from tokenbook.tokenization import BytePairTokenizer
from tokenbook.tokenization.transcript import chat_ids

LOOP = "{% for m in messages %}BODY\n{% endfor %}"
TEMPLATES = {
    "none": None,
    "shows calls": "{{ tools or '' }}" + LOOP.replace("BODY", "{{ m | tojson }}"),
    "ignores calls": LOOP.replace("BODY", "{{ m.role + ': ' + m.content }}"),
    "ignores results": LOOP.replace("BODY", "{{ m | tojson if m.role != 'tool' }}"),
    "takes turns": LOOP.replace(
        "BODY",
        "{{ raise_exception('no') if m.role == 'tool' or (m.role == 'system' and not loop.first) }}"
        "{{ m.content }}",
    ),
    "one system message": LOOP.replace(
        "BODY", "{{ m.content if loop.first or m.role != 'system' }}"
    ),
}
ARGUMENTS, RESULT = json.dumps({"q": "x" * 300}), "明月" * 100


@pytest.fixture(params=TEMPLATES)
def tokenizer(request):
    tokenizer = BytePairTokenizer([])
    tokenizer.chat_template = TEMPLATES[request.param]
    return tokenizer


def exchange(style, call_id):
    function = {"name": "search", "arguments": ARGUMENTS}
    if style == "tool_calls":
        calls = [{"id": call_id, "type": "function", "function": function}]
        call = {"content": None, "tool_calls": calls}
        result = {"role": "tool", "tool_call_id": call_id, "content": RESULT}
    elif style == "function_call":
        call = {"content": None, "function_call": function}
        result = {"role": "function", "name": "search", "content": RESULT}
    else:
        call = {"content": [{"type": "tool_use", "id": call_id, "input": ARGUMENTS}]}
        part = {"type": "tool_result", "tool_use_id": call_id, "content": RESULT}
        result = {"role": "user", "content": [part]}
    return {"role": "assistant", **call}, result


@pytest.mark.parametrize("style", ["tool_calls", "function_call", "parts"])
def test_calls_are_counted_and_stay_with_their_results(tokenizer, style):
    rng, chat, pairs = random.Random(0), [{"role": "system", "content": "Be brief."}], []
    for n in range(6):
        pairs.append(pair := exchange(style, f"call{n}"))
        hurry = [{"role": "user", "content": "Hurry."}] * (n % 2)  # between a call and its result
        chat += [{"role": "user", "content": f"Question {n}"}, pair[0], *hurry, pair[1]]
        chat.append({"role": "assistant", "content": "Done."})
    for limit in [*rng.sample(range(1500, 5400), 6), 20_000]:
        result = compact(chat, tokenizer, limit)
        assert result.dropped + result.messages[1:] == chat[1:]
        kept = [[any(m is each for m in result.messages) for each in pair] for pair in pairs]
        assert all(call == answer for call, answer in kept)
        assert 900 * sum(call for call, _ in kept) < result.tokens <= limit
        assert bool(result.dropped) == (limit < 20_000)
    with pytest.raises(WindowError, match="last turn alone"):
        compact(chat, tokenizer, 900)


def test_a_template_that_shows_calls_gives_the_exact_count():
    tokenizer, tools = BytePairTokenizer([]), [{"name": "search"}]
    tokenizer.chat_template = TEMPLATES["shows calls"]
    call, result = exchange("tool_calls", "a")
    chat = [{"role": "user", "content": "Go."}, ChatCompletionMessage(**call), result]
    fitted = compact(chat, tokenizer, 5000, tools=tools)
    assert fitted.messages == chat and fitted.tokens == len(chat_ids(tokenizer, chat, tools=tools))


def test_the_descriptions_of_tools_count(tokenizer):
    chat, tools = [{"role": "user", "content": "Go."}], [{"description": "x" * 500}]
    assert compact(chat, tokenizer, 900, tools=tools).tokens > 500


def test_the_model_sees_the_summary_under_any_template(tokenizer):
    chat = [{"role": "system", "content": "Be brief."}]
    chat += [{"role": role, "content": "words " * 9} for role in ["user", "assistant"] * 9][:-1]
    result = compact(chat, tokenizer, 400, summarize=lambda _: "the gist")
    prompt = chat_ids(tokenizer, result.messages)
    assert f"{SUMMARY}the gist" in tokenizer.decode(prompt) and result.tokens == len(prompt)


def test_an_image_is_refused_and_not_counted_as_nothing():
    content = [{"type": "image_url", "image_url": {"url": "a.png"}}]
    with pytest.raises(InputError, match="image_url"):
        compact([{"role": "user", "content": content}], BytePairTokenizer([]), 100)
