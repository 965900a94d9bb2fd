import random
from dataclasses import replace

import pytest

from support import random_lm
from tokenbook.context import Call, Price, Usage, bill, load_prices
from tokenbook.core import FormatError, InputError
from tokenbook.inference import Sampling
from tokenbook.serving import Engine, EngineConfig

PRICE = Price(input=2, output=10, cache_read=0.2, cache_write=2.5, block_size=10, expiry=300)


def test_a_bill_worked_by_hand():
    first = list(range(105))
    calls = [Call(first, 7, 0), Call([*first, *range(20)], 3, 299), Call(first, 1, 599)]
    result = bill(calls, PRICE)
    assert result.calls == (Usage(5, 100, 0, 7), Usage(5, 20, 100, 3), Usage(5, 100, 0, 1))
    assert result.cost == pytest.approx((15 * 2 + 220 * 2.5 + 100 * 0.2 + 11 * 10) / 1e6)
    no_cache = replace(PRICE, cache_read=None, cache_write=None)
    assert bill(calls, no_cache).usage == Usage(input=335, output=11)
    assert bill([], PRICE).cost == 0


def test_a_prefix_under_the_minimum_is_neither_written_nor_read():
    short, long = [1] * 45, [1] * 45 + [2] * 20
    calls = [Call(prompt) for prompt in (short, short, long, [1] * 65, long)]
    usages = bill(calls, replace(PRICE, min_cached_tokens=50)).calls
    assert [(u.cache_write, u.cache_read) for u in usages] == [(0, 0)] * 2 + [(60, 0)] * 2 + [
        (0, 60)
    ]


def test_a_sheet_can_say_that_only_marked_prefixes_are_cached(tmp_path):
    sheet = "[a]\ninput = 2\noutput = 9\ncache_read = 1\nexpiry = 300\ncaches_at_marks = true"
    (tmp_path / "p.toml").write_text(sheet, encoding="utf-8")
    price, system = load_prices(tmp_path / "p.toml")["a"], list(range(105))
    steps = [
        (Call([*system, 1, 1], 0, 0), Usage(107)),  # nothing is marked
        (Call([*system, 1, 1], 0, 1, [107]), Usage(0, 107)),
        (Call([*system, 2, 2], 0, 2, [107]), Usage(0, 107)),  # what they share was never marked
        (Call([*system, 3, 3], 0, 3, [105]), Usage(2, 105)),
        (Call([*system, 4, 4], 0, 4, [105]), Usage(2, 0, 105)),
        (Call([*system, 1, 1, 5], 0, 299, [108]), Usage(0, 1, 107)),  # the mark has moved on
        (Call([*system, 4, 4], 0, 304, [105]), Usage(2, 105)),  # expired
        (Call([*system, 1, 1], 0, 305, [107]), Usage(0, 0, 107)),  # kept by its last hit
    ]
    calls, usages = zip(*steps, strict=True)
    assert bill(calls, price).calls == usages
    assert bill(calls, replace(price, min_cached_tokens=109)).usage == Usage(input=857)
    assert bill(calls, PRICE) == bill([call._replace(marks=()) for call in calls], PRICE)


@pytest.mark.parametrize("seed", range(3))
def test_cached_tokens_equal_the_engines_on_the_same_trace(seed):
    rng, now, lm = random.Random(seed), [0], random_lm()
    config = EngineConfig(max_batch=2, chunk=16, block_size=4, expiry=60)
    engine = Engine(lm, config, clock=lambda: now[0])
    chats, calls, found = [[1] * 9] * 3, [], []
    for turn in range(30):
        now[0] += rng.choice([1, 5, 40])
        who = rng.randrange(3)
        prompt = chats[who][: rng.choice([12, 99, 99])] + [who] * rng.randint(0, 6)
        request = engine.submit(prompt, rng.randint(1, 9), Sampling(temperature=1, seed=turn))
        engine.run()
        chats[who] = prompt + request.token_ids
        ending = [lm.tokenizer.eos_id] * (request.trace.outcome == "stop")
        calls.append(Call(prompt, request.token_ids + ending, now[0]))
        found.append(request.trace.cached_tokens)
    price = replace(PRICE, block_size=4, expiry=60, caches_replies=True)
    assert [usage.cache_read for usage in bill(calls, price).calls] == found
    assert engine.pool.expired and not engine.pool.evicted and len(set(found)) > 3


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([Call("text")], "not text"),
        ([Call([1], -1)], "reply"),
        ([Call([1], marks=[2])], "mark"),
        ([Call([1], marks=1)], "marks"),
        ([Call([1], 0, 5), Call([1])], "order"),
    ],
)
def test_a_bad_call_is_refused(calls, cause):
    with pytest.raises(InputError, match=cause):
        bill(calls, PRICE)


def test_the_examples_say_that_they_are_and_a_users_sheet_is_read(tmp_path):
    assert [price.example for price in load_prices().values()] == [True, True]
    sheet = 'currency = "元"\r\ndate = 2026-01-02\r\n["模型 1.5"]\r\ninput = 1\r\noutput = 2.5\r\n'
    (tmp_path / "p.toml").write_bytes(sheet.encode("utf-16"))
    expected = Price(input=1, output=2.5, currency="元", date="2026-01-02")
    assert load_prices(tmp_path / "p.toml") == {"模型 1.5": expected}


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("", "a .table. for each"),
        ("input = 1", "a .table. for each"),
        ("[a]\ninput = 1,5", "line 2"),
        ("[a]\ninput = 1", "lacks the price of output"),
        ("[a]\ninput = 1\nouput = 1", "ouput"),
        ("[a.1]\ninput = 1\noutput = 1", "quotes"),
        ('[a]\ninput = "$1"\noutput = 1', "input must be"),
        ("[a]\ninput = true\noutput = 1", "input must be"),
        ("[a]\ninput = 1\noutput = 1\ncache_write = 2", "needs a cache_read"),
        ("tokenbook_format = 2", "Upgrade"),
        ("[a]\ninput = 1\noutput = 1\ncaches_at_marks = 1", "true or false"),
        ("[a]\ninput = 1\noutput = 1\ndate = [1]", "one value"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nested too deeply", id="lists"),
        pytest.param("a = " + "{a = " * 5000 + "1" + "}" * 5000, "nested too deeply", id="tables"),
        pytest.param("[" + "a." * 5000 + "a]", "nested too deeply", id="heading"),
        pytest.param("[a]\noutput = 1\ninput" + ".a" * 5000 + " = 1", "too deeply", id="key"),
        pytest.param("[a]\noutput = 1\ninput = " + "9" * 400, "too large", id="huge"),
        pytest.param("[a]\noutput = 1\ninput = " + "9" * 5000, "not valid", id="huger"),
        pytest.param("# note\n" * 150_000, "too long", id="long"),
    ],
)
def test_a_bad_sheet_is_refused_with_its_cause(tmp_path, sheet, cause):
    (tmp_path / "p.toml").write_text(sheet, encoding="utf-8")
    with pytest.raises(FormatError, match=cause):
        load_prices(tmp_path / "p.toml")
