"""The HTTP server: its socket and its threads, and how they start and stop."""

import os
import socket
import threading
from typing import Self

import uvicorn

from tokenbook.core.errors import InputError, check_integer
from tokenbook.serving.engine import Engine
from tokenbook.serving.http.access import Access, Strings
from tokenbook.serving.http.api import Api
from tokenbook.serving.http.connection import Connection
from tokenbook.serving.http.worker import Worker

GRACE_SECONDS = 5


class Server:
    """Serves an engine to OpenAI clients while its `with` block lasts. The engine is then its own.

    `url` is the client's `base_url`, and `name` its `model`. Port 0 takes a free port. Entering
    compiles every shape, and only then takes connections.

    `api_key` is one key or several. A `host` that is not loopback needs one, or `no_api_key=True`.
    Web pages are refused unless their origin is in `allow_origins`, and so are names for the server
    other than its own, unless they are in `allow_hosts`.

    Args:
        engine: The engine that answers. Do not call it yourself while the server runs.
        name: The model's name, as clients list it and ask for it.
        host: The address to listen on. The default is reached only from this machine, and "0.0.0.0"
            from the whole network.
        port: The TCP port, which is reserved at once. `url` shows the one that was taken.
        api_key: What a client must send as its bearer token, in printable ASCII with no spaces.
            With None, no key is checked.
        no_api_key: True lets anyone who can reach `host` use the model. It cannot go with
            `api_key`.
        allow_hosts: One or more further names by which clients may call the server, such as
            "llm.example.org", or `*` for any.
        allow_origins: One or more sites whose pages may call it from a browser, such as
            `http://localhost:3000`, or `*` for any.
        max_queue: How many requests may be open beyond the engine's `max_batch`, from 0 to 10,000.
            Further ones are refused until there is room.

    Raises:
        InputError: The port cannot be used, or `host` is open to the network and needs a key.
    """

    def __init__(
        self,
        engine: Engine,
        name: str = "tokenbook",
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        api_key: Strings = None,
        no_api_key: bool = False,
        allow_hosts: Strings = None,
        allow_origins: Strings = None,
        max_queue: int = 64,
    ) -> None:
        check_integer("max_queue", max_queue, 0, 10_000)
        access = Access(host, api_key, no_api_key, allow_hosts, allow_origins)
        if not name or not name.isprintable():
            raise InputError(f"The model's name must be printable text, not {name!r}.")
        self.engine, self.name = engine, name
        self._socket = _bind(access.address, port)
        address, port = self._socket.getsockname()[:2]
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1"
        self._worker = Worker(engine, max_queue)
        config = uvicorn.Config(
            Api(self._worker, name, access),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._uvicorn.run, args=([self._socket],), name="http", daemon=True
        )

    def __enter__(self) -> Self:
        try:
            self.engine.warm_up()
            self._socket.listen(self._uvicorn.config.backlog)
        except BaseException:
            self._socket.close()
            raise
        self._worker.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()  # first, so that each open request is told why it ends
        self._uvicorn.should_exit = True
        self._thread.join()
        self._socket.close()

    @property
    def failure(self) -> str | None:
        """Why the server can answer no more, or None while it can."""
        return self._worker.stopped or (None if self._thread.is_alive() else "It is not running.")


def _bind(host: str, port: int) -> socket.socket:
    """Reserve the port now, so that a clash is found before the wait for the compiler."""
    check_integer("port", port, 0, 65_535)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # With the protocol named, asyncio sends each small event at once instead of gathering them.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if os.name == "posix":  # on Windows this would let two servers share a port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"Port {port} of {host} cannot be used ({error}). Choose another port or host."
        ) from None
    return listener
