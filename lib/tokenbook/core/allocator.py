"""Settings of the C library's allocator that speed up training on a CPU."""

import ctypes
import platform

# Each setting's name in the environment, its number in glibc's malloc.h, and our value.
_SETTINGS = (
    ("MALLOC_TRIM_THRESHOLD_", -1, 2**30),
    ("MALLOC_MMAP_MAX_", -4, 0),
    ("MALLOC_ARENA_MAX", -8, 1),
)
KEEP_FREED_MEMORY = {name: str(value) for name, _, value in _SETTINGS}
"""The environment that does `keep_freed_memory` for a child process."""
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""The environment for 2 MB huge pages, which cause fewer TLB misses. It is read at start-up."""


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks, instead of handing them back to the system.

    Each training step takes and frees a hundred megabytes, and the system would clear every page
    of them anew. This affects the whole process, and must come before JAX starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        for _, setting, value in _SETTINGS:
            ctypes.CDLL(None).mallopt(setting, value)
