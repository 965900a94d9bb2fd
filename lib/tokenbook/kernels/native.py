"""Build and register the C++ kernel for quantised products, on first use, given a compiler."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path

import jax

from tokenbook.core.errors import warn
from tokenbook.core.storage import cache_folder, replacing

SOURCE = Path(__file__).with_name("quantized_matmul.cc")
TARGET = "tokenbook_quantized_product"
_FLAGS = ["-O3", "-std=c++17", "-fopenmp-simd", "-fno-trapping-math", "-shared", "-fPIC", "-w"]
_TIMEOUT = 300  # seconds


@functools.cache
def available() -> bool:
    """Whether the kernel is ready. The first call builds it, or else warns, once, why it cannot."""
    if jax.default_backend() != "cpu" or os.environ.get("TOKENBOOK_KERNEL") == "0":
        return False
    try:
        library = ctypes.CDLL(str(build()))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        output = getattr(error, "stderr", None) or b""
        lines = [line for line in output.decode(errors="replace").splitlines() if "error" in line]
        warn(
            "Quantised weights will run more slowly, because their kernel could not be built "
            f"({lines[0] if lines else error}). Install g++ or clang++, or name one in CXX. "
            "TOKENBOOK_KERNEL=0 stops the attempt."
        )
        return False
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.quantized_product), "cpu")
    return True


def build() -> Path:
    """The compiled kernel, in the cache folder, where a later process finds it."""
    command = shlex.split(os.environ.get("CXX") or "c++")
    if platform.machine().lower() in ("x86_64", "amd64"):
        command.append("-march=native")
    # The compiler's own macros name its version and this processor's instructions. So machines
    # that share a home folder never load each other's builds.
    macros = _run([*command, "-dM", "-E", "-x", "c++", "-"])
    key = repr((macros, _FLAGS, jax.__version__, SOURCE.read_bytes())).encode()
    path = cache_folder() / "kernels" / f"{hashlib.sha256(key).hexdigest()[:16]}.so"
    if not path.exists():
        with replacing(path) as partial:
            _run([*command, *_FLAGS, f"-I{jax.ffi.include_dir()}", str(SOURCE), "-o", str(partial)])
    return path


def _run(command: list[str]) -> bytes:
    done = subprocess.run(command, input=b"", capture_output=True, check=True, timeout=_TIMEOUT)
    return done.stdout
