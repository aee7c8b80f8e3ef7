"""Finding providers by name, in the entry point group "rayinfra.providers"."""

from __future__ import annotations

from collections.abc import Mapping

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.protocols import Provider

LOCAL, KUBERAY = "local", "kuberay"
_GROUP = "rayinfra.providers"


def by_name(name: str) -> Provider:
    from importlib.metadata import entry_points

    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        names = ", ".join(sorted(installed.names))
        raise DeclarationError(f"there is no provider named {name!r}. Use one of: {names}.")
    provider: Provider = installed[name].load()()
    return provider


def choose(declared: Provider | None, flags: Mapping[str, str]) -> Provider:
    """Flags win over the file. "provider" names one, and the others are that provider's options."""
    options = dict(flags)
    name = options.pop("provider", declared.name if declared else LOCAL)
    provider = declared if declared and declared.name == name else by_name(name)
    return provider.with_options(**options) if options else provider
