"""A timeout for stalled connections, which Uvicorn would keep until no sockets are left."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

STALL_SECONDS = 15.0


class Connection(H11Protocol):
    """Closes when two checks in a row find it waiting for the client, with nothing gained."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_progress(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def _check_progress(self, before: object) -> None:
        unread = self.transport.get_write_buffer_size()
        between_requests = self.cycle is None or self.cycle.response_complete
        waiting_for = (self.cycle, unread) if between_requests or unread else None
        if waiting_for and waiting_for == before:
            self.transport.abort()
        else:
            self._next_check = self.loop.call_later(
                STALL_SECONDS, self._check_progress, waiting_for
            )
