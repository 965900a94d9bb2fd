"""The byte miniatures do not peek, and their fast ways of writing equal their plain ones."""

import functools
import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from support import scrambled
from tokenbook.core.errors import InputError, WindowError
from tokenbook.frontier import block_diffusion, self_speculation, state_space
from tokenbook.frontier.block_diffusion import BLOCK, DiffusionBLT
from tokenbook.frontier.blt import BLT, FixedPatches, PatchConfig, entropy_threshold, pool, spread
from tokenbook.frontier.byte_transformer import BYTES, START, next_byte_entropy
from tokenbook.frontier.byteflow import ByteFlow, PeekingByteFlow, rate_gains
from tokenbook.frontier.contest import Entrant, logits
from tokenbook.frontier.entropy_experts import (
    EntropyExperts,
    ExpertConfig,
    ExpertsInTurn,
    balanced_edges,
)
from tokenbook.frontier.stack import Stack, nearby, shape
from tokenbook.frontier.state_space import StateSpaceConfig, StateSpaceModel
from tokenbook.inference import Sampling
from tokenbook.model.transformer import Transformer

T = 32
IDS = np.random.default_rng(0).integers(256, size=(4, T))
IDS[:, 0] = START
GUIDE = scrambled(lambda: Transformer(shape(8, 1, T), nnx.Rngs(0)))
ENTROPY = np.asarray(next_byte_entropy(GUIDE, IDS))
PATCHES = PatchConfig(
    local=shape(8, 1, T), latent=shape(16, 1, 12), reach=3, threshold=entropy_threshold(ENTROPY, 4)
)
EXPERTS = ExpertConfig(**vars(PATCHES), edges=(float(np.median(ENTROPY)),))
STATES = StateSpaceConfig(width=8, channels=12, state_size=3, layers=2, window=T)
MODELS = {
    Transformer: (shape(8, 1, T), None),
    StateSpaceModel: (STATES, None),
    BLT: (PATCHES, GUIDE),
    FixedPatches: (PATCHES, None),
    DiffusionBLT: (PATCHES, GUIDE),
    ByteFlow: (PATCHES, None),
    PeekingByteFlow: (PATCHES, None),
    EntropyExperts: (EXPERTS, GUIDE),
    ExpertsInTurn: (EXPERTS, GUIDE),
}


@functools.cache
def entrant(kind):
    config, guide = MODELS[kind]
    return Entrant(scrambled(lambda: kind(config, nnx.Rngs(0))), BYTES, guide, 0, [])


@pytest.mark.parametrize("kind", MODELS)
def test_later_bytes_cannot_change_earlier_logits_unless_the_rule_peeks(kind):
    run = functools.partial(logits, entrant(kind).model, entrant(kind).guide)
    before, leaks = np.asarray(run(IDS)), []
    for cut in range(1, T):
        after = np.asarray(run(np.where(np.arange(T) < cut, IDS, (IDS + cut) % 256)))
        leaks.append(abs(after - before)[:, :cut].max())
        assert abs(after - before)[:, cut].max() > 1e-3
    assert max(leaks) > 1e-3 if kind is PeekingByteFlow else max(leaks) < 1e-5


def test_what_is_out_of_local_reach_arrives_through_patches():
    model, edited = entrant(FixedPatches).model, IDS.copy()
    edited[:, 1] ^= 1
    mute = replace(model, weights=model.weights | {"out.weight": 0 * model.weights["out.weight"]})
    moved = [
        abs(logits(m, None, edited) - logits(m, None, IDS))[:, 6:].max() for m in (model, mute)
    ]
    assert moved[0] > 1e-3 and moved[1] == 0


def test_a_causal_stack_is_the_librarys_blocks():
    stack = scrambled(lambda: Stack(shape(8, 1, T), nnx.Rngs(0))).merge()
    x = np.random.default_rng(0).normal(size=(2, 5, 8)).astype(np.float32)
    expected = jax.jit(lambda: stack.blocks[0](x, jnp.arange(5)[None], None)[0])()
    np.testing.assert_allclose(jax.jit(lambda: stack(x, nearby(5, 5)))(), expected, atol=1e-5)


