"""What can be planned for a schedule."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from attrs import evolve, frozen

from rayinfra.capacity.usage import Use
from rayinfra.kinds.job.changes import NewRun
from rayinfra.kinds.shared_cluster.planning import pool_use
from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.live import BUNDLE, HISTORY, JOB, RECORD, SCHEDULE
from rayinfra.lifecycle.schedules import Definition
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning.changes import Planned, policies
from rayinfra.planning.context import Context
from rayinfra.protocols import Dialect
from rayinfra.resources.clusters import SharedCluster

_TICKS_SHOWN = 3


def settings(definition: Definition) -> dict[str, Any]:
    """By the names that a plan shows, and that `ignore_changes` takes."""
    return {
        "cron": definition.cron.expression,
        "timezone": definition.cron.zone_name,
        "overlap": definition.overlap,
        "catch_up": format_duration(definition.catch_up),
        "paused": definition.paused,
        "keep": definition.keep,
        "jobs": sorted(definition.parts),
        **{f"labels.{key}": value for key, value in definition.labels.items()},
        **{f"annotations.{key}": value for key, value in definition.annotations.items()},
    }


def next_ticks(definition: Definition, now: float) -> list[str]:
    coming = () if definition.paused else islice(definition.cron.after(now), _TICKS_SHOWN)
    return [definition.cron.format(at) for at in coming]


@frozen(kw_only=True, repr=False)
class ScheduleChange(Planned):
    stamp: Stamp
    # Without the names of its templates, which only storing them gives.
    definition: Definition
    # The jobs whose templates are to be stored. None are if the stored ones stay.
    jobs: Sequence[NewRun]
    # All the jobs of a tick, changed or not.
    tick: Sequence[NewRun]
    next_ticks: Sequence[str]

    def permissions(self) -> Iterable[tuple[str, str]]:
        return [*self.writes_to(SCHEDULE), *[("create", BUNDLE)] * bool(self.jobs)]

    def fingerprint(self) -> object:
        declared = [settings(self.definition), self.definition.parts, self.stamp.encode()]
        return [self.action, declared, [[c.name, c.before, c.after] for c in self.fields]]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return settings(self.definition)

    def data(self) -> Mapping[str, Any]:
        return {"policies": policies(self.stamp), "next_ticks": list(self.next_ticks)}

    def footprint(self, context: Context) -> Iterator[Use]:
        """Of one tick."""
        pools = {}
        for job in self.tick:
            name, needs = f"{job.address} at a tick", [f"{n} at a tick" for n in job.upstream]
            yield from (evolve(use, address=name, needs=needs) for use in job.footprint(context))
            if isinstance(job.job.cluster, SharedCluster):
                pools[job.job.cluster.address] = job.job.cluster
        for address, pool in pools.items():
            yield pool_use(context, pool, [job.address for job in self.tick if address in job.uses])

    def left_undone(self) -> Iterable[str]:
        return [
            f"is left out, with the runs of {', '.join(self.definition.parts)} at its ticks: plain "
            "YAML cannot hold a schedule, since only rayinfra's reaper starts those"
        ]


@frozen(kw_only=True, repr=False)
class ScheduleRemoval(Planned):
    definition: Definition

    def permissions(self) -> Iterable[tuple[str, str]]:
        deletes = (("delete", kind) for kind in (SCHEDULE, HISTORY, RECORD, JOB))
        return [("update", SCHEDULE), *deletes]

    def fingerprint(self) -> object:
        return [self.action, self.name]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return settings(self.definition)
