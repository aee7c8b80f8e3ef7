"""One pass of clean-up. `rayinfra reap`, the local supervisor and the reaper's pod all call it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from rayinfra.lifecycle import expiry, stopping
from rayinfra.lifecycle.activity import activity, known_activity
from rayinfra.lifecycle.bundles import is_pinned, is_swept, named_by_jobs, named_by_templates
from rayinfra.lifecycle.clock import format_duration, format_time
from rayinfra.lifecycle.errors import Conflict, Gone
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, IDLE_SINCE, JOB, SETTLED, USED_AT, Live
from rayinfra.lifecycle.records import owes_outputs, remember, stamp_of
from rayinfra.lifecycle.stamps import JOB_ITSELF, OWN_CLUSTER, WORKERS
from rayinfra.lifecycle.store import Store
from rayinfra.lifecycle.supervising import supervise

# Apply marks a bundle as used just before it creates the job that refers to it.
BUNDLE_GRACE_SECONDS = 600
_THREADS = 8

DELETE, STOP, STOP_WORKERS, KEEP, SKIP, ERROR = (
    "delete", "stop", "delete workers of", "keep", "skip", "error at",
)  # fmt: skip


@dataclass(frozen=True)
class Decision:
    """What a sweep did with one object, or would do in a dry run, and why."""

    action: str
    kind: str
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.action} {self.kind} {self.name}: {self.reason}"

    @property
    def failed(self) -> bool:
        return self.action == ERROR


def sweep(store: Store, now: float, dry_run: bool = False) -> list[Decision]:
    """Carry out all that is due at `now`. A failure at one object does not affect another."""
    # Jobs are read last. Whoever submits one first writes to its cluster and its bundle, so
    # either the job is in this list, or the version that was read here can no longer be deleted.
    clusters, bundles, jobs = store.list(CLUSTER), store.list(BUNDLE), store.list(JOB)
    by_name = {cluster.name: cluster for cluster in clusters}
    awaited = cache(lambda: named_by_templates(store, bundles))
    one_pass = _Pass(store, now, dry_run, by_name, jobs, named_by_jobs(jobs), awaited)
    with ThreadPoolExecutor(_THREADS) as pool:
        decided = pool.map(one_pass.decide, [*jobs, *bundles, *clusters])
        return [decision for decisions in decided for decision in decisions]


def awaits_sweep(clusters: Sequence[Live], bundles: Sequence[Live], jobs: Sequence[Live]) -> bool:
    """Whether a later sweep will have anything to do, though nobody writes meanwhile."""
    used = named_by_jobs(jobs)
    return (
        any(cluster.stamp and cluster.stamp.expires for cluster in clusters)
        or any(is_swept(bundle) and bundle.name not in used for bundle in bundles)
        or any(job.stamp and SETTLED not in job.marks for job in jobs)
        or any(stage.target == JOB_ITSELF for job in jobs for _, stage in expiry.stages(job))
    )


class Journal:
    """Reports the decisions of repeated sweeps, leaving out those that only repeat themselves."""

    def __init__(self, report: Callable[[Decision], None]) -> None:
        self._report = report
        self._previous: set[Decision] = set()

    def add(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            if decision not in self._previous:
                self._report(decision)
        self._previous = set(decisions)


def _operator_agrees(job: Live) -> bool:
    """Until it has seen that a job was stopped, it may yet submit it, or remake its cluster."""
    return job.reported.state.finished


@dataclass(frozen=True)
class _Pass:
    store: Store
    now: float
    dry_run: bool
    clusters: Mapping[str, Live]
    jobs: Sequence[Live]
    used_bundles: set[str]
    awaited_bundles: Callable[[], set[str]]

    def decide(self, live: Live) -> list[Decision]:
        if live.unreadable:
            return [Decision(SKIP, live.kind, live.name, live.unreadable)]
        if not is_swept(live) or live.deleting:
            return []
        rule = {JOB: self._job, CLUSTER: self._cluster, BUNDLE: self._bundle}[live.kind]
        decisions: list[Decision] = []
        try:
            decisions.extend(rule(live))
        except Gone:
            pass
        except Conflict:
            decisions.append(Decision(KEEP, live.kind, live.name, "it changed since it was read"))
        except Exception as error:  # whatever is wrong with this object, the others go on
            decisions.append(Decision(ERROR, live.kind, live.name, str(error) or repr(error)))
        return decisions

    def _delete(self, live: Live, reason: str) -> Decision:
        if not self.dry_run:
            self.store.delete(live)
            self.store.announce(live, "Reaped", f"Deleted because {reason}")
        return Decision(DELETE, live.kind, live.name, reason)

    def _job(self, job: Live) -> Iterator[Decision]:
        seen = job.job.cluster in self.clusters
        job, reason = supervise(self.store, job, self.now, seen, self.dry_run)
        if reason:
            yield Decision(STOP, JOB, job.name, reason)
        if not job.job.state.finished:
            return
        overdue = {
            stage.target: f"job {job.name} {job.job.state}"
            + (f" more than {format_duration(stage.after)} ago" if stage.after else "")
            for at, stage in expiry.stages(job)
            if at <= self.now
        }
        if overdue and SETTLED not in job.marks and owes_outputs(job, None) and not self.dry_run:
            remember(self.store, job)
        # The stages come first, so that a silent head cannot keep its own cluster alive.
        yield from self._own_cluster(job, overdue)
        if SETTLED not in job.marks and not self.dry_run:
            # Deleting a job takes its own cluster along, which ends whatever runs there.
            moot = JOB_ITSELF in overdue and job.job.own_shape is not None
            if not moot and not stopping.settle(self.store, job):
                yield Decision(STOP, JOB, job.name, f"it {job.job.state}, but had not ended in Ray")
                return
            remember(self.store, job)
            if _operator_agrees(job):
                job = self.store.annotate(job, {SETTLED: "true"})
        if JOB_ITSELF in overdue:
            if not self.dry_run:
                remember(self.store, job, create=True)
            yield self._delete(job, overdue[JOB_ITSELF])

    def _own_cluster(self, job: Live, overdue: Mapping[str, str]) -> Iterator[Decision]:
        cluster = self.clusters.get(job.job.cluster)
        if not (cluster and cluster.is_kept_by(job) and _operator_agrees(job)):
            return
        if OWN_CLUSTER in overdue:
            yield self._delete(cluster, overdue[OWN_CLUSTER])
            return
        groups = [name for name, group in cluster.cluster.shape.workers.items() if group.maximum]
        if WORKERS in overdue and groups:
            if not self.dry_run:
                self.store.stop_workers(cluster, groups)
                self.store.announce(
                    cluster, "Reaped", f"Workers deleted because {overdue[WORKERS]}"
                )
            yield Decision(STOP_WORKERS, CLUSTER, cluster.name, overdue[WORKERS])

    def _cluster(self, cluster: Live) -> Iterator[Decision]:
        if not stamp_of(cluster).expires:
            return
        seen = known_activity(cluster, self.jobs, self.now)
        rule = expiry.due(cluster, seen, self.now)
        waiting = cluster.marks.get(IDLE_SINCE) == expiry.NOT_YET
        # Ray can only postpone the end, so it is asked no sooner than that could matter.
        if rule and (waiting or rule.at <= self.now) and not (rule.even_if_busy and not waiting):
            seen = activity(self.store, cluster, self.jobs)
            if seen.untimed != waiting and not seen.forbidden and not self.dry_run:
                mark = expiry.NOT_YET if seen.untimed else str(self.now)
                cluster = self.store.annotate(cluster, {IDLE_SINCE: mark})
            rule = expiry.due(cluster, seen, self.now)
        if rule and rule.at <= self.now:
            yield self._delete(cluster, rule.reason)
        elif seen.forbidden:
            yield Decision(ERROR, CLUSTER, cluster.name, f"cannot ask Ray: {seen.forbidden}")
        elif seen.work:
            yield Decision(KEEP, CLUSTER, cluster.name, "; ".join(seen.work))
        elif rule:
            yield Decision(KEEP, CLUSTER, cluster.name, f"not due before {format_time(rule.at)}")

    def _bundle(self, bundle: Live) -> Iterator[Decision]:
        used_at = float(bundle.marks.get(USED_AT, bundle.created_at))
        if bundle.name in self.used_bundles or self.now < used_at + BUNDLE_GRACE_SECONDS:
            return
        if not (is_pinned(bundle) and bundle.name in self.awaited_bundles()):
            yield self._delete(bundle, "no job uses it")
        elif not self.dry_run:  # so that the waiting runs are not read at every sweep
            self.store.annotate(bundle, {USED_AT: str(self.now)})
