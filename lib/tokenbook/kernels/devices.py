"""The devices that JAX chose, their free memory, and the dtype that suits them."""

import jax
import jax.numpy as jnp
import psutil

from tokenbook.core.errors import check_choice

DTYPES = ("float32", "bfloat16")


def describe_devices() -> str:
    """For example "cpu", or "4 x NVIDIA H100 (gpu)". JAX takes an accelerator if it finds one.

    Returns:
        One line to show a user, with the number and kind of this machine's devices in use.
    """
    first, *others = jax.local_devices()
    name = "cpu" if first.platform == "cpu" else f"{first.device_kind} ({first.platform})"
    return f"{len(others) + 1} x {name}" if others else name


def free_memory() -> int:
    """The bytes that the first device can still take."""
    stats = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available


def total_memory() -> int:
    """The bytes of the first device, used or not, so that a choice made by them is repeatable."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or psutil.virtual_memory().total


def compute_capability() -> int | None:
    """The generation of an NVIDIA GPU, such as 8 for the A100. Other devices have none."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).split(".")[0]
    return int(major) if major.isdigit() else None


def choose_dtype(name: str | None = None) -> jnp.dtype:
    """The named dtype, or else bfloat16 where the accelerator multiplies it natively."""
    if name is None:
        native = jax.local_devices()[0].platform != "cpu" and (compute_capability() or 8) >= 8
        name = "bfloat16" if native else "float32"
    check_choice("dtype", name, DTYPES)
    return jnp.dtype(name)
