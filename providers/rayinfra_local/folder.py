"""The provider's folder, and where things are in it."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import frozen

from rayinfra.provider import ProviderError, digest


@frozen
class Folder:
    path: Path

    @classmethod
    def find(cls, home: str | None) -> Folder:
        home = home or os.environ.get("RAYINFRA_HOME")
        if not home:
            import platformdirs

            home = platformdirs.user_state_dir("rayinfra")
        return cls(Path(home).expanduser().resolve())

    @property
    def database(self) -> Path:
        return self.path / "objects.db"

    @property
    def supervisor_lock(self) -> Path:
        return self.path / "supervisor.lock"

    @property
    def supervisor_log(self) -> Path:
        return self.path / "supervisor.log"

    def job_log(self, uid: str) -> Path:
        return self.path / "logs" / f"{uid}.log"

    def job_outputs(self, uid: str) -> Path:
        return self.path / "logs" / f"{uid}.log.outputs"

    def bundle(self, uid: str) -> Path:
        return self.path / "bundles" / f"{uid}.zip"

    def volume(self, name: str) -> Path:
        return self.path / "volumes" / name

    def make(self) -> None:
        for path in (self.path, self.job_log("").parent, self.bundle("").parent):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def identity(self) -> str:
        machine = socket.gethostname()
        with suppress(OSError):
            # A laptop's name changes with its network; this does not.
            machine = Path("/etc/machine-id").read_text().strip() or machine
        return f"local:{digest(machine)}:{self.path}"

    @contextmanager
    def explaining(self, *errors: type[Exception]) -> Iterator[None]:
        expected: tuple[type[Exception], ...] = (OSError, *errors)
        try:
            yield
        except expected as error:
            raise ProviderError(
                f"cannot use the local provider's folder {self.path}: {error}. Fix that, or set "
                "RAYINFRA_HOME to another folder."
            ) from error


def open_private(path: str | os.PathLike[str], flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def write_whole(path: Path, text: str) -> None:
    """Write a file so that no reader sees a part of it."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)
