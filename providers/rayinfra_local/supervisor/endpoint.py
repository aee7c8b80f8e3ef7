"""A service's port on loopback, which stays as its clusters come and go."""

from __future__ import annotations

import random
import socket
from contextlib import ExitStack, suppress
from weakref import WeakKeyDictionary

from rayinfra.provider import forwarding
from rayinfra_local.start_options import LOOPBACK

# Below those that the system hands out, one of which Ray could take before Serve listens on it.
_PORTS = range(20000, 32000)


def free_port() -> int:
    for port in random.sample(_PORTS, 100):
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    raise OSError(f"no port from {_PORTS.start} to {_PORTS.stop} is free")


class Endpoint:
    def __init__(self, port: int) -> None:
        # The port of the proxy that gets new connections; 0 while there is none.
        self.target = 0
        self._made: WeakKeyDictionary[socket.socket, int] = WeakKeyDictionary()
        self._open = ExitStack()
        self.port = self._open.enter_context(forwarding(port, self._connect))

    def _connect(self) -> socket.socket:
        far, target = socket.socket(), self.target
        self._made[far] = target
        far.connect((LOOPBACK, target))
        return far

    def leads_to(self, port: int) -> bool:
        """Whether a connection to that proxy is open."""
        made = (reference() for reference in self._made.keyrefs())
        return any(far and far.fileno() >= 0 and self._made.get(far) == port for far in made)

    def close(self) -> None:
        self._open.close()
