"""What the planning of each resource has to hand."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from attrs import frozen

from rayinfra.lifecycle.claims import Claim, Claims
from rayinfra.lifecycle.errors import PlanError, RayInfraError
from rayinfra.lifecycle.live import RECORD, STAMP, WORKLOADS, Live
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning.changes import Planned
from rayinfra.planning.diff import declared_keys
from rayinfra.planning.graph import Graph
from rayinfra.planning.snapshot import INVENTORY_ADDRESS, Snapshot
from rayinfra.protocols import Dialect, Rendered
from rayinfra.resources.base import Resource
from rayinfra.resources.code import Code


@frozen
class Options:
    target: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    destroy: bool = False
    # Live names of jobs that an approved plan showed as running. They are not submitted again.
    awaited: tuple[str, ...] = ()
    # For `rayinfra.run`.
    ephemeral: bool = False
    detach: bool = False

    def wanted(self, graph: Graph) -> Collection[str]:
        """The addresses that are to become as they are declared."""
        if self.destroy:
            return ()
        found = graph.with_dependencies(self.target) if self.target else graph.resources
        return {a: None for a in found if a not in graph.dormant} if graph.dormant else found


def _names_stack(live: Live, stack: str) -> bool:
    """As far as a stamp that cannot be read says."""
    try:
        stamp = json.loads(live.marks[STAMP])
        return bool(stamp["stack"] == stack and stamp.get("name", live.name) == live.name)
    except (ValueError, TypeError, KeyError):
        return False


class Context:
    def __init__(
        self,
        stack: str,
        graph: Graph,
        snapshot: Snapshot,
        dialect: Dialect,
        options: Options,
        code: Mapping[str, Code],
        home: str = "",
        offline: bool = False,
    ) -> None:
        self.stack, self.graph, self.snapshot, self.dialect = stack, graph, snapshot, dialect
        self.options, self.code, self.home, self.offline = options, code, home, offline
        # The changes of declared resources so far, by address.
        self.planned: dict[str, Planned] = {}
        # This stack's objects and claims, by address.
        self.owned: dict[str, list[Live]] = defaultdict(list)
        self.claims: dict[str, list[tuple[Live, Claim]]] = defaultdict(list)
        self._zips: dict[str, Callable[[], bytes]] = {}
        for objects in snapshot.objects.values():
            for live in objects.values():
                self._index(live)

    def _index(self, live: Live) -> None:
        # To pass over it would let a destroy report success, and leave it behind.
        if live.unreadable and (live.kind == RECORD or _names_stack(live, self.stack)):
            raise PlanError(f"{live.kind} {live.name} of stack {self.stack}: {live.unreadable}.")
        if live.stamp is None:
            return
        if self.owns(live) and live.stamp.address != INVENTORY_ADDRESS:
            owned = self.owned[live.stamp.address]
            # It is listed under each apiVersion that the stack uses.
            if all(live.uid != other.uid for other in owned):
                owned.append(live)
        elif not live.stamp.stack and not live.deleting:
            with suppress(RayInfraError):  # it is not reused either, and goes on expiring as it is
                for claim in Claims.of(live).claims:
                    if claim.stack == self.stack:
                        self.claims[claim.address].append((live, claim))

    def owns(self, live: Live) -> bool:
        stamp = live.stamp
        return stamp is not None and stamp.stack == self.stack and stamp.home in ("", self.home)

    def stamp(self, resource: Resource, rendered: Rendered, **policies: Any) -> Stamp:
        return Stamp(
            self.stack,
            resource.address,
            rendered.kind,
            rendered.name,
            home="" if rendered.kind in WORKLOADS else self.home,
            depends_on=self.graph.stored_needs(resource.address),
            prevent_destroy=resource.prevent_destroy,
            fields=declared_keys(self.dialect, rendered),
            **policies,
        )

    def zipped(self, address: str) -> Callable[[], bytes]:
        code = self.code.get(address)
        return self._zips.setdefault(code.digest, cache(code.zip)) if code else bytes

    @property
    def removal_reason(self) -> str:
        return "" if self.options.destroy else "it is no longer declared"

    def refuse_if_protected(self, address: str, stored: Stamp | Claim, what: str) -> None:
        declared = self.graph.resources.get(address)
        if stored.prevent_destroy or (declared and declared.prevent_destroy):
            raise PlanError(
                f"{address} has prevent_destroy, but this plan would {what}. To allow that, first "
                "apply it as it was declared, but with prevent_destroy=False. To keep it, run "
                f"`rayinfra forget {address}`."
            )
