"""The C++ kernel, against the JAX path and against float64, and what happens with no compiler."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from support import run_python
from tokenbook.kernels import native
from tokenbook.kernels.matmul import matmul
from tokenbook.kernels.quantization import quantize_matrix
from tokenbook.kernels.quantized_matmul import jax_product, kernel_product

KINDS = ["int8", "int4"]
product = jax.jit(kernel_product)
needs_kernel = pytest.mark.usefixtures("built")


@pytest.fixture
def built():
    if jax.default_backend() != "cpu" or not shutil.which(os.environ.get("CXX", "c++")):
        pytest.skip("NOT TESTED: the kernel needs a CPU and a C++ compiler")
    assert native.available()


def case(kind, rows, inputs, outputs):
    random = np.random.default_rng([rows, inputs, outputs])
    held = quantize_matrix(random.standard_t(4, (inputs, outputs)), kind)
    return random.standard_t(4, (rows, inputs)).astype(np.float32), held


@needs_kernel
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (2, 15, 7), (3, 129, 65), (1, 576, 963), (33, 200, 130)]
)
def test_it_equals_the_jax_path_and_float64(kind, shape):
    x, held = case(kind, *shape)
    exact = np.float64(x) @ np.asarray(held, np.float64)
    for other in exact, jax.jit(jax_product)(x, held):
        np.testing.assert_allclose(product(x, held), other, atol=3e-4 * abs(exact).max())


@needs_kernel
def test_the_model_uses_it_also_under_vmap():
    x, held = case("int8", 3, 20, 9)
    assert "tokenbook_quantized_product" in jax.jit(matmul).lower(x[None], held).as_text()
    mapped = jax.vmap(lambda row: matmul(row[None, None], held)[0, 0])(x)
    np.testing.assert_array_equal(mapped, product(x, held))


@needs_kernel
@pytest.mark.parametrize("kind", KINDS)
def test_a_long_sum_of_the_largest_codes_does_not_overflow(kind):
    w = -np.ones((20_000, 2), np.float32)
    w[-1] = 1  # so every other code is -128
    x, held = np.ones((1, len(w)), np.float32), quantize_matrix(w, kind)
    np.testing.assert_allclose(product(x, held), x @ np.asarray(held), rtol=2e-3)


@needs_kernel
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_finite_stays_so_and_spoils_no_other(bad):
    x, held = case("int4", 2, 40, 9)
    good = np.asarray(product(x, held))
    x[0, 3] = bad
    result = np.asarray(product(x, held))
    assert not np.isfinite(result[0]).any() and np.array_equal(result[1], good[1])


@needs_kernel
def test_callers_on_many_threads_each_get_their_own_result_bit_for_bit():
    cases = [case(KINDS[n % 2], 1, 512, 600 + n) for n in range(4)]  # large enough to be shared out
    expected = [np.asarray(product(*arguments)) for arguments in cases]

    def agrees(n):
        return all(np.array_equal(product(*cases[n]), expected[n]) for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(4)))


@needs_kernel
@pytest.mark.slow
@pytest.mark.usefixtures("every_core")
def test_the_same_holds_when_its_threads_have_every_core():
    """A worker's share may be one core, and then the kernel has nothing to share out."""
    done = run_python("-m", "pytest", "-n0", __file__, "-k", "equals_the_jax_path or many_threads")
    assert done.returncode == 0 and "11 passed" in done.stdout, done.stdout


PROGRAM = """
import warnings, numpy as np
from tokenbook.kernels import native
from tokenbook.kernels.matmul import matmul
from tokenbook.kernels.quantization import quantize_matrix
random = np.random.default_rng(0)
w, x = random.normal(size=(130, 21)), random.normal(size=(1, 2, 130)).astype("float32")
with warnings.catch_warnings(record=True) as caught:
    matmul(x, w.astype("float32"))
    assert not native.available.cache_info().misses, "floats must not look for a compiler"
    for kind in "int8", "int4":
        held = quantize_matrix(w, kind)
        np.testing.assert_allclose(matmul(x, held), x @ np.asarray(held), atol=0.005)
print(native.available(), *(warning.message for warning in caught))
"""


def outcome(monkeypatch, tmp_path, **environment):
    for name, value in {"TOKENBOOK_CACHE": str(tmp_path), **environment}.items():
        monkeypatch.setenv(name, value)
    done = run_python("-c", PROGRAM)
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_kernel
def test_with_no_compiler_it_says_so_once_and_runs_in_jax(monkeypatch, tmp_path):
    said = outcome(monkeypatch, tmp_path, CXX="no-such-compiler")
    assert (
        said.startswith("False") and said.count("more slowly") == 1 and "no-such-compiler" in said
    )


@needs_kernel
@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"CXX": "c++ -U__AVX2__"}, "True\n"),  # the code that Arm gets
        ({"TOKENBOOK_KERNEL": "0"}, "False\n"),
        ({"CXX": "c++ -Dproduct=1"}, "False Quantised weights will run more slowly"),
    ],
)
def test_other_builds(environment, expected, monkeypatch, tmp_path):
    assert outcome(monkeypatch, tmp_path, **environment).startswith(expected)
    assert len(list(tmp_path.glob("kernels/*"))) == expected.startswith("True")
