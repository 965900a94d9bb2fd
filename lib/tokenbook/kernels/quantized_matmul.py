"""A quantised matrix, and its product in JAX."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, Int8

from tokenbook.kernels.matmul import StoredMatrix
from tokenbook.kernels.packing import Packed, unpack


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantized(StoredMatrix):
    """A quantised matrix: a weight is offset + scale * code. `np.asarray` dequantises it."""

    stored: Int8[Array, "outputs inputs"] | Packed  # each in the layout that XLA reads fastest
    # `scale`, `offset` and `exact`, as one array, because each array adds to the cost of a call.
    floats: Float[Array, "2+few outputs"]
    outliers: Int[Array, " few"]  # the inputs whose codes are not used
    inputs: int = field(metadata={"static": True})  # the length of the vectors that it multiplies
    dtype: np.dtype = field(metadata={"static": True})  # that of the model around it
    table: bool = field(default=False, metadata={"static": True})  # if so, rows are outputs

    @property
    def kind(self) -> str:
        """Either "int8" or "int4"."""
        return "int4" if isinstance(self.stored, Packed) else "int8"

    @property
    def scale(self) -> Float[Array, " outputs"]:
        """The step from one code to the next."""
        return self.floats[0]

    @property
    def offset(self) -> Float[Array, " outputs"]:
        """The weight that code 0 stands for."""
        return self.floats[1]

    @property
    def exact(self) -> Float[Array, "few outputs"]:
        """The outliers' weights."""
        return self.floats[2:]

    @property
    def coded(self) -> Bool[Array, " inputs"]:
        """False for the outliers."""
        return jnp.ones(self.inputs, bool).at[self.outliers].set(False)

    @property
    def outputs(self) -> int:
        """The length of the products."""
        return self.floats.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix that this stands for."""
        return (self.outputs, self.inputs) if self.table else (self.inputs, self.outputs)

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.inputs * self.outputs

    def codes(self) -> Int8[Array, "inputs outputs"]:
        """A code from -128 to 127 for each weight."""
        if isinstance(self.stored, Packed):
            return unpack(self.stored, self.inputs)
        return self.stored.T

    def product(self, x: Float[Array, "B T inputs"]) -> Float[Array, "B T outputs"]:
        """x @ this matrix."""
        return jax_product(x.reshape(-1, x.shape[-1]), self).reshape(*x.shape[:-1], -1)

    def __getitem__(self, rows: Any) -> Any:
        """Dequantised rows. `[...]`, by which a layer asks for its weight, leaves it as it is."""
        if rows is Ellipsis:
            return self
        if self.table and not isinstance(self.stored, Packed) and not isinstance(rows, tuple):
            floats = jnp.moveaxis(self.floats[:, rows], 0, -1)
            found = floats[..., 1:2] + floats[..., :1] * self.stored[rows]
            return found.at[..., self.outliers].set(floats[..., 2:])
        matrix = (self.offset + self.scale * self.codes()).at[self.outliers].set(self.exact)
        return (matrix.T if self.table else matrix)[rows]

    def __iter__(self) -> Iterator[np.ndarray]:  # without it, Python would index for ever
        return iter(np.asarray(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_dequantize(self), dtype)


@jax.jit
def _dequantize(weight: Quantized) -> Array:
    return weight[:, :]


@jax.jit
def jax_product(rows: Float[Array, "T inputs"], weight: Quantized) -> Float[Array, "T outputs"]:
    """x @ (offset + scale * codes). Both are the same all down a column, so they apply last."""
    rows = rows.astype(jnp.float32)
    rest = jnp.where(weight.coded, rows, 0)
    y = jax.lax.platform_dependent(rest, weight, cpu=integer_product, default=float_product)
    y = y * weight.scale + rest.sum(axis=-1, keepdims=True) * weight.offset
    return y + rows[:, weight.outliers] @ weight.exact


def float_product(x: Float[Array, "T inputs"], weight: Quantized) -> Float[Array, "T outputs"]:
    """x @ codes, for a compiler that can fuse the conversion to floats into the product."""
    codes = weight.codes().astype(weight.dtype)  # exact, even in bfloat16
    return jnp.dot(x.astype(weight.dtype), codes, preferred_element_type=jnp.float32)


def integer_product(x: Float[Array, "T inputs"], weight: Quantized) -> Float[Array, "T outputs"]:
    """x @ codes in integers, because on a CPU XLA would write the codes out as floats first.

    One byte for each entry of x loses too much, so a second row holds what the first rounded off.
    """
    unit = jnp.maximum(jnp.abs(x).max(axis=-1, keepdims=True), 1e-30) / 127
    coarse = jnp.round(x / unit)
    fine = jnp.round((x / unit - coarse) * 254)
    digits = jnp.concatenate([coarse, fine]).astype(jnp.int8)
    if isinstance(weight.stored, Packed):
        codes, axes = _unpack_when_needed(weight.stored, x), "ti,io->to"
    else:
        codes, axes = weight.stored, "ti,oi->to"  # given `.T`, XLA would copy the matrix
    y = jnp.einsum(axes, digits, codes, preferred_element_type=jnp.int32)
    return (y[: len(x)] + y[len(x) :] / 254) * unit


def _unpack_when_needed(packed: Packed, x: Array) -> Array:
    # Unpacking does not depend on x, so XLA would unpack every layer at the start of a step, and
    # hold them all. This changes no level, unless x is NaN, but it has to wait for x.
    waiting = Packed(packed.words ^ jnp.isnan(x[0, 0]))
    return jax.lax.optimization_barrier(unpack(waiting, x.shape[1]))
