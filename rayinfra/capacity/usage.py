"""What a whole stack asks for, before and after a plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Protocol

from attrs import evolve, field, frozen

from rayinfra.capacity.amounts import ZERO, Amounts, added
from rayinfra.capacity.demand import Demand
from rayinfra.capacity.overlap import heaviest_moment


class Stored(Protocol):
    """A `Live` object, or a `Rendered` one."""

    @property
    def kind(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def body(self) -> Mapping[str, Any]: ...


@frozen
class Use:
    """The objects behind one change. Those of one kind and name count once in a plan."""

    # What is live. The clusters that these have made count with them.
    before: Sequence[Stored] = ()
    # What there is once it is applied: the live object itself, if that stays as it is.
    after: Sequence[Stored] = ()
    # What is there beside `after` for a while, such as the cluster that a rollout replaces.
    meanwhile: Sequence[Stored] = ()
    # What it adds of rayinfra's own. Quotas count that, and the stack's totals do not.
    bookkeeping: Sequence[Stored] = ()
    # Its pods last only while it runs; with `lingers`, its cluster stays beyond that.
    passing: bool = False
    lingers: bool = False
    # For a run that is no resource of the plan: a name for it, and the runs that it follows.
    address: str = ""
    needs: Sequence[str] = ()


@frozen
class Part:
    """The demand of one object."""

    address: str
    demand: Demand
    passing: bool = False
    # Its pods have yet to be made.
    new: bool = False


@frozen
class Usage:
    before: Sequence[Part] = ()
    after: Sequence[Part] = ()
    # What counts towards limits on top of `after`.
    extra: Sequence[Part] = ()
    needs: Mapping[str, Collection[str]] = field(factory=dict)
    # The most jobs at once.
    parallelism: int = 10

    def peak(
        self,
        parts: Iterable[Part],
        weigh: Callable[[Demand], Amounts],
        within: Amounts | None = None,
    ) -> dict[str, Decimal]:
        """The most that the parts weigh at one time. A sum that is `within` is close enough."""
        staying: list[Amounts] = []
        runs: dict[str, dict[str, Decimal]] = {}
        for part in parts:
            if part.passing:
                runs[part.address] = added([runs.get(part.address, {}), weigh(part.demand)])
            else:
                staying.append(weigh(part.demand))
        total = added(staying)
        for name, together in added(runs.values()).items():
            base = total.get(name, ZERO)
            if within is None or base + together > within[name]:
                weights = {address: run.get(name, ZERO) for address, run in runs.items()}
                together = heaviest_moment(weights, self.needs, self.parallelism)
            total[name] = base + together
        return total


def gather(
    uses: Iterable[tuple[str, Use]],
    demands_of: Callable[[Stored], Sequence[Demand]],
    needs: Mapping[str, Collection[str]],
    parallelism: int,
) -> Usage:
    """`uses` has the address of each one's change."""
    sides: dict[str, dict[object, list[Part]]] = {"before": {}, "after": {}, "extra": {}}
    order = dict(needs)
    for address, use in uses:
        if use.address:
            address, order[use.address] = use.address, use.needs
        live = {id(stored) for stored in use.before}
        for side, objects, key in (
            ("before", use.before, ""),
            ("after", use.after, ""),
            ("extra", use.bookkeeping, ""),
            ("extra", use.meanwhile, address),
        ):
            for index, stored in enumerate(objects):
                identity = (stored.kind, stored.name, key and (key, index))
                if identity not in sides[side]:
                    new = id(stored) not in live
                    sides[side][identity] = _parts(address, use, demands_of(stored), new)
    before, after, extra = (
        [p for parts in side.values() for p in parts] for side in sides.values()
    )
    return Usage(before, after, extra, order, parallelism)


def _parts(address: str, use: Use, demands: Sequence[Demand], new: bool) -> list[Part]:
    """`demands` are an object's own, and then those of the clusters that it has made."""
    own, *clusters = demands
    clusters += [evolve(own.cluster, queue=own.queue)] if own.cluster else []
    passing = use.passing and not use.lingers
    return [
        # A job's object outlasts its run.
        Part(address, Demand(objects=own.objects), new=new),
        Part(address, evolve(own, objects={}, cluster=None), use.passing, new or own.refused),
        *(Part(address, cluster, passing, new or cluster.refused) for cluster in clusters),
    ]
