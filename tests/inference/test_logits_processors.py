"""Forms and processors give one result through `generate`, a stream, a batch and the engine."""

import numpy as np
import pytest

from support import oracle_logits, random_lm
from tokenbook.core import InputError
from tokenbook.inference import Sampling, generate_constrained, json_object, one_of
from tokenbook.serving import Engine, EngineConfig
from tokenbook.tokenization.transcript import chat_ids

GREEDY = Sampling(temperature=0)
PROMPT = [5, 9, 2, 7]


@pytest.fixture(scope="module")
def lm():
    return random_lm()


@pytest.fixture(scope="module")
def engine(lm):
    return Engine(lm, EngineConfig(max_batch=2, chunk=16))


def no_repeats(tokens, logits):
    logits[[*tokens, 256]] = -np.inf
    return logits


def every_way(lm, engine, how, limit, **options):
    stream = lm.stream(PROMPT, limit, how.temperature, seed=how.seed, **options)
    pieces = list(stream)
    assert "".join(pieces) == stream.finish().text
    engine.submit([3] * 20, 30)  # a neighbour, which nothing constrains
    request = engine.submit(PROMPT, limit, how, **options)
    engine.run()
    others = [
        lm.generate(PROMPT, limit, how.temperature, seed=how.seed, use_cache=False, **options),
        lm.generate_batch([[1], PROMPT], limit, [how, how], **options)[1],
        request.completion(),
    ]
    assert others == [stream.finish()] * 3
    return stream.finish(), pieces


def test_a_processor_sees_the_new_tokens_and_decides_the_next(lm, engine):
    expected = []
    for _ in range(12):
        logits = np.array(oracle_logits(lm.model, PROMPT + expected)[-1])
        expected.append(int(no_repeats(expected, logits).argmax()))
    assert every_way(lm, engine, GREEDY, 12, logits_processor=no_repeats)[0].token_ids == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_form_streams_a_piece_for_each_token(lm, engine, seed):
    form = json_object({"城": ["青岚", "青浦"], "ok": bool})
    reply, pieces = every_way(lm, engine, Sampling(temperature=2, seed=seed), 60, form=form)
    texts = {f'{{"城": "{a}", "ok": {b}}}' for a in ("青岚", "青浦") for b in ("true", "false")}
    assert reply.text in texts and reply.finish_reason == "stop"
    assert len(pieces) == len(reply.text.encode())


def test_a_form_honours_stop_strings(lm, engine):
    form = one_of(["明月, 清风"])
    reply, _ = every_way(lm, engine, GREEDY, 40, form=form, stop=", ")
    assert (reply.text, reply.finish_reason, len(reply.token_ids)) == ("明月", "stop", 8)
    assert generate_constrained(lm, [PROMPT], form, stop=", ") == [reply]


def test_a_form_of_the_empty_text_writes_nothing(lm, engine):
    reply, _ = every_way(lm, engine, GREEDY, 5, form=one_of([""]))
    assert (reply.text, reply.token_ids, reply.finish_reason) == ("", [], "stop")


def test_a_processor_is_not_called_for_a_row_that_has_finished(lm):
    script = iter(["a", "b", 256, "c", "d", 256])  # rows take turns, until the first has ended

    def scripted(tokens, logits):
        assert 256 not in tokens
        token = next(script)
        return np.where(np.arange(257) == (token if token == 256 else ord(token)), 0, -np.inf)

    replies = lm.generate_batch([[1], PROMPT], 9, GREEDY, logits_processor=scripted)
    assert [reply.text for reply in replies] == ["a", "bcd"]


def test_a_form_keeps_its_own_leading_space_in_a_chat(lm):
    chat = chat_ids(lm.tokenizer, [{"role": "user", "content": "Ready?"}])
    assert lm.generate(chat, form=one_of([" yes"])).text == " yes"


@pytest.mark.parametrize(
    "processor", [lambda _, z: z - np.inf, lambda _, z: z * np.nan, lambda _, z: z[:5], "ban"]
)
def test_a_processor_that_leaves_no_choice_is_refused(lm, processor):
    with pytest.raises(InputError, match="logits processor"):
        lm.generate(PROMPT, logits_processor=processor)


def test_a_failing_processor_costs_the_engine_only_its_own_request(lm, engine):
    def fails_later(tokens, logits):
        return logits[: 5 if len(tokens) == 2 else None]

    other = engine.submit(PROMPT, 8, GREEDY)
    failing = engine.submit(PROMPT, 8, GREEDY, logits_processor=fails_later)
    with pytest.raises(InputError, match="logits processor"):
        engine.run()
    engine.run()
    assert failing.trace.outcome == "cancelled" and engine.pool.available == engine.pool.blocks
    assert other.completion() == lm.generate(PROMPT, 8, temperature=0)


def test_a_draft_never_slips_past_a_form(lm):
    with pytest.raises(InputError, match="draft cannot be used with a form"):
        lm.generate(PROMPT, draft="lookup", form=one_of(["a"]))
