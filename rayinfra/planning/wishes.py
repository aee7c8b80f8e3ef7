"""What a command wants of each address, whatever is live: equal for equal commands."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from rayinfra.lifecycle.stamps import digest
from rayinfra.planning.changes import REMOVES, Planned
from rayinfra.planning.context import Context
from rayinfra.resources.base import Resource

ABSENT = ""
# Two checkouts have the same code in different folders.
_FOLDERS = ("working_dir", "py_modules")


def wishes(context: Context, changes: Sequence[Planned]) -> Iterator[tuple[str, str]]:
    """Each address comes after all that it depends on."""
    graph, options = context.graph, context.options
    wanted = options.wanted(graph)
    for address, resource in graph.resources.items():
        if address in wanted:
            declared = _arguments(resource)
            if code := context.code.get(address):
                declared.update(dict.fromkeys(_FOLDERS, code.digest))
            yield address, digest([context.stack, declared, address in options.replace], 8)
    removed = {change.address for change in changes if change.action in REMOVES}
    targeted = set(options.target)
    yield from ((address, ABSENT) for address in removed | targeted if address not in wanted)


def _arguments(value: Any) -> dict[str, Any]:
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
    return [type(value).__name__, _arguments(value)] if attrs.has(type(value)) else str(value)
