"""Join a multi-process JAX job. The settings are checked before JAX is imported."""

import os
import re
import socket
from dataclasses import dataclass

from tokenbook.core.errors import InputError, check_integer

PEER_TIMEOUT = 120
_FLAGS = "--coordinator, --processes and --process-id"


@dataclass(frozen=True)
class Cluster:
    """Settings of `jax.distributed`. Give all of the first three, or none for JAX to detect."""

    coordinator: str | None = None
    processes: int | None = None
    process_id: int | None = None
    peer_timeout: int = PEER_TIMEOUT
    """Seconds to wait for a process that has not yet joined, or that has gone silent."""

    def __post_init__(self) -> None:
        check_integer("--peer-timeout", self.peer_timeout, 5, 86_400)
        given = [value is not None for value in (self.coordinator, self.processes, self.process_id)]
        if any(given) and not all(given):
            raise InputError(f"Give all of {_FLAGS}, or --distributed alone to detect them.")
        if self.coordinator is not None and self.processes is not None:
            _host_and_port(self.coordinator)
            check_integer("--processes", self.processes, 1, 100_000)
            check_integer("--process-id", self.process_id, 0, self.processes - 1)

    def join(self) -> None:
        """Wait for all the processes. This must come before JAX looks for devices."""
        import jax

        # The service would swallow SIGTERM, for a request to save that we do not listen to.
        jax.config.update("jax_enable_preemption_service", False)
        # By default the coordinator would listen on every interface, even if given as 127.0.0.1.
        listen = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or self.coordinator
        if listen and self.process_id == 0:
            _check_free(listen)
        try:
            jax.distributed.initialize(
                self.coordinator,
                self.processes,
                self.process_id,
                cluster_detection_method="deactivate" if self.coordinator else None,
                coordinator_bind_address=listen,
                initialization_timeout=self.peer_timeout,
                heartbeat_timeout_seconds=self.peer_timeout,
                shutdown_timeout_seconds=self.peer_timeout,
            )
        except ValueError as error:
            raise InputError(f"No cluster was detected ({error}). Give {_FLAGS}.") from None


def _host_and_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 2**16:
        raise InputError(f"The coordinator must be HOST:PORT of process 0, not {address!r}.")
    return match[1].strip("[]"), int(match[2])


def _check_free(address: str) -> None:
    """Refuse a port that is in use, on which JAX would crash with no explanation."""
    host, port = _host_and_port(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Process 0 cannot listen on {address} ({error.strerror}). "
            "The coordinator must be an address of its machine, with a free port."
        ) from None
