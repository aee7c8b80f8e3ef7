"""The value that users pass to a stack."""

from __future__ import annotations

import os

from attrs import field, frozen

from rayinfra.provider import Backend, DeclarationError, Dialect
from rayinfra_local.backend import LocalBackend
from rayinfra_local.dialect import LocalDialect
from rayinfra_local.folder import Folder

_KUBERNETES_FLAGS = ("namespace", "context", "kubeconfig")


def _home(value: str | os.PathLike[str] | None) -> str | None:
    if value is None:
        return None
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise DeclarationError(f"Local: home: expected the path of a folder, but got {value!r}.")
    return path


@frozen(kw_only=True)
class Local:
    """Ray on this machine. `home` is its folder: by default RAYINFRA_HOME, else the user's own."""

    home: str | None = field(default=None, converter=_home)

    @property
    def name(self) -> str:
        return "local"

    def with_options(self, **options: str) -> Local:
        for flag in options:
            step = "add --provider kuberay" if flag in _KUBERNETES_FLAGS else "pick another one"
            raise DeclarationError(
                f"--{flag} has no meaning for the local provider. Remove it, or {step}."
            )
        return self

    def offline(self, version: str | None = None, exporting: bool = False) -> Dialect:
        return LocalDialect()

    def open(self) -> Backend:
        return LocalBackend(Folder.find(self.home))
