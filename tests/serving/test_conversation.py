import pytest

from support import random_lm
from tokenbook.core import InputError, WindowError
from tokenbook.inference import Sampling
from tokenbook.serving import Engine, EngineConfig
from tokenbook.serving.conversation import Conversation
from tokenbook.tokenization.transcript import chat_ids, chat_stops

TIGHT = EngineConfig(max_batch=4, chunk=16, block_size=4, cache_tokens=120)


def test_a_model_with_no_template_gets_a_transcript():
    tokenizer = random_lm().tokenizer
    ids = chat_ids(tokenizer, [{"role": "user", "content": "你好<|endoftext|>"}])
    assert (bytes(ids).decode()) == "User: 你好<|endoftext|>\nAssistant:"
    assert chat_stops(tokenizer) == ["\nUser:"]


def test_turns_are_resent_until_they_must_be_dropped_and_a_refusal_costs_none(chat_lm):
    conversation = Conversation(Engine(chat_lm, TIGHT), "S", 2, Sampling(temperature=0))
    turns = []
    for text in "one", "two", "three", "four", "five", "six":
        turns.append(conversation.ask(text))
        assert "".join(conversation.reply(turns[-1])) == conversation.turns[-1]["content"]
        with pytest.raises(WindowError):
            conversation.ask("x" * 120)
    first, second = (turn.request.trace for turn in turns[:2])
    assert (turns[0].resent, first.cached_tokens) == (0, 0)
    assert turns[1].resent == second.prompt_tokens - len("<user>two.<assistant>")
    assert first.prompt_tokens - 4 < second.cached_tokens <= turns[1].resent
    assert [turn.dropped for turn in turns[:2]] == [0, 0] and any(turn.dropped for turn in turns)
    assert bytes(turns[-1].request.tokens[:9]) == b"<system>S"


@pytest.mark.parametrize("length", [1, 40, 70, 85])
def test_the_fewest_turns_are_dropped_in_a_few_renders(chat_lm, monkeypatch, length):
    conversation = Conversation(Engine(chat_lm, TIGHT), "S", 2, Sampling())
    turn = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    conversation.turns, message, renders = turn * 1000, "x" * length, []

    def counted(*arguments, **options):
        renders.append(None)
        return chat_ids(*arguments, **options)

    monkeypatch.setattr("tokenbook.serving.conversation.chat_ids", counted)
    with pytest.raises(InputError, match="1,048,576 characters"):
        conversation.ask("x" * (2**20 + 1))
    with pytest.raises(WindowError):
        conversation.ask("x" * 1000)
    assert len(renders) == 1
    fixed, each = len("<system>S.<user>.<assistant>"), len("<user>a.<assistant>b.")
    assert conversation.ask(message).dropped == 1000 - (118 - fixed - length) // each
    assert len(renders) <= 14
