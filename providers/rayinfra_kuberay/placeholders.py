"""Telling a template that was never filled in from text that is meant literally."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from rayinfra.provider import DeclarationError
from rayinfra_kuberay.field_types import Keys, dotted
from rayinfra_kuberay.store.api import Object

_BRACED = re.compile(r"\$\{([A-Za-z_]\w{0,63})[}:-]")
_VARIABLE = re.compile(r"\$[{(]?([A-Za-z_]\w{0,63})")
_HELM_VALUE = re.compile(r"\{\{[^{}\n]{0,200}\.(Values|Release|Chart)\.")
TEMPLATE = (
    "is part of a Helm or Jinja template ({{ ... }}). Render it first, as in "
    "`helm template CHART | rayinfra import -`."
)
# Kubernetes allows no $ and no braces in these, or anywhere below these.
_NAMES = re.compile(
    r"name|.*Name|namespace|image|imagePullPolicy|restartPolicy|rayVersion|apiVersion|kind|key"
    r"|serviceAccount|submissionMode|storage|sizeLimit|replicas|port|containerPort"
)
_NAME_MAPS = {"labels", "matchLabels", "nodeSelector", "clusterSelector", "requests", "limits"}
# A shell, Ray or the user's own program reads these.
_SCRIPTS = {
    *("annotations", "args", "command", "data", "entrypoint", "rayStartParams"),
    *("runtimeEnvYAML", "serveConfigV2"),
}


def cause_in(text: str, may_be_secret: bool) -> str:
    """The placeholder in a text, if any. In a password, what follows a bare $ is no variable."""
    if "{{" in text:
        return TEMPLATE
    variable = (_BRACED if may_be_secret else _VARIABLE).search(text)
    return _unexpanded(variable[1]) if variable else ""


def _unexpanded(name: str) -> str:
    return (
        f"has the unexpanded variable ${{{name}}}. Substitute it first, as in "
        "`envsubst < FILE | rayinfra import -`."
    )


def texts(tree: Any, path: Keys = ()) -> Iterator[tuple[Keys, str]]:
    if isinstance(tree, str):
        yield path, tree
    elif isinstance(tree, dict | list):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from texts(item, (*path, key))


def check(body: Object) -> list[str]:
    """Refuse a placeholder that cannot be meant literally. Returns notes on those that may be."""
    group = str(body.get("apiVersion")).rpartition("/")[0]
    # Other operators have placeholders of their own.
    known = "." not in group or group == "ray.io" or group.endswith(".k8s.io")
    doubtful = []
    for path, text in texts(body):
        encoded = body.get("kind") == "Secret" and path[0] == "data"
        cause = cause_in(text, may_be_secret=encoded)
        if not cause or not (known or path[0] == "metadata"):
            continue
        free = not encoded and (path[0] == "stringData" or bool(_SCRIPTS.intersection(path)))
        named = _NAMES.fullmatch(str(path[-1])) or _NAME_MAPS.intersection(path[-2:-1])
        if encoded or (named and not free):
            raise DeclarationError(f"{dotted(path)} {cause}")
        if _HELM_VALUE.search(text) and path[0] != "data":
            raise DeclarationError(f"{dotted(path)} {TEMPLATE}")
        if _BRACED.search(text) and not _SCRIPTS.intersection(path):
            doubtful.append(dotted(path))
    return [
        f"{path} looks like an unexpanded ${{...}} variable. It is kept as it is, as kubectl would."
        for path in doubtful
    ]
