"""The kernels behind `tokenbook book --serve`."""

import asyncio
import contextlib
import os
import subprocess
from typing import Any, cast

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager

from tokenbook.course.publishing.execution import kernel_environment

CONNECT_SECONDS = 120  # a page that has not connected by then was closed while its kernel started


class ThisPython(KernelSpecManager):
    """Offers this Python's kernel alone, whatever kernels the user has registered."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_dirs=[], **options)


class Kernels(AsyncMappingKernelManager):
    """Jupyter's kernels, with the book's settings. One that a page started ends with that page."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._pages: dict[str, asyncio.Event] = {}  # set when the page has gone
        self._watchers: set[asyncio.Task[None]] = set()

    async def start_kernel(self, *args: Any, **options: Any) -> str:  # type: ignore[override]
        added = dict(options.get("env", {}).items() - os.environ.items())
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}  # cells still show it
        options |= quiet | {"env": kernel_environment() | added}
        return await super().start_kernel(*args, **options)

    async def start_for_page(self, folder: str) -> str:
        """Start a kernel in a folder of the workspace, and return its id."""
        kernel = await self.start_kernel(kernel_name="python3", path=folder)
        # Jupyter would restart one that dies, which races with our ending it and leaves a process.
        cast(Any, self.get_kernel(kernel))._restarter.restart_limit = 0
        self._pages[kernel] = asyncio.Event()
        self._watchers.add(watcher := asyncio.create_task(self._end_with_page(kernel)))
        watcher.add_done_callback(self._watchers.discard)
        return kernel

    def notify_disconnect(self, kernel_id: str) -> None:
        super().notify_disconnect(kernel_id)
        if kernel_id in self._pages and not self._is_connected(kernel_id):
            self._pages[kernel_id].set()

    async def _end_with_page(self, kernel: str) -> None:
        gone = self._pages[kernel]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(gone.wait(), CONNECT_SECONDS)
        if self._is_connected(kernel):
            await gone.wait()
        del self._pages[kernel]
        if kernel in self:
            await self.shutdown_kernel(kernel)

    def _is_connected(self, kernel: str) -> bool:
        return kernel in self and self.kernel_model(kernel)["connections"] > 0
