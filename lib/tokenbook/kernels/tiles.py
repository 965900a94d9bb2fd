"""A matrix laid out for the CPU kernel, in float32, bfloat16, int8 or int4.

Whatever its format, all that one output needs is a column of 32-bit words. A few neighbouring
columns make a strip, which is stored row by row. So the kernel reads memory straight through, and
each vector that it reads holds the next word of several outputs.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt32

from tokenbook.kernels import native
from tokenbook.kernels.matmul import StoredMatrix
from tokenbook.kernels.packing import UNIT, UNIT_WORDS, Packed
from tokenbook.kernels.quantized_matmul import Quantized

# The words that UNIT inputs take. products.cc numbers the formats in this order.
_WORDS = {"float32": UNIT, "bfloat16": UNIT // 2, "int8": UNIT // 4, "int4": UNIT_WORDS}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiled(StoredMatrix):
    """A matrix in strips. A quantised column has its codes first, and then its `floats`."""

    strips: UInt32[Array, "strips words width"]
    outliers: Int[Array, " few"] | None
    kind: str = field(metadata={"static": True})
    inputs: int = field(metadata={"static": True})
    outputs: int = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})  # that of the model around it
    table: bool = field(metadata={"static": True})  # if so, it stands for [outputs, inputs]

    def product(self, x: Float[Array, "B T inputs"]) -> Float[Array, "B T outputs"]:
        """x @ this matrix, in float32. It has no gradient."""
        rows = x.reshape(-1, self.inputs).astype(jnp.float32)
        rows = jnp.pad(rows, ((0, 0), (0, -self.inputs % UNIT)))
        result = jax.ShapeDtypeStruct((len(rows), self.outputs), jnp.float32)
        call = jax.ffi.ffi_call(native.PRODUCT, result, vmap_method="sequential")
        outliers = np.zeros(0, np.int32) if self.outliers is None else self.outliers
        y = call(rows, self.strips, outliers, format=np.int64(list(_WORDS).index(self.kind)))
        return y.reshape(*x.shape[:-1], -1)

    def __getitem__(self, rows: Any) -> Any:
        """Rows of a table. `[...]`, by which a layer asks for its weight, leaves it as it is."""
        if rows is Ellipsis:
            return self
        strip, place = jnp.divmod(jnp.ravel(rows), self.strips.shape[2])
        return self._from_columns(self.strips[strip, :, place])[:].reshape(*jnp.shape(rows), -1)

    @jax.jit
    def untile(self) -> Array | Quantized:
        """The matrix that `tile` was given."""
        columns = self.strips.swapaxes(1, 2).reshape(-1, self.strips.shape[1])
        return self._from_columns(columns[: self.outputs])

    def _from_columns(self, columns: UInt32[Array, "outputs words"]) -> Array | Quantized:
        if self.outliers is None:
            matrix = columns.view(self.kind)[:, : self.inputs].astype(self.dtype)
            return matrix if self.table else matrix.T
        words, rest = jnp.split(columns, [-(-self.inputs // UNIT) * _WORDS[self.kind]], axis=1)
        stored: Array | Packed = words.view(jnp.int8)[:, : self.inputs]
        if self.kind == "int4":
            stored = Packed(words.T.reshape(-1, UNIT_WORDS, len(columns)))
        floats = rest.view(jnp.float32)[:, : 2 + len(self.outliers)].T
        return Quantized(stored, floats, self.outliers, self.inputs, self.dtype, self.table)


def tile(weight: np.ndarray | Quantized, dtype: DTypeLike, table: bool = False) -> Tiled:
    """Lay out a matrix of a model in `dtype`. One in bfloat16 stays so, which loses nothing."""
    outliers = None
    if isinstance(weight, Quantized):
        kind, inputs, outliers = weight.kind, weight.inputs, jnp.int32(weight.outliers)
        (stored,), floats = jax.tree.leaves(weight.stored), np.asarray(weight.floats).T
        stored = np.asarray(stored)
        codes = _words(
            stored if kind == "int8" else stored.reshape(-1, len(floats)).T, _WORDS[kind]
        )
        columns = np.hstack([codes, _words(floats[:, :1], 1), _words(floats[:, 1:], 2)])
    else:
        kind = "bfloat16" if jnp.bfloat16 in (weight.dtype, np.dtype(dtype)) else "float32"
        by_output = (weight if table else weight.T).astype(kind, copy=False)
        inputs, columns = by_output.shape[1], _words(by_output, _WORDS[kind])
    (outputs, words), width = columns.shape, native.strip_width()
    strips = _padded(columns, width, axis=0).reshape(-1, width, words).swapaxes(1, 2)
    return Tiled(
        jax.device_put(strips.copy()), outliers, kind, inputs, outputs, np.dtype(dtype), table
    )


def _words(rows: np.ndarray, multiple: int) -> UInt32[np.ndarray, "outputs words"]:
    """The bytes of each row, filled up with zeros to a multiple of so many words."""
    whole = _padded(rows, 4 * multiple // rows.itemsize, axis=1)
    return np.ascontiguousarray(whole).view(np.uint32)


def _padded(matrix: np.ndarray, multiple: int, axis: int) -> np.ndarray:
    missing = -matrix.shape[axis] % multiple
    return np.pad(matrix, [(0, missing * (n == axis)) for n in (0, 1)]) if missing else matrix
