"""The one definition of a field whose value is a secret."""

from __future__ import annotations

from collections.abc import Sequence

from rayinfra.resources.manifests import SECRET_KIND

# Whole documents in one text. The last is a copy of an object that was adopted from kubectl.
DOCUMENTS = ("runtimeEnvYAML", "serveConfigV2", "kubectl.kubernetes.io/last-applied-configuration")
_VARIABLES = ("env_vars", "runtime_env")
_HOLDERS = frozenset((*DOCUMENTS, *_VARIABLES))
# In these, "env" is a key that the user chose, as in the label env=prod.
_FREE_KEYS = {
    *("labels", "annotations", "data"),
    *("matchLabels", "selector", "nodeSelector", "node_selector"),
}


def is_secret(kind: str, path: Sequence[str]) -> bool:
    """`path` leads into an object or a declaration, with a list's entry as "[name]" or "[0]"."""
    if kind.partition("@")[0] == SECRET_KIND and path[0] in ("data", "stringData"):
        return True
    if not _HOLDERS.isdisjoint(path):
        return True
    if "valueFrom" in path[:-1]:
        return False
    if "env" in path:
        place = path.index("env")
        is_variable_name = tuple(path[place + 2 :]) == ("name",)
        return not is_variable_name and (place == 0 or path[place - 1] not in _FREE_KEYS)
    return "password" in path[-1].lower() or any(key.lower().endswith("password") for key in path)


def is_secret_in_serve(path: Sequence[str]) -> bool:
    """Below an application, the keys are the user's own, so no form of `env` can be relied on."""
    return any(key in (*_VARIABLES, "env") or "password" in key.lower() for key in path)
