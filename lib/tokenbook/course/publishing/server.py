"""One Jupyter server for the built site, the kernels of its pages, and JupyterLab.

A browser sends a cookie to every port of 127.0.0.1, where any user of the machine may listen. So
Jupyter lives under a random path, to which its cookie is tied, and only the token reveals it.
"""

import asyncio
import contextlib
import logging
import secrets
import signal
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jupyter_server.auth import IdentityProvider
from jupyter_server.serverapp import ServerApp
from tornado.httpserver import HTTPServer
from traitlets.config import Config

from tokenbook.course.publishing import handlers
from tokenbook.course.publishing.kernels import Kernels, ThisPython


class _OneOrigin(IdentityProvider):
    def should_check_origin(self, handler: Any) -> bool:
        return True  # Jupyter would let any origin in that has the token


class _Jupyter(ServerApp):
    @property
    def config_file_paths(self) -> list[str]:
        return []  # the user's own settings may turn the token off, or let other origins in

    def init_signal(self) -> None:
        """Jupyter would ask for a second Ctrl+C."""


def serve_book(
    site: Path, listener: socket.socket, workspace: Path, ready: Callable[[str, str], None]
) -> None:
    """Serve until a signal ends it. `ready` gets the address, and the link that holds the token."""
    logging.disable(logging.ERROR)  # Jupyter logs every request. A page says what has gone wrong.
    with _folder(workspace), tempfile.TemporaryDirectory() as state:
        asyncio.run(_serve(site, listener, _settings(workspace, state), ready))


async def _serve(
    site: Path, listener: socket.socket, settings: Config, ready: Callable[[str, str], None]
) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(
                number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop.set)
            )

    port = settings.ServerApp.port = listener.getsockname()[1]
    app = _Jupyter.instance(config=settings)
    app.initialize([], find_extensions=False, new_httpserver=False)
    app.web_app.add_handlers(".*", _routes(site, app.base_url))
    server = HTTPServer(app.web_app, max_buffer_size=app.max_buffer_size)
    listener.setblocking(False)
    server.add_socket(listener)

    address = f"http://127.0.0.1:{port}/"
    link = f"{address}run#token={app.identity_provider.token}"
    # Other users can read a browser's command line, so it gets a file that only we can read.
    # It is beside the site, since a browser in a sandbox cannot open the temporary folder.
    with tempfile.TemporaryDirectory(prefix="open-", dir=site.parent) as private:
        opener = Path(private, "book.html").resolve()
        opener.write_text(f'<meta http-equiv="refresh" content="0; url={link}">', encoding="utf-8")
        ready(address, link)
        threading.Thread(target=webbrowser.open, args=[opener.as_uri()], daemon=True).start()
        await stop.wait()
    server.stop()
    await app.cleanup_kernels()


def _settings(workspace: Path, state: str) -> Config:
    """Whatever guards the kernel is set here, since an environment variable could change it."""
    server = {
        "ip": "127.0.0.1",
        "base_url": f"/jupyter/{secrets.token_hex(16)}/",
        "cookie_secret": secrets.token_bytes(32),
        "allow_remote_access": False,
        "allow_unauthenticated_access": False,
        "identity_provider_class": _OneOrigin,
        "kernel_manager_class": Kernels,
        "kernel_spec_manager_class": ThisPython,
        "root_dir": str(workspace),
        "jpserver_extensions": {"jupyterlab": True},
        "reraise_server_extension_failures": True,
        "terminals_enabled": False,
        "quit_button": False,
        "tornado_settings": {
            "headers": {"Referrer-Policy": "same-origin"},
            "page_config_data": {"buildAvailable": False, "buildCheck": False},
        },
    }
    lab: dict[str, Any] = {
        "labextensions_path": [],  # their halves in the server are not loaded
        "extension_manager": "readonly",
        "workspaces_dir": state,  # or it would reopen the tabs of the user's own JupyterLab
        "news_url": None,
    }
    return Config(
        ServerApp=server,
        LabApp=lab,
        IdentityProvider={"token": secrets.token_hex(24), "cookie_options": {"samesite": "Strict"}},
        GatewayClient={"url": None},
    )


def _routes(site: Path, jupyter: str) -> list[Any]:
    return [
        (f"{jupyter}tokenbook/(kernel|copy|markdown)", handlers.Action),
        ("/run", handlers.Entrance),
        (r"/_static/kernel/offer\.json", handlers.Offer),
        (
            f"/(?!{jupyter[1:]})(.*)",
            handlers.Site,
            {"path": site, "default_filename": "index.html"},
        ),
        ("[^/].*", handlers.Public),
    ]


@contextlib.contextmanager
def _folder(workspace: Path) -> Iterator[None]:
    """Jupyter needs its folder from the start. One that we made goes again if it is still empty."""
    is_new = not workspace.exists()
    workspace.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                workspace.rmdir()
