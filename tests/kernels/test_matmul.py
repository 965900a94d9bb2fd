"""Each detour gives the plain product, and the plain product's gradient."""

import gc
import weakref
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import oracle_logits, random_model
from tokenbook.inference import steps
from tokenbook.kernels.matmul import Transposed, group_einsum, matmul, score_rows

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU transposes")


def normal(*shape, dtype=jnp.float32):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "shape", [(1, 8, 5), (1, 512, 512), (1, 514, 512), (3, 8, 5), (33, 8, 5), (33, 9, 5)]
)
def test_products(shape, dtype):
    T, inputs, outputs = shape
    x, w = (
        normal(1, T, inputs, dtype=dtype).astype(jnp.float32),
        normal(inputs, outputs, dtype=dtype),
    )
    expected = np.asarray(x, np.float64) @ np.asarray(w, np.float64)
    for result in jax.jit(matmul)(x, w), jax.jit(score_rows)(x, w.T):
        assert result.dtype == jnp.float32
        np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize("T", [1, 3, 40])
def test_the_head_has_the_plain_derivatives_in_both_directions(T):
    at, by, pull = (
        (normal(1, T, 8), normal(5, 8)),
        (normal(T, 1, 8).swapaxes(0, 1), normal(8, 5).T),
        normal(1, T, 5),
    )
    ours, plain = (
        (jax.jvp(f, at, by), jax.vjp(f, *at)[1](pull)) for f in (score_rows, lambda x, w: x @ w.T)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, plain)


@pytest.mark.parametrize("T", [1, 2])
@pytest.mark.parametrize(("axes", "last"), [("bkgtc,bksc->bkgts", 4), ("bkgts,bksc->bkgtc", 7)])
def test_group_einsum(axes, last, T):
    x, held = normal(2, 3, 5, T, last), normal(2, 3, 7, 4)
    np.testing.assert_allclose(group_einsum(axes, x, held), np.einsum(axes, x, held), atol=1e-5)


@on_cpu
def test_a_transposed_copy_is_made_once_follows_its_original_and_goes_with_it():
    model, name = random_model(), "blocks.0.attention.out.weight"
    model = replace(model, weights=jax.tree.map(jnp.copy, model.weights))
    first = model.for_few_tokens().weights[name]
    assert isinstance(first, Transposed) and model.for_few_tokens().weights[name] is first
    model.weights[name] = -model.weights[name]
    logits = steps.forward(model.for_few_tokens(), np.array([[5, 9, 2]]))[0]
    np.testing.assert_allclose(logits, oracle_logits(model, [5, 9, 2]), atol=1e-4)
    copy = weakref.ref(model.for_few_tokens().weights[name].stored)
    del model
    gc.collect()
    assert copy() is None


@on_cpu
def test_no_copy_is_made_when_memory_is_short(monkeypatch):
    monkeypatch.setattr("tokenbook.kernels.matmul.free_memory", lambda: 1000)
    model = random_model(seed=77)
    assert model.for_few_tokens() is model
