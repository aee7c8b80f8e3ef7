"""A plan's demand, and what follows from it: totals, fit and cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, partial
from typing import cast

from attrs import define, evolve, field

from rayinfra.capacity import fit
from rayinfra.capacity.amounts import Amounts, added, beyond
from rayinfra.capacity.cost import Cost, price
from rayinfra.capacity.demand import Demand, Size, declared, requested
from rayinfra.capacity.room import Room
from rayinfra.capacity.usage import Part, Stored, Usage, Use, gather
from rayinfra.lifecycle.live import Live
from rayinfra.planning.changes import Action, Planned
from rayinfra.planning.context import Context
from rayinfra.protocols import Rendered, demand_of


@define(slots=False, eq=False, repr=False)
class Assessment:
    """All of it is worked out on first use, so a plan with no limits or prices pays for none."""

    context: Context
    changes: Sequence[Planned]
    room: Room
    parallelism: int
    # By uid, what clusters really hold whose pods were refused.
    held: dict[str, Demand] = field(factory=dict)

    @cached_property
    def usage(self) -> Usage:
        return self._gather(self.changes)

    @cached_property
    def changed(self) -> Usage:
        """Of what apply would write to. A release frees nothing: the cluster is left to expire."""
        return self._gather(
            c for c in self.changes if c.action not in (Action.NO_OP, Action.RELEASE)
        )

    @cached_property
    def makes_pods(self) -> bool:
        return any(part.new and part.demand.pods for part in self.changed.after)

    def refused(self) -> list[Live]:
        parts = self.usage.before if self.room.quotas else ()
        return [cast(Live, part.source) for part in parts if part.demand.refused]

    @cached_property
    def standing(self) -> Sequence[Part]:
        """What there is without this plan, and what would come by itself, as ticks do."""

        def unapplied(change: Planned, use: Use) -> Use:
            spare = use.spare if use.before else ()
            return (
                use if change.action is Action.NO_OP else evolve(use, after=use.before, spare=spare)
            )

        return self._gather(self.changes, unapplied).after

    def _gather(
        self, changes: Iterable[Planned], edit: Callable[[Planned, Use], Use] = lambda _, use: use
    ) -> Usage:
        uses = ((c.address, edit(c, use)) for c in changes for use in c.footprint(self.context))
        return gather(uses, self._demand, self._made_by, self.context.graph.order, self.parallelism)

    @cached_property
    def _clusters_by_maker(self) -> Mapping[str, list[Live]]:
        found = defaultdict(list)
        for objects in self.context.snapshot.objects.values():
            for live in objects.values():
                if live.controller and live.cluster_status:
                    found[live.controller].append(live)
        return found

    def _made_by(self, stored: Stored) -> Sequence[Live]:
        return self._clusters_by_maker.get(stored.uid, ()) if isinstance(stored, Live) else ()

    def _demand(self, stored: Stored) -> Demand:
        return self.room.admitted(demand_of(self.context.dialect, cast(Rendered | Live, stored)))

    @cached_property
    def misfits(self) -> list[fit.Misfit]:
        if self.context.options.destroy:
            return []
        usage = self.usage if self.room.quotas else self.changed
        before = [
            evolve(part, demand=evolve(part.demand, pods=self.held[part.source.uid].pods))
            if part.demand.refused
            and isinstance(part.source, Live)
            and part.source.uid in self.held
            else part
            for part in usage.before
        ]
        return fit.misfits(evolve(usage, before=before), self.room)

    @cached_property
    def unchecked(self) -> dict[str, str]:
        """What the demand was not held against, and why."""
        found = dict(self.room.unread)
        for placement in fit.unplaced(self.changed, self.room):
            found[f"nodes with {placement}"] = "there is none now"
        for queue in sorted({part.demand.queue for part in self.changed.after} - {""}):
            found[f"queue {queue}"] = "what is in it waits until it has room"
        return found

    def peak(self, size: Size) -> dict[str, Decimal]:
        """The most that the stack's pods request at one time, with all that is added to them."""
        usage = self.usage
        return usage.peak([*usage.after, *usage.extra], lambda demand: requested([demand], size))

    @cached_property
    def capacity(self) -> dict[str, dict[str, Decimal]]:
        """The declared sizes that the changes add, free, and may add by autoscaling."""
        totals: dict[str, list[Amounts]] = {"adds": [], "frees": [], "may_add": []}
        before, after = by_address(self.changed.before), by_address(self.changed.after)
        for address in {**before, **after}:
            (old, old_most), (new, new_most) = (
                [added(declared(part.demand, size) for part in side[address]) for size in _SIZES]
                for side in (before, after)
            )
            totals["adds"].append(adds := beyond(new, old))
            totals["frees"].append(beyond(old, new))
            totals["may_add"].append(beyond(new_most, added([old_most, adds])))
        return {side: added(parts) for side, parts in totals.items()}

    @cached_property
    def runs_at_once(self) -> dict[str, Decimal] | None:
        """The most that the new runs have together, if that is less than their sum."""
        runs = [part for part in self.changed.after if part.passing]
        weigh = partial(declared, size="count")
        peak = self.changed.peak(runs, weigh)
        return None if peak == added(weigh(part.demand) for part in runs) else peak

    def cost(self, parts: Sequence[Part]) -> Cost:
        """Of runs, only those that can be under way at the same time are added."""
        prices = self.room.prices
        assert prices
        whole = price((part.demand for part in parts), prices)
        if whole.min is None or not any(part.passing for part in parts):
            return whole

        def ends(demand: Demand) -> Amounts:
            each = price([demand], prices)
            return {"min": each.min or Decimal(0), "max": each.max or Decimal(0)}

        peak = self.usage.peak(parts, ends)
        return evolve(whole, min=peak["min"], max=whole.max and peak["max"])


_SIZES: tuple[Size, Size] = ("count", "most")


def by_address(parts: Iterable[Part]) -> dict[str, list[Part]]:
    found: dict[str, list[Part]] = defaultdict(list)
    for part in parts:
        found[part.address].append(part)
    return found
