"""What a whole stack asks for, before and after a plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Protocol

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


@frozen
class Use:
    """The objects behind one change. Those of one kind and name count once in a plan."""

    # What is live. The clusters that these have made count with them.
    before: Sequence[Stored] = ()
    # What there is once it is applied: the live object itself, if that stays as it is.
    after: Sequence[Stored] = ()
    # What is made only when the rest is busy. It counts towards the most, and not the least.
    spare: Sequence[Stored] = ()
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

    # Of its change.
    address: str
    source: Stored
    demand: Demand
    # If it lasts only while a run does, the name of that.
    run: str = ""
    # Its pods have yet to be made.
    new: bool = False

    @property
    def passing(self) -> bool:
        return bool(self.run)


@frozen
class Usage:
    before: Sequence[Part] = ()
    after: Sequence[Part] = ()
    # What counts towards limits on top of `after`.
    extra: Sequence[Part] = ()
    needs: Mapping[str, Collection[str]] = field(factory=dict)
    # The most jobs at once.
    parallelism: int = 10
    _moments: dict[object, Fraction] = field(factory=dict, repr=False)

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
                runs[part.run] = added([runs.get(part.run, {}), weigh(part.demand)])
            else:
                staying.append(weigh(part.demand))
        total = added(staying)
        for name, together in added(runs.values()).items():
            base = total.get(name, ZERO)
            if within is None or base + together > within[name]:
                weights = {address: run.get(name, ZERO) for address, run in runs.items()}
                together = self._heaviest(weights)
            total[name] = base + together
        return total

    def _heaviest(self, weights: Mapping[str, Decimal]) -> Decimal:
        """Like jobs weigh in the same proportions for each resource, so one search serves all."""
        unit = Fraction(max(weights.values())) or 1
        shape = tuple((run, Fraction(weight) / unit) for run, weight in weights.items())
        if shape not in self._moments:
            found = heaviest_moment(weights, self.needs, self.parallelism)
            self._moments[shape] = Fraction(found) / unit
        heaviest = self._moments[shape] * unit
        return Decimal(heaviest.numerator) / heaviest.denominator


def gather(
    uses: Iterable[tuple[str, Use]],
    demand_of: Callable[[Stored], Demand],
    made_by: Callable[[Stored], Sequence[Stored]],
    needs: Mapping[str, Collection[str]],
    parallelism: int,
) -> Usage:
    """`uses` has the address of each one's change. `made_by` gives a live object's clusters."""
    named = list(uses)
    live = {id(stored) for _, use in named for stored in use.before}
    unchanged = live & {id(stored) for _, use in named for stored in use.after}
    demands: dict[int, Demand] = {}

    def demand(stored: Stored) -> Demand:
        if id(stored) not in demands:
            demands[id(stored)] = demand_of(stored)
        return demands[id(stored)]

    def parts(address: str, use: Use, stored: Stored) -> Iterator[Part]:
        own, run = demand(stored), (use.address or address) if use.passing else ""
        cluster_run = "" if use.lingers else run
        new = id(stored) not in live or own.refused
        # The object of a run outlasts its pods.
        yield Part(address, stored, Demand(objects=own.objects), "", new)
        yield Part(address, stored, evolve(own, objects={}, cluster=None), run, new)
        if own.cluster:
            yield Part(address, stored, evolve(own.cluster, queue=own.queue), cluster_run, new)
        for cluster in made_by(stored):
            yield Part(address, cluster, demand(cluster), cluster_run, demand(cluster).refused)

    def each_once(*sides: str) -> list[Part]:
        found: dict[tuple[str, str], Iterable[Part]] = {}
        for side in sides:
            for address, use in named:
                for stored in getattr(use, side):
                    some = parts(address, use, stored)
                    some = (_unstarted(part) for part in some) if side == "spare" else some
                    found.setdefault((stored.kind, stored.name), list(some))
        return [part for some in found.values() for part in some]

    beside = [
        part
        for address, use in named
        for stored in use.meanwhile
        if id(stored) not in unchanged
        for part in parts(address, use, stored)
        # The cluster is doubled, but not the object that has it.
        if part.demand.pods
    ]
    order = {**needs, **{use.address: use.needs for _, use in named if use.address}}
    after, extra = each_once("after", "spare"), [*each_once("bookkeeping"), *beside]
    return Usage(each_once("before"), after, extra, order, parallelism)


def _unstarted(part: Part) -> Part:
    pods = tuple(evolve(pods, least=0, count=0) for pods in part.demand.pods)
    return evolve(part, demand=Demand(pods, queue=part.demand.queue))
