from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from support import GPT, LLAMA, oracle_logits, random_model
from tokenbook.core import InputError
from tokenbook.inference import steps
from tokenbook.model import Transformer, empty_cache, split
from tokenbook.model.attention import rotate
from tokenbook.training import TrainConfig
from tokenbook.training.optimizer import make_optimizer
from tokenbook.training.step import TrainState, train_step

VARIANTS = [LLAMA, GPT, replace(LLAMA, tied_head=False, bias=True, kv_heads=1, rope_theta=50.0)]


@pytest.mark.parametrize("config", VARIANTS, ids=["llama", "gpt2", "untied"])
def test_logits_and_size_equal_the_oracles(config):
    model, ids = random_model(config), [5, 250, 0, 17, 17, 99, 256]
    logits = steps.forward(model, np.array([ids]))[0]
    np.testing.assert_allclose(logits, oracle_logits(model, ids), atol=2e-5)
    weights = split(Transformer(config, nnx.Rngs(0))).weights
    assert config.parameter_count == sum(weight.size for weight in weights.values())


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("config", [LLAMA, GPT], ids=["llama", "gpt2"])
def test_a_mask_packs_two_texts_into_one_pass(config, cached):
    model, texts = random_model(config), ([5, 250, 0], [17, 17, 99, 256])
    owner, net = np.array([0, 0, 0, 1, 1, 1, 1]), model.merge()
    mask = np.tri(7, dtype=bool) & (owner[:, None] == owner)
    # A cache keeps position p in slot p, so there only rotary positions can start again.
    positions = np.arange(7) if cached else np.array([0, 1, 2, 0, 1, 2, 3])
    cache = empty_cache(config, 1, 7) if cached else None
    x, _ = net.hidden(np.concatenate(texts)[None], positions[None], cache, mask[None])
    expected = np.concatenate([oracle_logits(model, text) for text in texts])
    same = 3 if cached and config is GPT else 7
    np.testing.assert_allclose(net.logits(x)[0, :same], expected[:same], atol=5e-5)


def test_rotation_pairs_the_two_halves():
    turned = rotate(jnp.array([[[[1.0, 0, 0, 0]]]]), jnp.array([[1]]), 10_000.0)
    np.testing.assert_allclose(turned.ravel(), [0.5403, 0, 0.8415, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kv_heads": 3}, "multiple"),
        ({"head_size": 7}, "even"),
        ({"layers": 0}, "layers"),
        ({"norm": "x"}, "norm"),
    ],
)
def test_impossible_shapes_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(LLAMA, **change)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_step_lowers_for_accelerators(platform):
    model, config = random_model(), TrainConfig(steps=10)
    half = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), model)
    cache, row = empty_cache(LLAMA, 2, 16, jnp.bfloat16), np.zeros(2, np.int32)
    state, tokens = (
        TrainState(model, make_optimizer(config).init(model.weights)),
        np.zeros((2, 8), np.int32),
    )
    for step, arguments in [
        (steps.prefill, (half, cache, tokens, row, row)),
        (steps.decode, (half, cache, row, row)),
        (train_step, (state, tokens, config, jnp.bfloat16)),
    ]:
        exported = jax.export.export(step, platforms=[platform])(*arguments)
        assert exported.platforms == (platform,) and "bf16" in exported.mlir_module()


def test_a_pass_with_no_cache_is_causal_wherever_its_positions_start():
    model, tokens = random_model(LLAMA), [5, 250, 17]
    net = model.merge()
    x, _ = net.hidden(np.array([tokens]), np.array([[5, 6, 7]]))  # RoPE sees only distances
    np.testing.assert_allclose(net.logits(x)[0], oracle_logits(model, tokens), atol=5e-5)
