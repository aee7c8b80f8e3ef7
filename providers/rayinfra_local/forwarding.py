"""Forwarding one port on loopback to another."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rayinfra.provider import ProviderError
from rayinfra_local.start_options import LOOPBACK


@contextmanager
def forwarding(port: int, to_port: int) -> Iterator[None]:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise ProviderError(f"cannot listen on port {port}: {error}. Choose another.") from error
    closed = threading.Event()
    acceptor = threading.Thread(target=_accept, args=(listener, to_port, closed), daemon=True)
    with listener:
        acceptor.start()
        try:
            yield
        finally:
            closed.set()
            acceptor.join()


def _accept(listener: socket.socket, to_port: int, closed: threading.Event) -> None:
    listener.settimeout(0.1)
    while not closed.is_set():
        with suppress(TimeoutError, ConnectionError):
            client, _ = listener.accept()
            threading.Thread(target=_relay, args=(client, to_port), daemon=True).start()


def _relay(client: socket.socket, to_port: int) -> None:
    with client, suppress(OSError), socket.create_connection((LOOPBACK, to_port)) as server:
        upstream = threading.Thread(target=_pump, args=(client, server), daemon=True)
        upstream.start()
        _pump(server, client)
        upstream.join()


def _pump(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
