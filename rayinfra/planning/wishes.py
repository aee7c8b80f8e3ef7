"""What a command wants of each address, whatever is live: equal for equal commands."""

from collections.abc import Iterator, Sequence

from rayinfra.lifecycle.stamps import digest
from rayinfra.planning.changes import REMOVES, Planned
from rayinfra.planning.context import Context
from rayinfra.resources.arguments import arguments

ABSENT = ""
# Two checkouts have the same code in different folders.
_FOLDERS = ("working_dir", "py_modules")


def wishes_of(context: Context, changes: Sequence[Planned]) -> Iterator[tuple[str, str]]:
    """Each address comes after all that it depends on."""
    graph, options = context.graph, context.options
    wanted = options.wanted(graph)
    for address, resource in graph.resources.items():
        if address in wanted:
            declared = arguments(resource)
            if code := context.code.get(address):
                declared.update(dict.fromkeys(_FOLDERS, code.digest))
            for later in graph.deferred.get(address, ()):
                code = context.code.get(later)
                folders = dict.fromkeys(_FOLDERS, code and code.digest)
                declared[later] = {**arguments(graph.resources[later]), **folders}
            yield address, digest([context.stack, declared, address in options.replace], 8)
    removed = {change.address for change in changes if change.action in REMOVES}
    targeted = set(options.target)
    yield from ((address, ABSENT) for address in removed | targeted if address not in wanted)
