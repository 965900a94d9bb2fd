"""The model's matrix products, with the fast paths that XLA needs on a CPU.

Each is one line of mathematics. But decoding multiplies only a row or a few by each matrix, and on
a CPU the speed of that depends on how the product is written. Only the rounding differs.
"""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as barrier  # the compiler may not rearrange across it
from jaxtyping import Array, Float

from tokenbook.kernels.devices import free_memory

_FEW_ROWS = 32
_MIN_THREADED_SIZE = 2**18  # weights


class StoredMatrix:
    """A weight matrix in another layout or number format, which brings its own product."""

    def product(self, x: Float[Array, "B T inputs"]) -> Float[Array, "B T outputs"]:
        raise NotImplementedError

    def __getitem__(self, everything: Any) -> Self:  # a layer asks for its weight with `[...]`
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transposed(StoredMatrix):
    """A matrix stored as [outputs, inputs], for steps that read a few tokens on a CPU.

    XLA reads the left operand of a product in place, but first packs the right one into panels.
    With 2 to 16 tokens that packing takes as long as the product, so the weights go on the left.
    """

    stored: Float[Array, "outputs inputs"]

    @property
    def dtype(self) -> jnp.dtype:
        return self.stored.dtype

    def product(self, x: Float[Array, "B T inputs"]) -> Float[Array, "B T outputs"]:
        return score_rows(x, self.stored)


def worth_transposing(matrices: list[Array]) -> bool:
    """Whether `Transposed` copies of these would be faster, and leave half of the free memory."""
    fit = 2 * sum(matrix.nbytes for matrix in matrices) <= free_memory()
    return _on_cpu() and fit and all(matrix.dtype == jnp.float32 for matrix in matrices)


def matmul(
    x: Float[Array, "B T inputs"], weight: Float[Array, "inputs outputs"] | StoredMatrix
) -> Float[Array, "B T outputs"]:
    """x @ weight, multiplied in the weight's type and summed in float32."""
    if isinstance(weight, StoredMatrix):
        return weight.product(x)
    rows = x.reshape(-1, x.shape[-1]).astype(weight.dtype)
    if len(rows) > 1 or not _on_cpu():
        y = _einsum("ti,io->to", rows, weight)
    elif weight.dtype != jnp.float32:
        # A second row selects the general kernel, which is ten times as fast.
        y = barrier(_einsum("ti,io->to", barrier(jnp.pad(rows, ((0, 1), (0, 0)))), weight))[0]
    elif weight.size >= _MIN_THREADED_SIZE and len(weight) % 4 == 0:
        # As a batch of four parts, the matrix is read straight through, by several threads.
        parts = weight.reshape(4, -1, weight.shape[1])
        y = _einsum("pi,pio->po", rows.reshape(4, -1), parts).sum(axis=0)
    else:
        y = rows @ weight
    return y.reshape(*x.shape[:-1], -1)


def score_rows(
    x: Float[Array, "B T D"], table: Float[Array, "V D"] | StoredMatrix
) -> Float[Array, "B T V"]:
    """x @ table.T: the dot product of each vector with each row of `table`."""
    if isinstance(table, StoredMatrix):
        return table.product(x)
    rows = x.reshape(-1, x.shape[-1]).astype(table.dtype)
    if _on_cpu() and len(rows) >= 4 * table.shape[1]:  # as in training
        y = _head_product(rows, barrier(table.T))
    elif not _on_cpu() or len(rows) > _FEW_ROWS:
        y = _einsum("td,vd->tv", rows, table)
    elif table.dtype == jnp.float32:  # on the left, the table is read in place
        y = barrier(table @ barrier(rows[0] if len(rows) == 1 else rows.T)).T
    elif len(rows) == 1 and jax.__version_info__ >= (0, 11):
        y = (x[..., None, :] * table).sum(axis=-1)  # there, four times as fast as the product
    else:
        y = _einsum("td,vd->tv", rows, table)
    return y.reshape(*x.shape[:-1], -1)


def group_einsum(
    axes: str, x: Float[Array, "B K G T _"], kv: Float[Array, "B K S C"]
) -> Float[Array, "B K G T _"]:
    """`jnp.einsum` of a group's G query heads with the keys or the values that they share."""
    x, (_, _, G, T, _) = x.astype(kv.dtype), x.shape
    if T > 1 or not _on_cpu() or kv.dtype != jnp.float32:
        return _einsum(axes, x, kv)
    # Given several queries, XLA would first transpose all the keys. Given one, it reads them.
    heads = [_einsum(axes.replace("gt", ""), x[:, :, g, 0], kv) for g in range(G)]
    return jnp.stack(heads, axis=2)[:, :, :, None]


def slots_per_read(new_tokens: int) -> int:
    """Paged attention's tile: a CPU pays for each unused slot, and an accelerator for each tile."""
    return min(max(new_tokens, 64), 256) if _on_cpu() else 1024


@jax.custom_jvp
def _head_product(x: Float[Array, "T D"], w: Float[Array, "D V"]) -> Float[Array, "T V"]:
    """x @ w, whose gradient for w transposes x first. XLA's own way takes twice as long."""
    return _einsum("td,dv->tv", x, w)


@_head_product.defjvp
def _head_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, w), (dx, dw) = primals, tangents
    dy = _einsum("td,dv->tv", dx, w) + _einsum("dt,dv->tv", barrier(x.T), dw)
    return _head_product(x, w), dy


def _einsum(axes: str, left: Array, right: Array) -> Array:
    return jnp.einsum(axes, left, right, preferred_element_type=jnp.float32)


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"
