"""Who is applying. It is for people to read: anyone who may edit an object can write it."""

import getpass
import socket

from rayinfra.protocols import Backend


def author(backend: Backend) -> str:
    """The user as the target knows them, where a backend has that as `user`."""
    try:
        return getattr(backend, "user", "") or f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container's user may have no name
        return socket.gethostname()
