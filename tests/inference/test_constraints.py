import json
import random

import numpy as np
import pytest

from support import random_lm
from tokenbook.core.errors import InputError
from tokenbook.inference import Sampling, generate_constrained
from tokenbook.inference.constraints import TokenMasks
from tokenbook.inference.forms import json_object, one_of
from tokenbook.tokenization import BytePairTokenizer

FIELDS = {'名"字': str, "age": int, "known": bool, "town": ["青岚市", "青", 'a"\\', ""]}
FORM = json_object(FIELDS)
PROMPTS = ["a", "明月", "the king", ""]


@pytest.fixture(scope="module")
def lm():
    return random_lm()


def check_object(data):
    value = json.loads(data.decode())
    assert list(value) == list(FIELDS) and value["town"] in FIELDS["town"]
    assert [type(item) for item in value.values()] == [str, int, bool, str]
    assert abs(value["age"]) < 2**63 and json.dumps(value, ensure_ascii=False).encode()


def test_every_walk_through_the_form_is_json():
    rng = random.Random(0)
    for _ in range(300):
        state, data = 0, b""
        while moves := FORM.moves[state]:
            target = rng.choice(sorted(set(moves.values())))  # so that rare branches are common
            data += bytes([rng.choice([byte for byte in moves if moves[byte] == target])])
            state = target
        assert state in FORM.final
        check_object(data)


def test_the_form_admits_what_json_writes():
    rng = random.Random(1)
    for _ in range(200):
        name = "".join(rng.choices('a "\\/\n\x00\x7fé\u0800中\ud7ff\uffff🙂\U0010ffff', k=4))
        age = rng.choice([0, -7, 10**18 - 1, rng.randrange(999)])
        values = [name, age, rng.random() < 0.5, rng.choice(FIELDS["town"])]
        text = json.dumps(dict(zip(FIELDS, values, strict=True)), ensure_ascii=False)
        assert FORM.after(0, text.encode()) in FORM.final


def test_masks_equal_a_search_of_the_choices():
    choices = ["青岚市", "青岚", "青浦市", "ab", "abab", "<|endoftext|>!"]
    tokenizer, form = BytePairTokenizer.train("青岚市 abab 青浦" * 2, 263), one_of(choices)
    masks, encoded = TokenMasks(form, tokenizer, [tokenizer.eos_id]), [c.encode() for c in choices]
    for written in {choice[:end] for choice in encoded for end in range(len(choice) + 1)}:
        want = [any(c.startswith(written + t) for c in encoded) for t in tokenizer.token_bytes[:-1]]
        assert masks.allowed(form.after(0, written)).tolist() == [*want, written in encoded]


def test_any_allowed_tokens_of_a_real_vocabulary_make_json(gpt2_tokenizer):
    rng, masks = np.random.default_rng(0), TokenMasks(FORM, gpt2_tokenizer)
    closing = np.array([b'"' in data for data in gpt2_tokenizer.token_bytes])
    for _ in range(40):
        data = b""
        while FORM.moves[state := FORM.after(0, data)]:
            mask = masks.allowed(state)
            mask = mask & closing if rng.random() < 0.3 and (mask & closing).any() else mask
            data += gpt2_tokenizer.token_bytes[rng.choice(np.flatnonzero(mask))]
        check_object(data)


def test_a_reply_parses_or_says_that_it_was_cut(lm):
    reasons = set()
    for seed, limit in (0, 30), (4, 230), (8, 230):
        how = Sampling(temperature=2, seed=seed)
        for reply in generate_constrained(lm, PROMPTS, FORM, limit, how):
            reasons.add(reply.finish_reason)
            assert reply.text == lm.tokenizer.decode(reply.token_ids)
            if reply.finish_reason == "stop":
                check_object(reply.text.encode())
            else:
                assert len(reply.token_ids) == limit
    assert reasons == {"stop", "length"}


def test_greedy_choice_takes_the_best_token_that_fits(lm):
    choices = [a + b for a in "xyz青" for b in ("", "1", "2", "岚")]
    replies = generate_constrained(lm, PROMPTS, one_of(choices))
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        ids = []
        while 256 not in ids:
            rests = [[*choice.encode(), 256] for choice in choices]
            options = sorted({rest[len(ids)] for rest in rests if rest[: len(ids)] == ids})
            ids.append(options[lm.logits(lm.prompt_ids(prompt) + ids)[-1][options].argmax()])
        assert (reply.token_ids, reply.finish_reason) == (ids[:-1], "stop")


@pytest.mark.parametrize(
    ("choices", "limit", "reason"),
    [(["ab"], 2, "stop"), (["ab"], 1, "length"), (["ab", "abc"], 2, "length")],
)
def test_the_finish_reason_at_the_limit(lm, choices, limit, reason):
    replies = generate_constrained(lm, PROMPTS, one_of(choices), limit)
    assert {(reply.text, reply.finish_reason) for reply in replies} == {("ab"[:limit], reason)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: one_of("yes"), "list of at least one"),
        (lambda lm: one_of([1]), "Expected text"),
        (lambda lm: one_of(["x" * 10**6]), "20,000"),
        (lambda lm: json_object({"price": float}), "'price' must be"),
        (lambda lm: json_object({}), "as a dict"),
        (lambda lm: generate_constrained(lm, "a", FORM), "list of prompts"),
        (lambda lm: generate_constrained(lm, ["a"], ["yes"]), "one_of or json_object"),
        (
            lambda _: generate_constrained(random_lm(end_ids=[97]), PROMPTS, one_of(["a"])),
            "no token",
        ),
    ],
)
def test_bad_input_is_refused(lm, call, message):
    with pytest.raises(InputError, match=message):
        call(lm)
