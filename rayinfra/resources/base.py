"""What every resource has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
from attrs import field, frozen

from rayinfra.resources import checks
from rayinfra.resources.checks import Declared, check
from rayinfra.resources.variables import current_source


def address_of(resource: Resource | str) -> str:
    return resource if isinstance(resource, str) else resource.address


def _addresses(resources: Sequence[Resource | str]) -> tuple[str, ...]:
    return tuple(map(address_of, resources))


@frozen(kw_only=True)
class Resource(Declared):
    """Something that a stack holds. `depends_on` takes resources or their addresses."""

    # Compared and shown by address, so that a long chain needs no recursion.
    depends_on: Sequence[Resource | str] = field(
        default=(), eq=_addresses, repr=lambda resources: repr(_addresses(resources))
    )
    labels: Mapping[str, str] = field(factory=dict, hash=False)
    annotations: Mapping[str, str] = field(factory=dict, hash=False)
    prevent_destroy: bool = False
    ignore_changes: Sequence[str] = ()

    @property
    def address(self) -> str:
        raise NotImplementedError


def _dependency(value: Any) -> Resource | str:
    if not isinstance(value, Resource | str):
        raise ValueError(
            f'expected resources, or addresses like "job.train", but got a {type(value).__name__}.'
        )
    return value


_COMMON_CHECKS: dict[str, checks.Check] = {
    "depends_on": checks.sequence(_dependency),
    "labels": checks.label_map,
    "annotations": checks.annotation_map,
    "prevent_destroy": checks.flag,
    "ignore_changes": checks.sequence(checks.word),
}


def check_resource(resource: Resource, **own_checks: checks.Check) -> None:
    check(resource, repr(resource.address)[1:-1], **own_checks, **_COMMON_CHECKS)
    if source := current_source():
        source.built.add(resource.address)


def arguments(value: Any) -> dict[str, Any]:
    """A declaration as plain data, in which another resource is its address."""
    return {field.name: _plain(getattr(value, field.name)) for field in attrs.fields(type(value))}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Resource):
        return value.address
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return [type(value).__name__, arguments(value)] if attrs.has(type(value)) else str(value)
