import random

import pytest

from tokenbook.core import InputError
from tokenbook.core.block_pool import BlockPool, chain_hash

HASHES = {"chained": chain_hash, "constant": lambda *_: 0, "unchained": lambda _, tokens: tokens}


def remember(pool, tokens):
    """Compute `tokens`, finish, and return how many were found in the cache."""
    table, cached = pool.claim(tokens)
    pool.publish(table, tokens)
    pool.release(table)
    return cached


def test_only_whole_blocks_are_found_and_never_the_last_token():
    pool = BlockPool(10, 4)
    assert remember(pool, range(10)) == 0
    assert [len(pool.match(range(n))) for n in (1, 4, 5, 8, 9, 30)] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("name", HASHES)
def test_equal_blocks_after_different_prefixes_are_not_shared(name):
    pool = BlockPool(10, 2, hash_block=HASHES[name])
    remember(pool, [1, 1, 7, 7, 0])
    assert remember(pool, [2, 2, 7, 7, 0]) == remember(pool, [7, 7, 0]) == 0
    first, second = pool.match([1, 1, 7, 7, 0]), pool.match([2, 2, 7, 7, 0])
    assert len({*first, *second}) == 4


@pytest.mark.parametrize("name", HASHES)
def test_only_equal_salts_share_even_when_hashes_collide(name):
    pool, tokens = BlockPool(10, 2, hash_block=HASHES[name]), [1, 1, 7, 7, 0]
    for salt in "a", "b":
        table, cached = pool.claim(tokens, salt)
        pool.publish(table, tokens, salt)
        pool.release(table)
        assert cached == 0
    assert len({*pool.match(tokens, "a"), *pool.match(tokens, "b")}) == 4
    assert pool.match(tokens) == pool.match(tokens, "c") == []


def test_the_least_recently_used_goes_first_and_a_tail_before_its_head():
    pool, a, b = BlockPool(5, 2), [1, 1, 2, 2, 0], [3, 3, 4, 4, 0]
    for tokens in a, b, a:
        remember(pool, tokens)
    pool.claim([9] * 4)
    assert (len(pool.match(a)), len(pool.match(b)), pool.evicted) == (2, 1, 1)


def test_a_prefix_expires_unless_it_is_used_or_held():
    now = [0]
    pool = BlockPool(9, 2, expiry=10, clock=lambda: now[0])
    used, unused, held = [1, 1, 0], [2, 2, 0], [3, 3, 0]
    for tokens in used, unused, held:
        remember(pool, tokens)
    pool.claim(held)
    now[0] = 9
    assert remember(pool, used) == 2
    now[0] = 10
    assert [len(pool.match(tokens)) for tokens in (used, unused, held)] == [1, 0, 1]
    assert pool.expired == 1


def test_a_block_computed_twice_is_kept_once():
    pool, tokens = BlockPool(6, 2), [1, 2, 3, 4, 5]
    tables = [pool.claim(tokens)[0] for _ in range(2)]
    assert pool.available == 0
    for table in tables:
        pool.publish(table, tokens)
    assert tables[0][:2] == tables[1][:2] and pool.available == 2


@pytest.mark.parametrize("name", HASHES)
@pytest.mark.parametrize("seed", range(10))
def test_a_table_always_reads_its_own_prefixes(name, seed):
    """In place of keys, each slot stores the whole prefix that they would depend on."""
    rng, now = random.Random(seed), [0]
    pool = BlockPool(9, 2, expiry=15, clock=lambda: now[0], hash_block=HASHES[name])
    memory, live, hits = {}, [], 0

    def compute(table, tokens, start):
        for p in range(start, len(tokens)):
            memory[table[p // 2], p % 2] = tokens[: p + 1]
        if rng.random() < 0.8:
            pool.publish(table, tokens)

    for now[0] in range(400):
        action = rng.choice(["start", "grow", "end"]) if live else "start"
        if action == "start":
            tokens, before = rng.choices([0, 1], [4, 1], k=rng.randint(1, 9)), pool.available
            if claim := pool.claim(tokens):
                compute(claim[0], tokens, claim[1])
                live.append((claim[0], tokens))
                hits += claim[1]
            else:
                assert pool.available == before < -(-len(tokens) // 2)
        elif action == "grow":
            table, tokens = rng.choice(live)
            if pool.grow(table, len(tokens) + 1):
                tokens.append(rng.randint(0, 1))
                compute(table, tokens, len(tokens) - 1)
        else:
            pool.release(live.pop(rng.randrange(len(live)))[0])
        for table, tokens in live:
            assert all(memory[table[p // 2], p % 2] == tokens[: p + 1] for p in range(len(tokens)))
        assert pool.available == 9 - len({block for table, _ in live for block in table})
    assert hits and pool.evicted


@pytest.mark.parametrize("settings", [{"blocks": 0}, {"block_size": 0}, {"expiry": -1}])
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        BlockPool(**{"blocks": 4} | settings)
