"""The values that have to stay out of messages and saved plans."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from rayinfra.planning.diff import SENSITIVE
from rayinfra.resources.base import Resource
from rayinfra.resources.clusters import nodes
from rayinfra.resources.contents import Contents, contents
from rayinfra.resources.manifests import SECRET_KIND, manifest_kind, secret_values

# Masking shorter values, such as "1" or "true", would garble every message.
_SHORTEST_MASKED = 8


def _texts(tree: Any, under_env: bool = True) -> Iterator[str]:
    """The texts in a tree; with `under_env` false, only the values of its env entries."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            if key == "env" and not under_env and isinstance(value, list):
                yield from _texts([item.get("value") for item in value if isinstance(item, dict)])
            else:
                yield from _texts(value, under_env)
    elif isinstance(tree, list):
        for item in tree:
            yield from _texts(item, under_env)
    elif isinstance(tree, str) and under_env:
        yield tree


def _declared(held: Contents) -> Iterator[str]:
    yield from (value for value in held.env_values() if isinstance(value, str))
    for node in (node for spec in held.specs for node in nodes(spec)):
        yield from _texts([node.pod_template, node.overrides], under_env=False)
    for runtime_env in held.runtime_envs:
        yield from _texts(runtime_env.get("env_vars"))
        # Package names stay readable in errors. An address may carry credentials.
        yield from (text for text in _texts(runtime_env) if "://" in text)
    for manifest in held.manifests:
        yield from _texts(manifest.body, under_env=False)
        if manifest_kind(manifest) == SECRET_KIND:
            for value in secret_values(manifest.body).values():
                yield from (value.decode(errors="replace"), base64.b64encode(value).decode())


class Secrets:
    def __init__(self, resources: Iterable[Resource]) -> None:
        self._resources = list(resources)
        self._values: set[str] | None = None

    @property
    def values(self) -> set[str]:
        if self._values is None:
            self._values = {v for r in self._resources for v in _declared(contents(r)) if v}
        return self._values

    def mask(self, message: str) -> str:
        found = [v for v in self.values if len(v) >= _SHORTEST_MASKED and v in message]
        for value in sorted(found, key=len, reverse=True):
            message = message.replace(value, SENSITIVE)
        return message

    def overlaps(self, text: str) -> bool:
        """Whether this text is a secret, a part of one, or holds one."""
        envs = [env for r in self._resources for env in contents(r).runtime_envs]
        values = {*self.values, *_texts([{**env, "working_dir": None} for env in envs])}
        return any(
            text == value or (min(len(text), len(value)) >= 4 and (text in value or value in text))
            for value in values
        )
