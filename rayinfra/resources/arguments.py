"""A declaration as plain data, in which another resource is its address."""

from collections.abc import Mapping
from typing import Any

import attrs

from rayinfra.resources.base import Resource


def arguments(value: Any) -> dict[str, Any]:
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
