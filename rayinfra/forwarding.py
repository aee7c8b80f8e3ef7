"""A port on loopback that leads somewhere else."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Thread

from rayinfra.lifecycle.errors import ProviderError


@contextmanager
def forwarding(port: int, connect: Callable[[], socket.socket]) -> Iterator[int]:
    """Relay each connection to a socket from `connect`. Gives the port: a free one, for 0."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ProviderError(f"cannot listen on port {port}: {error}. Choose another.") from None
    connections: set[socket.socket] = set()

    def accept() -> None:
        with suppress(OSError):
            while True:
                Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    def relay(near: socket.socket) -> None:
        connections.add(near)
        with near, suppress(OSError), closing(connect()) as far:
            back = Thread(target=_pump, args=(far, near), daemon=True)
            back.start()
            _pump(near, far)
            back.join()
        connections.discard(near)

    with listener:
        Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            for each in (listener, *connections):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)


def _pump(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