def test_patches_are_averaged_and_reach_only_their_last_byte_and_later_ones():
    x, ends = jnp.arange(1.0, 8.0)[None, :, None], jnp.array([[1, 0, 0, 1, 0, 1, 0]], bool)
    assert pool(x, ends, 5).ravel().tolist() == [1, 3, 5.5, 7, 0]
    assert spread(pool(x, ends, 5), ends).ravel().tolist() == [1, 1, 1, 3, 3, 5.5, 5.5]
    assert spread(pool(x, ends, 2), ends).ravel().tolist() == [1, 1, 1, 3, 3, 3, 3]


def test_entropy_is_in_bits_and_its_threshold_gives_the_patch_size():
    scores = np.asarray(logits(GUIDE, None, IDS), np.float64)
    p = np.exp(scores) / np.exp(scores).sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(ENTROPY, -(p * np.log2(p)).sum(axis=-1), rtol=1e-5)
    assert np.mean(PATCHES.threshold < ENTROPY) == 1 / 4
    with pytest.raises(InputError, match="need a guide"):
        logits(entrant(BLT).model, None, IDS)


def test_gains_add_up_to_the_coding_rate_of_every_prefix():
    x = np.random.default_rng(1).normal(size=(10, 4))
    rates = [np.linalg.slogdet(np.eye(4) + 4 / 9 * x[:t].T @ x[:t])[1] / 2 for t in range(1, 11)]
    np.testing.assert_allclose(np.cumsum(rate_gains(x[None], 3.0)), rates, rtol=1e-4)


def test_experts_get_equal_shares_of_the_bytes_and_not_of_the_patches():
    random = np.random.default_rng(2)
    entropy = np.sort(random.uniform(0, 6, (8, 200))).astype(np.float32)
    ends = random.random((8, 200)) < entropy / 7  # so easy patches are long
    ends[:, 0] = True
    means = [
        np.full(len(patch), patch.mean())
        for row, cuts in zip(entropy, ends, strict=True)
        for patch in np.split(row, np.flatnonzero(cuts[:-1]) + 1)
    ]
    routes = np.digitize(np.concatenate(means), balanced_edges(entropy, ends, 4))
    np.testing.assert_allclose(np.bincount(routes) / routes.size, 0.25, atol=0.02)


def test_the_scan_and_its_gradient_equal_a_loop():
    decay, drive, weights = np.random.default_rng(3).uniform(size=(3, 2, 7, 3)).astype(np.float32)

    def loop(decay, drive):
        states = [0]
        for t in range(7):
            states.append(decay[:, t] * states[-1] + drive[:, t])
        return jnp.stack(states[1:], axis=1)

    def with_gradients(run):
        states, back = jax.vjp(run, decay, drive)
        return states, *back(weights)

    ours, theirs = (jax.jit(with_gradients, static_argnums=0)(f) for f in (state_space.scan, loop))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_the_state_space_model_steps_as_it_scans_in_a_memory_that_does_not_grow():
    model, memory = entrant(StateSpaceModel).model, state_space.empty_memory(STATES, 4)
    sizes, whole = jax.tree.map(np.shape, memory), np.asarray(logits(model, None, IDS))
    for t in range(T):
        scores, memory = state_space.step(model, IDS[:, t], memory)
        np.testing.assert_allclose(scores, whole[:, t], atol=1e-4)
    assert jax.tree.map(np.shape, memory) == sizes
    written = bytes(state_space.generate(model, "月".encode(), T + 5, Sampling(temperature=0)))
    assert written[:20] == greedy(entrant(StateSpaceModel), "月".encode(), 20)
    assert len(written) == T + 5


def greedy(blt, prompt, count):
    """The whole model again for every byte."""
    ids = [START, *prompt]
    for _ in range(count):
        window = np.resize(ids, IDS.shape)
        ids.append(int(np.argmax(logits(blt.model, blt.guide, window)[0, len(ids) - 1, :START])))
    return bytes(ids[len(prompt) + 1 :])


