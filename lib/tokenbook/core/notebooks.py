"""JAX's settings for notebooks. They need no import of JAX, and a user's own settings win."""

import os
import sys


def share_gpu() -> None:
    """Turn off GPU preallocation. By default the first array takes three quarters of the memory."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def multiply_exactly() -> None:
    """Set the matmul precision to float32. By default a GPU or TPU rounds to fewer bits."""
    if (jax := sys.modules.get("jax")) is None:
        os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    elif jax.config.jax_default_matmul_precision is None:
        jax.config.update("jax_default_matmul_precision", "highest")
