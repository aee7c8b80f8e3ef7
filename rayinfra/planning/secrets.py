"""The values that have to stay out of plans, messages and saved plans."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import attrs

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.messages import SHORTEST_MASKED
from rayinfra.planning.changes import Planned
from rayinfra.planning.diff import SENSITIVE
from rayinfra.planning.encodings import as_bytes, readings, spellings
from rayinfra.protocols import Path
from rayinfra.resources.base import Resource
from rayinfra.resources.contents import contents
from rayinfra.resources.manifests import SECRET_KIND, manifest_kind, secret_values
from rayinfra.resources.pods import SecretRef
from rayinfra.resources.secret_fields import DOCUMENTS, is_secret
from rayinfra.resources.variables import Source, secrets_of

# A shorter text is inside another by chance.
_SHORTEST_PART = 4
_LOCAL_PATHS = ("working_dir", "excludes")


def _texts(tree: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Each text in a declaration, with its path. Other resources answer for themselves."""
    if isinstance(tree, str):
        yield path, tree
        if path[-1] in DOCUMENTS:
            yield from _texts(_parsed(tree), (*path, "document"))
    elif isinstance(tree, Mapping):
        for key, value in tree.items():
            yield from _texts(value, (*path, str(key)))
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from _texts(item, (*path, "[]"))
    elif attrs.has(type(tree)) and not (path and isinstance(tree, Resource | SecretRef)):
        yield from _texts(attrs.asdict(tree, recurse=False), path)


def _parsed(document: str) -> Any:
    import yaml

    with contextlib.suppress(yaml.YAMLError):
        return yaml.load(document, yaml.BaseLoader)


def _secret_texts(resource: Resource) -> Iterator[tuple[str, bool]]:
    """Each with whether to mask it in messages, where the names of packages have to be read."""
    for path, text in _texts(resource):
        # An address may carry credentials.
        if any(key in path for key in _LOCAL_PATHS) and "env" not in path:
            yield from [(text, True)] * ("://" in text)
        elif is_secret("", path):
            described = "runtime_env" in path or "document" in path
            yield text, not described or "env_vars" in path or "://" in text
    for manifest in contents(resource).manifests:
        if manifest_kind(manifest) == SECRET_KIND:
            for value in secret_values(manifest.body).values():
                yield value.decode(errors="replace"), True


class SecretVariables:
    """The values of `var(..., secret=True)`, which are hidden wherever they are put."""

    def __init__(self, values: Collection[str]) -> None:
        self._values = [value for value in values if value]
        forms = sorted({form for v in self._values for form in spellings(v)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_occurrence, forms)) or "(?!)")

    def mask(self, message: str) -> str:
        message = self._pattern.sub(SENSITIVE, message)
        if not self._are_in(message):
            return message
        return re.sub(r"\S+", lambda word: SENSITIVE if self._are_in(word[0]) else word[0], message)

    def hide(self, tree: Any) -> Any:
        """A copy in which each value that holds one is replaced whole."""
        if isinstance(tree, Mapping):
            return {self.mask(key): self.hide(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return [self.hide(item) for item in tree]
        return SENSITIVE if tree is not None and self._are_in(str(tree)) else tree

    def hide_in(self, change: Planned) -> Planned:
        if not self._values:
            return change
        fields = []
        for field in change.fields:
            sides = [field.before, field.after]
            # The other side is likely the same secret, before it was rotated.
            before, after = sides if self.hide(sides) == sides else (s and SENSITIVE for s in sides)
            fields.append(
                attrs.evolve(field, name=self.mask(field.name), before=before, after=after)
            )
        return attrs.evolve(
            change,
            fields=tuple(fields),
            summary=self.hide(change.summary),
            reason=self.mask(change.reason),
            rules=tuple(map(self.mask, change.rules)),
            notes=tuple(map(self.mask, change.notes)),
            busy=tuple(map(self.mask, change.busy)),
        )

    def _are_in(self, text: str) -> bool:
        if not self._values:
            return False
        decoded, long = readings([text]), (v for v in self._values if len(v) >= _SHORTEST_PART)
        return bool(self._pattern.search(text)) or any(as_bytes(v) in decoded for v in long)


def _occurrence(form: str) -> str:
    return re.escape(form) if len(form) >= _SHORTEST_PART else rf"(?<!\w){re.escape(form)}(?!\w)"


class Secrets:
    """What a stack has in secret fields, and its secret variables."""

    def __init__(self, resources: Iterable[Resource], variables: Collection[str] = ()) -> None:
        self._resources, self._variables = list(resources), variables
        self.variables = SecretVariables(variables)

    @cached_property
    def _found(self) -> set[tuple[str, bool]]:
        return {found for r in self._resources for found in _secret_texts(r) if found[0]}

    @cached_property
    def values(self) -> set[str]:
        """Those to mask in messages."""
        plain = {text for text, masked in self._found if masked} | set(self._variables)
        return plain | {f for v in plain if len(v) >= SHORTEST_MASKED for f in spellings(v)}

    @cached_property
    def _readings(self) -> bytes:
        return readings(text for text, _ in self._found)

    def mask(self, message: str) -> str:
        found = [v for v in self.values if len(v) >= SHORTEST_MASKED and v in message]
        for value in sorted(found, key=len, reverse=True):
            message = message.replace(value, SENSITIVE)
        return self.variables.mask(message)

    def overlaps(self, text: str) -> bool:
        """Whether this text is a secret, a part of one, or holds one, in any common encoding."""
        values = {value for value, _ in self._found}
        if self.variables.hide(text) != text or not values.isdisjoint(spellings(text)):
            return True
        own = readings([text])
        return len(text) >= _SHORTEST_PART and (
            as_bytes(text.strip() or text) in self._readings
            or any(len(value) >= _SHORTEST_PART and as_bytes(value) in own for value in values)
        )


@contextmanager
def masked_errors(source: Source | None) -> Iterator[None]:
    """Around each command. An error keeps its type; its cause may quote the secret, and goes."""
    try:
        yield
    except RayInfraError as error:
        masked = SecretVariables(secrets_of(source).values()).mask(str(error))
        if masked == str(error):
            raise
        error.args = (masked,)
        raise error from None