@pytest.mark.parametrize("kind", [DiffusionBLT, ByteFlow])
@pytest.mark.parametrize("prompt", [b"", b"To be", "明月".encode()])
def test_speculation_writes_the_greedy_bytes_whatever_is_drafted(kind, prompt):
    blt, count = entrant(kind), T - len(prompt)
    expected = greedy(blt, prompt, count)
    data, calls, _ = self_speculation.generate(blt, prompt, count)
    assert data == expected
    assert (
        calls
        == 1 + self_speculation.patch_ends(blt, [START, *prompt, *data[:-1]])[1 - count :].sum()
    )

    def oracle(blt, ids, summaries, size):
        return list(expected[len(ids) - 1 - len(prompt) :][:size]), 0

    def nearly(*arguments):
        return [byte ^ (i == 2) for i, byte in enumerate(oracle(*arguments)[0])], 0

    drafters = [self_speculation.draft_locally, nearly, oracle]
    for drafter in [block_diffusion.fill_block] * (kind is DiffusionBLT) + drafters:
        written = self_speculation.speculate(blt, prompt, count, 7, drafter)
        assert written.data == expected
    assert written.global_calls == 1 + -(-count // 8)


def test_a_block_sees_all_of_itself_but_not_its_hidden_bytes_or_the_text_after_it():
    blt, random = entrant(DiffusionBLT).model.merge(), np.random.default_rng(4)
    x, hidden = random.normal(size=(1, T, 8)), (np.arange(BLOCK) < 2)[None, None]
    run = jax.jit(lambda x, block: blt.restore(x, x / 2, jnp.array([[9]]), block, hidden)[0, 0, 0])
    block = IDS[None, :1, 1 : 1 + BLOCK]
    np.testing.assert_array_equal(run(x, block), run(x, block ^ hidden))
    np.testing.assert_array_equal(run(x, block), run(x + (np.arange(T) > 9)[:, None], block))
    assert abs(run(x, block) - run(x, block ^ ~hidden)).max() > 1e-3


def test_writing_refuses_what_overflows_and_diffusion_calls_once_a_block():
    blt = entrant(DiffusionBLT)
    written = block_diffusion.diffuse(blt, b"To be", 2 * BLOCK + 1)
    assert (len(written.data), *written[1:]) == (2 * BLOCK + 1, 3, 12)
    for write in self_speculation.generate, self_speculation.speculate, block_diffusion.diffuse:
        with pytest.raises(WindowError, match="5 bytes and 28 more exceed the window of 32"):
            write(blt, b"To be", 28)


@pytest.mark.parametrize("size", [1, 5])
def test_a_replay_of_the_models_own_reply_has_the_rounds_and_calls_of_speculation(
    size, monkeypatch
):
    blt, decode, calls = entrant(DiffusionBLT), self_speculation._decode, []
    monkeypatch.setattr(self_speculation, "_decode", lambda *a: calls.append(1) or decode(*a))
    for prompt in b"", "明月".encode(), b"To be, or":
        calls.clear()
        written = self_speculation.speculate(blt, prompt, T - len(prompt), size)
        assert written.local_calls == len(calls)
        rounds = self_speculation.replay(blt, prompt, written.data, size)
        assert 1 + len(rounds) == written.global_calls
        assert sum(sum(guesses) + 1 for guesses in rounds) == len(written.data)
    assert self_speculation.replay(blt, b"", b"") == []


def test_a_muted_model_accepts_every_guess_which_the_whole_model_does_not():
    blt, reply = entrant(ByteFlow), bytes(IDS[0, 1:].tolist())
    assert not all(map(all, self_speculation.replay(blt, b"", reply)))
    assert all(map(all, self_speculation.replay(self_speculation.muted(blt), b"", reply)))


@pytest.mark.parametrize("passes", [1, 3, BLOCK])
def test_block_bits_are_those_of_a_distribution(passes, monkeypatch):
    def two_letters(blt, ids, summaries, block, hidden):
        seed = np.where(hidden, 2, block).tolist()
        return np.random.default_rng(seed).dirichlet([1, 1], BLOCK)

    monkeypatch.setattr(block_diffusion, "block_chances", two_letters)
    monkeypatch.setattr(block_diffusion, "summarise", lambda *_: None)
    blocks = map(bytes, itertools.product([0, 1], repeat=BLOCK))
    bits = [block_diffusion.block_bits(entrant(DiffusionBLT), b"", b, passes) for b in blocks]
    assert np.exp2(np.negative(bits)).sum() == pytest.approx(1)


def test_a_pass_reveals_its_share_of_the_hidden_places_and_the_surest_first():
    chances = np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.3, 0.7]])
    hidden = np.array([False, True, True, True])
    assert block_diffusion.surest(chances, hidden, 2).tolist() == [2, 3]
    assert block_diffusion.surest(chances, hidden, 1).tolist() == [2, 3, 1]
    with pytest.raises(InputError, match="Only a DiffusionBLT"):
        block_diffusion.diffuse(entrant(ByteFlow), b"", BLOCK)
    with pytest.raises(InputError, match="block's length"):
        block_diffusion.block_bits(entrant(DiffusionBLT), b"", "明月".encode(), 1)
