"""The Roles that a stack needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol, cast

from rayinfra.planning.changes import Action, Planned
from rayinfra.protocols import Body, Provider
from rayinfra.yaml_text import to_yaml


class _HasRoles(Protocol):
    def roles(self, objects: Mapping[str, Collection[str]]) -> Sequence[Body]: ...


def roles(kuberay: Provider, first_plan: Iterable[Planned]) -> str:
    objects = defaultdict(set)
    for change in first_plan:
        for _, kind in change.permissions() if change.action is not Action.NO_OP else ():
            objects[kind].add(change.name)
    return to_yaml(cast(_HasRoles, kuberay).roles(objects))
