"""Access control: the server's API keys, and the hosts and origins that it answers.

Loopback alone keeps no browser out. Any page can post to 127.0.0.1, and then the Origin header
names the page. A page can also point its own name at 127.0.0.1 (DNS rebinding), and then the Host
header has that name.
"""

import ipaddress
import re
import secrets
import socket
from collections.abc import Iterable, Mapping

from tokenbook.core.errors import InputError
from tokenbook.serving.http.errors import ApiError

Strings = str | Iterable[str] | None

_HOST = re.compile(r"(?P<name>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(:\d+)?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://{_HOST.pattern}")


class Access:
    """The rules for a server that will listen on `host`. Unsafe ones are refused here."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        api_key: Strings = None,
        no_api_key: bool = False,
        allow_hosts: Strings = None,
        allow_origins: Strings = None,
    ) -> None:
        self.address = _resolve(host or "127.0.0.1")
        self.loopback = ipaddress.ip_address(self.address).is_loopback
        self.keys = _as_list(api_key)
        if not all(isinstance(key, str) and re.fullmatch(r"[!-~]+", key) for key in self.keys):
            raise InputError("An API key must be printable ASCII with no spaces, and not empty.")
        if self.keys and no_api_key:
            raise InputError("An API key is set, and so is --no-api-key. Choose one.")
        if not (self.keys or self.loopback or no_api_key):
            raise InputError(
                f"On {host}, anyone on the network could use the model. Set --api-key, or ask for "
                "no key with --no-api-key (in Python, api_key or no_api_key=True)."
            )
        self.origins = [_allowed_origin(origin) for origin in _as_list(allow_origins)]
        self.hosts = {"localhost", host.lower(), *map(_allowed_host, _as_list(allow_hosts))}
        if not self.loopback:
            self.hosts.add(socket.gethostname().lower())

    def check_sender(self, headers: Mapping[str, str]) -> None:
        """Refuse a request for a foreign host, or from a foreign web page."""
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        if not self._answers_to(host):
            message = f"The host {host[:100]!r} is not allowed. See --allow-host."
            raise ApiError(403, "host_not_allowed", message)
        if origin is None:  # a browser names none for an image or a script, but says this much
            foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        else:
            foreign = origin not in (f"http://{host}", f"https://{host}", *self.origins)
        if foreign and "*" not in self.origins:
            page = "Another site" if origin is None else f"The origin {origin[:100]!r}"
            raise ApiError(403, "origin_not_allowed", f"{page} is not allowed. See --allow-origin.")

    def check_key(self, headers: Mapping[str, str]) -> str:
        """The request's bearer token. If the server has keys, it must be one of them."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip()
        known = any(secrets.compare_digest(token.encode(), key.encode()) for key in self.keys)
        if self.keys and not (known and scheme.lower() == "bearer"):
            message = "Send this server's API key in the header: Authorization: Bearer KEY."
            raise ApiError(401, "invalid_api_key", message)
        return token or scheme  # some clients of a server with no keys leave the scheme out

    def _answers_to(self, host: str) -> bool:
        if (name := _host_name(host)) is None:
            return False
        if name in self.hosts or "*" in self.hosts:
            return True
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return False
        return address.is_loopback or not self.loopback  # only a name can be rebound


def _as_list(values: Strings) -> list[str]:
    return [values] if isinstance(values, str) else list(values or ())


def _resolve(host: str) -> str:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return str(socket.getaddrinfo(host, None, family)[0][4][0])
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"The host {host!r} cannot be used ({error}). Choose another.") from None


def _host_name(host: str) -> str | None:
    """The name in a Host header, without its port, or None if it is malformed."""
    match = _HOST.fullmatch(host)
    return match["name"].strip("[]").removesuffix(".") if match else None


def _allowed_host(host: str) -> str:
    name = host if host == "*" else _host_name(str(host).lower())
    if name is None:
        raise InputError(f"An allowed host is a name such as llm.example.org, or *, not {host!r}.")
    return name


def _allowed_origin(origin: str) -> str:
    """An origin as a browser spells it: in lower case, with no slash and no default port."""
    spelt = str(origin).lower().removesuffix("/")
    if not (spelt == "*" or _ORIGIN.fullmatch(spelt)):
        raise InputError(
            "An allowed origin is a scheme, a host and any port, such as http://localhost:3000, "
            f"or *, not {origin!r}."
        )
    return spelt.removesuffix({"http": ":80", "https": ":443"}.get(spelt.partition(":")[0], ""))
