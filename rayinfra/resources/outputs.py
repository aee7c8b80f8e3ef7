"""References to a job's outputs, and the wrapper that collects them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.lifecycle.outputs import Values, as_env, value_of
from rayinfra.lifecycle.ray_env import with_env
from rayinfra.resources import checks
from rayinfra.resources.base import Resource, address_of

UNKNOWN = "(known after apply)"
_PROGRAM_VARIABLE = "RAYINFRA_COLLECT"

_key = checks.matching(r"[-.\w]{1,63}", "at most 63 letters, digits, '-', '_' and '.'")


@frozen
class Output:
    """A value that a job will have written: `job.output(key)`."""

    # Compared and shown by address, so that a long chain needs no recursion.
    job: Resource = field(eq=address_of, repr=address_of)
    key: str

    @property
    def address(self) -> str:
        return self.job.address

    def __str__(self) -> str:
        raise DeclarationError(
            f"the output {self.key} of {self.address} is known only once that job has run, so it "
            "cannot be part of a text. Give it as a whole value in env, and use the variable."
        )


def output_keys(value: Any) -> tuple[str, ...]:
    return tuple(sorted(set(checks.sequence(_key)(value))))


def references(tree: Any) -> Iterator[Output]:
    if isinstance(tree, Output):
        yield tree
    elif isinstance(tree, Mapping | list | tuple):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            yield from references(item)


def filled(tree: Any, known: Mapping[str, Values | None], text: bool = True) -> Any:
    """A copy with each reference replaced: with `text` as in an env, else by its JSON value."""
    if isinstance(tree, Output):
        value = value_of(tree.address, tree.key, known)
        return as_env(value) if text else value
    if isinstance(tree, Mapping):
        return {key: filled(item, known, text) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [filled(item, known, text) for item in tree]
    return tree


def collecting(entrypoint: str, keys: Sequence[str]) -> str:
    """The entrypoint to give Ray. With keys, it needs `with_collector`."""
    if not keys:
        return entrypoint
    return f'python3 -I -c "${_PROGRAM_VARIABLE}" {shlex.join([",".join(keys), entrypoint])}'


def with_collector(runtime_env: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """The program is a variable, because Ray prints the entrypoint into the log."""
    return with_env(runtime_env, {_PROGRAM_VARIABLE: _program()} if keys else {})


@cache
def _program() -> str:
    return Path(__file__).with_name("output_collector.py").read_text("utf-8")
