"""The engine on a thread of its own, so that the server answers while a step runs."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from functools import partial

from tokenbook.core.errors import TokenbookError
from tokenbook.serving.engine import Engine, Request

log = logging.getLogger("tokenbook.serving")

# Called on the engine's thread with each piece of text, and then with None when no more will come.
Listener = Callable[[str | None], None]


class QueueFull(TokenbookError):
    """The server holds as many requests as it may."""


class EngineStopped(TokenbookError):
    """The engine failed, or is shutting down."""


class Worker:
    """Takes orders from any thread, and carries them out between steps."""

    def __init__(self, engine: Engine, max_queue: int) -> None:
        self.engine, self.limit = engine, engine.config.max_batch + max_queue
        self.stopped: str | None = None
        self._listeners: dict[Request, Listener] = {}
        self._lock = threading.Lock()  # guards the two above
        self._orders: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="engine", daemon=True)

    @property
    def open_requests(self) -> int:
        """The requests that run or wait."""
        return len(self._listeners)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def stop(self) -> None:
        """End every request, and the thread, once the current step is over."""
        self._refuse("The server is shutting down.")
        self._orders.put(lambda: None)
        self._thread.join()

    def check_room(self) -> None:
        """Refuse if a request could not be taken now."""
        if self.stopped:
            raise EngineStopped(self.stopped)
        if self.open_requests >= self.limit:
            raise QueueFull(f"The queue is full: {self.limit} requests are open. Try again soon.")

    def submit(self, request: Request, listener: Listener) -> None:
        """Queue a prepared request, or refuse it at once."""
        with self._lock:
            self.check_room()
            self._listeners[request] = listener
        self._orders.put(partial(self._apply, self.engine.enqueue, request))

    def cancel(self, request: Request) -> None:
        """Cancel a request before the next step, unless it is done."""
        if not request.done:
            self._orders.put(partial(self._apply, self.engine.cancel, request))

    def _work(self) -> None:
        try:
            while not self.stopped:
                with contextlib.suppress(queue.Empty):
                    while not self.stopped:
                        self._orders.get(block=not self.engine.busy)()
                for request in self.engine.step():
                    self._listeners[request](request.output.pieces[-1])
                    self._close_if_done(request)
        except Exception as error:  # the cache was donated to the failed step, so it is gone
            log.exception("The engine failed.")
            self._refuse(f"The engine failed ({type(error).__name__}). Restart the server.")
        for request in list(self._listeners):
            self._listeners.pop(request)(None)

    def _refuse(self, reason: str) -> None:
        with self._lock:
            self.stopped = self.stopped or reason

    def _apply(self, order: Callable[[Request], None], request: Request) -> None:
        order(request)
        self._close_if_done(request)

    def _close_if_done(self, request: Request) -> None:
        if request.done and (listener := self._listeners.pop(request, None)):
            trace = request.trace
            log.info(
                f"Request {request.id}: {trace.prompt_tokens:,} tokens in "
                f"({trace.cached_tokens:,} cached), {len(request.token_ids):,} out, "
                f"{self.engine.clock() - trace.arrived:.2f} s, {trace.outcome}."
            )
            listener(None)
