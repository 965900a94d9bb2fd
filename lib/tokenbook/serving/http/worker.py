"""The engine on a thread of its own, so that the server answers while a step runs."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from functools import partial

from tokenbook.serving.engine import Engine, Request
from tokenbook.serving.http.errors import ApiError

log = logging.getLogger("tokenbook.serving")

# Called on the engine's thread with each piece of text, and then with None when no more will come.
Listener = Callable[[str | None], None]


class Worker:
    """The engine loop. It takes commands from any thread, and runs them between steps."""

    def __init__(self, engine: Engine, max_queue: int) -> None:
        self.engine, self.limit = engine, engine.config.max_batch + max_queue
        self.stopped: str | None = None
        self._listeners: dict[Request, Listener] = {}
        self._lock = threading.Lock()  # guards the two above
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._loop, name="engine", daemon=True)

    @property
    def open_requests(self) -> int:
        """The requests that run or wait."""
        return len(self._listeners)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def stop(self) -> None:
        """End every request, and the thread, once the current step is over."""
        self._mark_stopped("The server is shutting down.")
        self._commands.put(lambda: None)
        self._thread.join()

    def check_running(self) -> None:
        """Refuse if the engine has failed, or is shutting down."""
        if self.stopped:
            raise ApiError(503, "engine_stopped", self.stopped)

    def check_capacity(self) -> None:
        """Refuse if a request could not be taken now."""
        self.check_running()
        if self.open_requests >= self.limit:
            message = f"The queue is full: {self.limit} requests are open. Try again soon."
            raise ApiError(429, "queue_full", message)

    def submit(self, request: Request, listener: Listener) -> None:
        """Queue a prepared request, or refuse it at once."""
        with self._lock:
            self.check_capacity()
            self._listeners[request] = listener
        self._commands.put(partial(self._apply, self.engine.enqueue, request))

    def cancel(self, request: Request) -> None:
        """Cancel a request before the next step, unless it is done."""
        if not request.done:
            self._commands.put(partial(self._apply, self.engine.cancel, request))

    def _loop(self) -> None:
        try:
            while not self.stopped:
                with contextlib.suppress(queue.Empty):
                    while not self.stopped:
                        self._commands.get(block=not self.engine.busy)()
                for request in self.engine.step():
                    self._listeners[request](request.output.pieces[-1])
                    self._close_if_done(request)
        except Exception as error:  # the cache was donated to the failed step, so it is gone
            log.exception("The engine failed.")
            self._mark_stopped(f"The engine failed ({type(error).__name__}). Restart the server.")
        for request in list(self._listeners):
            self._listeners.pop(request)(None)

    def _mark_stopped(self, reason: str) -> None:
        with self._lock:
            self.stopped = self.stopped or reason

    def _apply(self, command: Callable[[Request], None], request: Request) -> None:
        command(request)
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
