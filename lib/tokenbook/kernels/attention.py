"""Attention kernels, which never hold all of the scores, and the choice among them.

Each function takes the plain JAX way as `plain`, which runs wherever no kernel fits. The choice is
made when a program is lowered, by the platform that it is lowered for.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import platform_dependent
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Bool, Float, Int

from tokenbook.kernels import native
from tokenbook.kernels.devices import compute_capability
from tokenbook.kernels.platforms import cpu_or_else

Attend = Callable[..., Float[Array, "B H T C"]]
_TPU_TILE = 128


def fused(
    plain: Attend,
    queries: Float[Array, "B H T C"],
    keys: Float[Array, "B K S C"],
    values: Float[Array, "B K S C"],
    mask: Bool[Array, "B T S"],
    causal_window: int | None = None,
) -> Float[Array, "B H T C"]:
    """`plain` of these arrays, or on an accelerator, FlashAttention for many bfloat16 tokens.

    `causal_window` says that the mask is the causal one, over so many of the latest tokens. A
    kernel then reads no mask, and skips the tiles that it would hide.
    """
    (B, _, T, C), S, kernels = queries.shape, keys.shape[2], {}
    # A `shard_map` that checks which values vary from device to device cannot see into a kernel.
    if keys.dtype == jnp.bfloat16 and C in (64, 128) and not jax.typeof(keys).mat.varying:
        if T % 16 == S % 16 == 0 and has_cudnn():
            kernels["cuda"] = partial(cudnn_attention, window=causal_window)
        if T % _TPU_TILE == 0 and causal_window:
            kernels["tpu"] = partial(splash_attention, window=causal_window)
    if not kernels:
        return plain(queries, keys, values, mask)
    arguments = queries.astype(keys.dtype), keys, values, jnp.broadcast_to(mask, (B, T, S))
    by_rows = {platform: _on_own_rows(kernel) for platform, kernel in kernels.items()}
    return platform_dependent(
        *arguments, default=lambda *a: plain(*a).astype(keys.dtype), **by_rows
    )


def _on_own_rows(kernel: Attend) -> Attend:
    """The compiler cannot split a kernel over a mesh, so each device is given its rows."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.shape.get("data", 1) == 1 or mesh.manual_axes:
        return kernel
    return jax.shard_map(kernel, in_specs=P("data"), out_specs=P("data"), check_vma=False)


@functools.cache
def has_cudnn() -> bool:
    """Whether the GPU is one of NVIDIA's with FlashAttention, from the A100 on."""
    return (compute_capability() or 0) >= 8


def cudnn_attention(
    queries: Array, keys: Array, values: Array, mask: Array, window: int | None
) -> Array:
    """NVIDIA's kernel, which takes tokens before heads."""
    options: dict[str, Any] = {"mask": mask[:, None]} if window is None else {"is_causal": True}
    if window is not None and window < keys.shape[2]:
        options["local_window_size"] = (window - 1, 0)
    inputs = (array.swapaxes(1, 2) for array in (queries, keys, values))
    return jax.nn.dot_product_attention(*inputs, implementation="cudnn", **options).swapaxes(1, 2)


def splash_attention(
    queries: Array, keys: Array, values: Array, mask: Array, window: int, interpret: bool = False
) -> Array:
    """JAX's own Pallas kernel for a TPU. Its mask must be known when it is compiled."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, H, T, C = queries.shape
    causal = splash.MultiHeadMask([splash.LocalMask((T, T), (window - 1, 0), offset=0)] * H)
    one_row = splash.make_splash_mha_single_device(causal, interpret=interpret)
    return jax.vmap(one_row)((queries * C**-0.5).astype(queries.dtype), keys, values)


def in_place(
    plain: Attend,
    queries: Float[Array, "B H T C"],
    keys: Float[Array, "N K P C"],
    values: Float[Array, "N K P C"],
    tables: Int[Array, "B M"],
    positions: Int[Array, "B T"],
    window: int | None,
) -> Float[Array, "B H T C"]:
    """`plain` of these arrays, or on a CPU, a kernel that reads a cache's used slots in place."""
    (_, H, _, C), arguments = queries.shape, (queries, keys, values, tables, positions)
    fits = H * C >= native.WIDE and C % 16 == 0 and keys.dtype in (jnp.float32, jnp.bfloat16)
    if not (fits and native.available()):
        return plain(*arguments)

    def in_float32(*arguments: Array) -> Array:
        return plain(*arguments).astype(jnp.float32)

    kernel = partial(cpu_attention, window=window)
    return cpu_or_else(kernel, in_float32, queries.astype(jnp.float32), *arguments[1:])


def cpu_attention(*arrays: Array, window: int | None) -> Float[Array, "B H T C"]:
    """Causal attention by cpu/attention.h, of the arrays of `in_place`, with float32 queries."""
    queries, keys, values, tables, positions = arrays
    (B, _, T, _), result = queries.shape, jax.ShapeDtypeStruct(queries.shape, jnp.float32)
    indices = (a.astype(jnp.int32) for a in (tables, jnp.broadcast_to(positions, (B, T))))
    call = jax.ffi.ffi_call(native.ATTENTION, result, vmap_method="sequential")
    return call(queries, keys, values, *indices, window=window or 2**31)


def in_tiles(online: Attend, queries: Float[Array, "B H T C"], *arguments: Any) -> Array:
    """Give `online` its tile: a CPU pays for each unused slot, and an accelerator for each tile."""
    small, large = (partial(online, slots=n) for n in (min(max(queries.shape[2], 64), 256), 1024))
    return platform_dependent(queries, *arguments, cpu=small, default=large)
