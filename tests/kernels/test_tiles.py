"""The CPU kernel's products against float64, and a loaded model in tiles against a plain one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tokenbook
from support import GPT, LLAMA, oracle_logits, random_lm, run_python
from tokenbook.inference import LanguageModel, Sampling
from tokenbook.kernels.matmul import matmul
from tokenbook.kernels.quantization import quantize_matrix
from tokenbook.kernels.quantized_matmul import jax_product
from tokenbook.kernels.tiles import Tiled, tile
from tokenbook.serving import Engine, EngineConfig
from tokenbook.training.step import next_token_loss

pytestmark = pytest.mark.usefixtures("kernels")
KINDS = ["float32", "bfloat16", "int8", "int4"]
IDS = [5, 250, 0, 17, 17, 99, 256]


def case(kind, rows, inputs, outputs):
    random = np.random.default_rng([rows, inputs, outputs])
    w = random.standard_t(4, (inputs, outputs))
    held = quantize_matrix(w, kind) if "int" in kind else w.astype(jnp.dtype(kind))
    return random.standard_t(4, (rows, inputs)).astype(np.float32), held


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (2, 15, 7), (3, 129, 65), (1, 576, 963), (35, 200, 130)]
)
def test_it_equals_the_jax_path_and_float64(kind, shape):
    x, held = case(kind, *shape)
    tiled, exact = tile(held, jnp.float32), np.float64(x) @ np.asarray(held, np.float64)
    slack = (3e-4 if "int" in kind else 2e-6) * abs(exact).max()
    for other in exact, jax_product(x, held) if "int" in kind else matmul(x, np.float32(held)):
        np.testing.assert_allclose(matmul(x, tiled), other, atol=slack)
    assert tiled.kind == kind
    np.testing.assert_array_equal(tiled.untile(), np.asarray(held, np.float32))


@pytest.mark.parametrize("rows", [1, 6])
def test_a_long_sum_keeps_its_digits(rows):
    """Added up one by one in float32, these terms are wrong by as much as 5e-6 of their sum."""
    random = np.random.default_rng(0)
    x, w = random.random((rows, 8192), np.float32), random.random((8192, 64), np.float32)
    np.testing.assert_allclose(matmul(x, tile(w, jnp.float32)), np.float64(x) @ w, rtol=6e-7)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_table_gives_its_rows(kind):
    _, held = case(kind, 1, 70, 45)
    table = replace(held, table=True) if kind == "int8" else held.T
    rows = np.array([[44, 0], [17, 17]])
    found = tile(table, jnp.float32, table=True)[rows]
    np.testing.assert_allclose(found, np.asarray(table, np.float32)[rows], atol=1e-6)


def test_it_works_under_vmap():
    x, held = case("int8", 3, 20, 9)
    tiled = tile(held, jnp.float32)
    mapped = jax.vmap(lambda row: matmul(row[None, None], tiled)[0, 0])(x)
    np.testing.assert_array_equal(mapped, matmul(x, tiled))


@pytest.mark.parametrize("kind", KINDS[2:])
def test_a_long_sum_of_the_largest_codes_does_not_overflow(kind):
    w = -np.ones((20_000, 2), np.float32)
    w[-1] = 1  # so every other code is -128
    x, held = np.ones((1, len(w)), np.float32), quantize_matrix(w, kind)
    np.testing.assert_allclose(matmul(x, tile(held, "float32")), x @ np.asarray(held), rtol=2e-3)


@pytest.mark.parametrize("kind", ["bfloat16", "int4"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_finite_stays_so_and_spoils_no_other(bad, kind):
    x, held = case(kind, 2, 40, 9)
    good = np.asarray(matmul(x, tiled := tile(held, "float32")))
    x[0, 3] = bad
    result = np.asarray(matmul(x, tiled))
    assert not np.isfinite(result[0]).any() and np.array_equal(result[1], good[1])


def test_callers_on_many_threads_each_get_their_own_result_bit_for_bit():
    cases = [
        case(kind, 1 + 4 * n, 512, 600) for n, kind in enumerate(KINDS)
    ]  # large enough to share
    cases = [(x, tile(held, "float32")) for x, held in cases]
    expected = [np.asarray(matmul(*arguments)) for arguments in cases]

    def agrees(n):
        return all(np.array_equal(matmul(*cases[n]), expected[n]) for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(4)))


@pytest.mark.slow
@pytest.mark.usefixtures("every_core")
def test_the_same_holds_when_its_threads_have_every_core():
    """A worker's share may be one core, and then the kernel has nothing to share out."""
    done = run_python("-m", "pytest", "-n0", __file__, "-k", "equals_the_jax_path or many_threads")
    assert done.returncode == 0 and "21 passed" in done.stdout, done.stdout


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Save a small model in bfloat16, and load it in float32 as if it were wide."""

    def load(config):
        monkeypatch.setattr("tokenbook.kernels.native.WIDE", 0)
        lm = random_lm(config)
        half = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), lm.model)
        LanguageModel(half, lm.tokenizer).save(tmp_path)
        return tokenbook.load(tmp_path), jax.tree.map(lambda w: w.astype(jnp.float32), half)

    return load


@pytest.mark.parametrize("config", [replace(LLAMA, head_size=16, tied_head=False), GPT])
def test_generating_reads_only_the_bfloat16_tiles_and_loses_nothing(config, loaded):
    lm, plain = loaded(config)
    np.testing.assert_allclose(lm.logits(IDS), oracle_logits(plain, IDS), atol=2e-5)
    expected = LanguageModel(plain, lm.tokenizer).generate(IDS, 9, 0, use_cache=False)
    engine = Engine(lm, EngineConfig(max_batch=1, chunk=16))
    request = engine.submit(IDS, 9, Sampling(temperature=0))
    engine.run()
    assert lm.generate(IDS, 9, 0).token_ids == request.token_ids == expected.token_ids
    assert lm.model.dtype == jnp.float32 and lm.model.quantization is None
    assert lm.model.nbytes < 0.75 * plain.nbytes and "weights" not in vars(lm.model)


def test_a_notebook_reads_edits_and_differentiates_plain_float32_weights(loaded):
    (lm, plain), name = loaded(LLAMA), "blocks.1.attention.out.weight"
    first_read = jax.jit(lambda: lm.model.weights[name].sum())()  # inside a trace
    assert first_read == pytest.approx(float(plain.weights[name].sum()), abs=1e-4)
    assert type(lm.model.weights) is dict
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), lm.model, plain)
    gradient = jax.jit(jax.grad(next_token_loss))
    jax.tree.map(
        np.testing.assert_array_equal, *(gradient(m, np.array([IDS])) for m in (lm.model, plain))
    )
    for model in lm.model, plain:
        model.weights[name] = -model.weights[name]
    held = lm.model.for_inference().weights
    assert isinstance(held["embedding"], Tiled) and not isinstance(held[name], Tiled)
    copy = replace(lm.model, weights=dict(lm.model.weights))
    for model in lm.model, copy:
        logits = LanguageModel(model, lm.tokenizer).logits(IDS)
        np.testing.assert_allclose(logits, oracle_logits(plain, IDS), atol=2e-5)
