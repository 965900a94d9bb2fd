"""The model's matrix products, with the detours that XLA needs on a CPU.

Each is one line of mathematics. But decoding multiplies only a row or a few by each matrix, and on
a CPU the speed of that depends on how the product is written. Only the rounding differs. The way is
chosen when a program is lowered, by the platform that it is lowered for.
"""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as barrier  # the compiler may not rearrange across it
from jax.lax import platform_dependent
from jaxtyping import Array, Float

_FEW_ROWS = 32
_MIN_THREADED_SIZE = 2**18  # weights


class StoredMatrix:
    """A weight matrix in another layout or number format, which brings its own product."""

    @property
    def nbytes(self) -> int:
        """The bytes of memory that it takes."""
        return sum(array.nbytes for array in jax.tree.leaves(self))

    def product(self, x: Float[Array, "B T inputs"]) -> Float[Array, "B T outputs"]:
        raise NotImplementedError

    def __getitem__(self, everything: Any) -> Self:  # a layer asks for its weight with `[...]`
        return self


@jax.jit
def matmul(
    x: Float[Array, "B T inputs"], weight: Float[Array, "inputs outputs"] | StoredMatrix
) -> Float[Array, "B T outputs"]:
    """x @ weight. It is summed in float32, and an array's result has that array's type."""
    if isinstance(weight, StoredMatrix):
        return weight.product(x)
    rows = x.reshape(-1, x.shape[-1]).astype(weight.dtype)
    if len(rows) > 1 and weight.dtype == jnp.float32:
        y = rows @ weight
    else:
        y = platform_dependent(rows, weight, cpu=_cpu_matmul, default=jnp.matmul)
    return y.reshape(*x.shape[:-1], -1)


def _cpu_matmul(rows: Array, weight: Array) -> Array:
    if weight.dtype != jnp.float32:
        # A second row selects the general kernel, which is ten times as fast.
        padded = barrier(jnp.pad(rows, ((0, int(len(rows) == 1)), (0, 0))))
        return barrier(_einsum("ti,io->to", padded, weight))[: len(rows)].astype(weight.dtype)
    if weight.size >= _MIN_THREADED_SIZE and len(weight) % 4 == 0:
        # As a batch of four parts, the matrix is read straight through, by several threads.
        parts = weight.reshape(4, -1, weight.shape[1])
        return _einsum("pi,pio->po", rows.reshape(4, -1), parts).sum(axis=0)[None]
    return rows @ weight


@jax.jit
def score_rows(
    x: Float[Array, "B T D"], table: Float[Array, "V D"] | StoredMatrix
) -> Float[Array, "B T V"]:
    """x @ table.T, in float32: the dot product of each vector with each row of `table`."""
    if isinstance(table, StoredMatrix):
        return table.product(x)
    rows = x.reshape(-1, x.shape[-1]).astype(table.dtype)
    y = platform_dependent(rows, table, cpu=_cpu_scores, default=_scores)
    return y.reshape(*x.shape[:-1], -1)


def _cpu_scores(rows: Array, table: Array) -> Array:
    if len(rows) >= 4 * table.shape[1]:  # as in training
        return _head_product(rows, barrier(table.T))
    if len(rows) <= _FEW_ROWS and table.dtype == jnp.float32:  # on the left, it is read in place
        return barrier(table @ barrier(rows[0] if len(rows) == 1 else rows.T)).T.reshape(
            len(rows), -1
        )
    if len(rows) == 1 and jax.__version_info__ >= (0, 11):  # there, four times as fast as a product
        return (rows.astype(jnp.float32) * table).sum(axis=-1)[None]
    return _einsum("td,vd->tv", rows, table)


@jax.custom_jvp
def _scores(rows: Float[Array, "T D"], table: Float[Array, "V D"]) -> Float[Array, "T V"]:
    """rows @ table.T in float32, whose gradients are multiplied in the table's type."""
    return _einsum("td,vd->tv", rows, table)


@_scores.defjvp
def _scores_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (rows, table), (drows, dtable) = primals, tangents
    return _scores(rows, table), (drows @ table.T + rows @ dtable.T).astype(jnp.float32)


@jax.custom_jvp
def _head_product(x: Float[Array, "T D"], w: Float[Array, "D V"]) -> Float[Array, "T V"]:
    """x @ w, whose gradient for w transposes x first. XLA's own way takes twice as long."""
    return _einsum("td,dv->tv", x, w)


@_head_product.defjvp
def _head_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, w), (dx, dw) = primals, tangents
    dy = _einsum("td,dv->tv", dx, w) + _einsum("dt,dv->tv", barrier(x.T), dw)
    return _head_product(x, w), dy


@jax.jit(static_argnames="axes")
def group_einsum(
    axes: str, x: Float[Array, "B K G T _"], kv: Float[Array, "B K S C"]
) -> Float[Array, "B K G T _"]:
    """`jnp.einsum` of a group's G query heads with the keys or the values that they share."""
    x, (_, _, G, T, _) = x.astype(kv.dtype), x.shape
    if T > 1 or kv.dtype != jnp.float32:
        return _einsum(axes, x, kv)

    def head_by_head(x: Array, kv: Array) -> Array:
        """Given several queries at once, XLA would first transpose all the keys."""
        heads = [_einsum(axes.replace("gt", ""), x[:, :, g, 0], kv) for g in range(G)]
        return jnp.stack(heads, axis=2)[:, :, :, None]

    return platform_dependent(x, kv, cpu=head_by_head, default=partial(_einsum, axes))


def _einsum(axes: str, left: Array, right: Array) -> Array:
    return jnp.einsum(axes, left, right, preferred_element_type=jnp.float32)
