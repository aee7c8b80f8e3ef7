"""`ignore_changes`: which fields its patterns mean."""

from __future__ import annotations

from collections.abc import Sequence, Set
from fnmatch import fnmatchcase

from attrs import fields

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.protocols import Path
from rayinfra.resources.base import Resource
from rayinfra.resources.pods import GPU_RESOURCE, WorkerGroup

_EVERYTHING = ("*", "all")
NOT_FIELDS = {"name", "spec", "adopt", "ignore_changes", "prevent_destroy", "volumes"}
ROLE_FIELDS = {field.name for field in fields(WorkerGroup)} - NOT_FIELDS


def _plain(name: str) -> str:
    return name.replace("[", ".").replace("]", "").replace("..", ".").removeprefix("spec.")


class Ignored:
    """A pattern is a field's name as a plan shows it, or a start of one. `*` is any part."""

    def __init__(self, resource: Resource, known: Set[str] = frozenset()) -> None:
        """Given the `known` fields, it refuses a pattern that names none."""
        self._patterns = [
            "*" if pattern in _EVERYTHING else _plain(pattern)
            for pattern in resource.ignore_changes
        ]
        for pattern in self._patterns if known else ():
            _check(pattern, known, whole_only="head" not in known)

    def covers(self, name: Sequence[str], path: Path = ()) -> bool:
        return bool(self._patterns) and any(
            fnmatchcase(spelling, pattern) or fnmatchcase(spelling, f"{pattern}.*")
            for spelling in _spellings(tuple(name), path)
            for pattern in self._patterns
        )


def _check(pattern: str, known: Set[str], whole_only: bool) -> None:
    parts = pattern.split(".")
    in_role = parts[{"head": 1, "workers": 2}.get(parts[0], len(parts)) :]
    unknown = "*" not in parts[0] and parts[0] not in known
    unknown |= bool(in_role) and "*" not in in_role[0] and in_role[0] not in ROLE_FIELDS
    unknown |= (
        whole_only and len(parts) > 1 and parts[0] not in ("labels", "annotations", "metadata")
    )
    if unknown:
        raise DeclarationError(
            f"ignore_changes: {pattern!r} names no field, so it would have no effect. Use one "
            f"as the plan shows it, starting with: {', '.join(sorted(known))}."
        )


def _spellings(name: Path, path: Path) -> list[str]:
    """With and without its role, and a size also by the argument that sets it."""
    split = {"head": 1, "workers": 2}.get(name[0], 0)
    role, rest = name[:split], name[split:]
    forms = [rest]
    if len(rest) == 2 and rest[0] in ("requests", "limits"):
        forms.append(("gpu" if rest[1] == GPU_RESOURCE else rest[1],))
    names = [".".join(prefix + form) for form in forms for prefix in (role, ())]
    return [_plain(spelling) for spelling in (*names, ".".join(path)) if spelling]
