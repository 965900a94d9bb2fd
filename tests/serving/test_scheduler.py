import random

import pytest

from support import run_python
from tokenbook.core import WindowError
from tokenbook.core.block_pool import BlockPool
from tokenbook.serving.scheduler import Scheduler, SequenceState


def step(scheduler):
    """What an engine does, with a model that always writes 0."""
    plan = scheduler.schedule()
    work = [(sequence, 1) for sequence in plan.decode]
    if plan.prefill:
        work.append((plan.prefill, plan.chunk))
    for sequence, count in work:
        assert len(sequence.table) * scheduler.pool.block_size >= sequence.computed + count
        scheduler.advance(sequence, count)
        if not sequence.pending:
            sequence.tokens.append(0)
    return plan


def test_a_long_prompt_is_read_in_chunks_while_others_decode():
    scheduler = Scheduler(BlockPool(20, 4), chunk=8)
    short, long = SequenceState([1, 2]), SequenceState([3] * 20)
    scheduler.add(short)
    scheduler.add(long)
    plans = [step(scheduler) for _ in range(5)]
    assert [plan.chunk for plan in plans] == [2, 8, 8, 4, 0]
    assert [plan.decode for plan in plans] == [[], [short], [short], [short], [short, long]]


def test_the_newest_is_preempted_and_returns_ahead_of_the_queue():
    scheduler = Scheduler(BlockPool(2, 4))
    old, young, later = SequenceState([1, 1]), SequenceState([2, 2]), SequenceState([3])
    for sequence in old, young, later:
        scheduler.add(sequence)
    assert [step(scheduler).preempted for _ in range(4)] == [[], [], [], [young]]
    assert scheduler.running == [old] and list(scheduler.waiting) == [young, later]


def test_a_sequence_larger_than_the_pool_is_refused_instead_of_waiting_for_ever():
    scheduler = Scheduler(BlockPool(2, 4))
    with pytest.raises(WindowError, match="9 tokens"):
        scheduler.add(SequenceState([1] * 9))
    scheduler.add(SequenceState([1] * 8))
    step(scheduler)
    with pytest.raises(WindowError, match="9 tokens"):
        step(scheduler)


@pytest.mark.parametrize("seed", range(30))
def test_every_sequence_ends_in_a_tight_pool(seed):
    rng = random.Random(seed)
    pool = BlockPool(rng.randint(8, 14), 3)
    scheduler = Scheduler(pool, rng.randint(1, 6), rng.randint(1, 9), prefix_cache=seed % 3 > 0)
    sequences = [
        SequenceState(rng.choices([0, 1], [5, 1], k=rng.randint(1, 15))) for _ in range(25)
    ]
    ends = {sequence: len(sequence.tokens) + rng.randint(1, 9) for sequence in sequences}
    for sequence in sequences:
        scheduler.add(sequence)
    for _ in range(sum(ends.values())):  # the oldest gains at least a token in every step
        step(scheduler)
        assert len(scheduler.running) <= scheduler.max_batch
        for sequence in list(scheduler.running):
            if len(sequence.tokens) == ends[sequence]:
                scheduler.remove(sequence)
    assert all(len(sequence.tokens) == ends[sequence] for sequence in sequences)
    assert pool.available == pool.blocks


def test_scheduling_needs_no_jax():
    code = "import sys, tokenbook.serving, tokenbook.cli; print('jax' in sys.modules)"
    assert run_python("-c", code).stdout.strip() == "False"
