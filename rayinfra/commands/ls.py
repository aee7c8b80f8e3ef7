"""Every Ray cluster and service on a target, whoever owns it."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from rayinfra import registry
from rayinfra.capacity import amounts
from rayinfra.capacity.cost import Cost, price
from rayinfra.capacity.demand import requested
from rayinfra.kinds.cluster.status import cluster_state
from rayinfra.lifecycle import abilities, expiry
from rayinfra.lifecycle.activity import Activity, activity, known_activity
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.clock import format_duration, format_time
from rayinfra.lifecycle.errors import Forbidden, Gone, RayInfraError
from rayinfra.lifecycle.live import APPLIED_BY, CLAIMS, CLUSTER, IDLE_SINCE, SERVICE, Live
from rayinfra.lifecycle.stamps import WORKERS
from rayinfra.listing import Listed, Listing
from rayinfra.protocols import Backend, Provider, demand_of, room_of
from rayinfra.status import is_overdue

# How long to wait once no head answers any more, and how many are asked at once.
_PATIENCE_SECONDS, _THREADS = 3, 64
_SILENT = f"Ray did not answer within {_PATIENCE_SECONDS} s"


def ls(provider: Provider | None = None) -> Listing:
    """Every Ray cluster and service on the target: whose it is, what it does, and what it costs."""
    with closing(registry.choose(provider, {}).open()) as backend:
        return list_all(backend)


def list_all(backend: Backend) -> Listing:
    clusters, warnings = [_readable(c) for c in backend.list(CLUSTER)], []
    services: Sequence[Live] = ()
    try:
        services = backend.list(SERVICE)
    except Forbidden:
        warnings.append("Services show only by their clusters, as listing them is forbidden.")
    except Gone:
        pass
    warnings += abilities.troubles(backend)
    found = _Found(backend, clusters, services)
    rows = [*map(found.of_cluster, clusters), *map(found.of_service, services)]
    unasked: dict[str, list[str]] = defaultdict(list)
    for name, seen in found.activities.items():
        if seen.forbidden:
            why = _SILENT if seen.forbidden == _SILENT else "asking Ray is forbidden"
            unasked[why].append(name)
    warnings += [
        f"What runs on {amounts.listing(sorted(names))} is not known: {why}."
        for why, names in unasked.items()
    ]
    prices, total = found.room.prices, found.cost(clusters)
    return Listing(
        backend.target.description,
        sorted(rows, key=lambda row: (row.stack or "~", row.made_by or row.name, row.kind < "s")),
        {"currency": prices.currency or None, **total.as_json()} if prices and total else None,
        (*warnings, *(prices.problems if prices else ())),
        f"Together: {prices.format(total)}" if prices and total and clusters else "",
    )


def _readable(cluster: Live) -> Live:
    """Damaged claims are for their stacks to report."""
    try:
        Claims.of(cluster)
    except RayInfraError:
        return replace(cluster, marks={k: v for k, v in cluster.marks.items() if k != CLAIMS})
    return cluster


def _ask_all(
    backend: Backend, clusters: Sequence[Live], jobs: Mapping[str, Sequence[Live]]
) -> dict[str, Activity]:
    """On threads that nothing waits for, since a silent head takes long to give up on."""
    now, waiting, answers = backend.now(), list(clusters), queue.Queue[tuple[str, Activity]]()
    found = {
        c.name: replace(known_activity(c, jobs[c.name], now), forbidden=_SILENT) for c in clusters
    }

    def ask() -> None:
        with contextlib.suppress(IndexError):
            while cluster := waiting.pop():
                with contextlib.suppress(RayInfraError):
                    answers.put((cluster.name, activity(backend, cluster, jobs[cluster.name])))

    for _ in clusters[:_THREADS]:
        threading.Thread(target=ask, daemon=True).start()
    with contextlib.suppress(queue.Empty):
        for _ in clusters:
            found.update([answers.get(timeout=_PATIENCE_SECONDS)])
    waiting.clear()
    return found


class _Found:
    def __init__(
        self, backend: Backend, clusters: Sequence[Live], services: Sequence[Live]
    ) -> None:
        self.room, self._now = room_of(backend), backend.now()
        jobs: dict[str, list[Live]] = defaultdict(list)
        for job in abilities.jobs_on(backend, clusters):
            jobs[job.job.cluster].append(job)
        self._makers = {m.uid: m for m in (*services, *(j for on in jobs.values() for j in on))}
        self._made: dict[str, list[Live]] = defaultdict(list)
        for cluster in clusters:
            self._made[cluster.controller].append(cluster)
        self._demands = {c.uid: self.room.admitted(demand_of(backend.dialect, c)) for c in clusters}
        self.activities = _ask_all(backend, clusters, jobs)

    def cost(self, clusters: Sequence[Live]) -> Cost | None:
        demands = [self._demands[cluster.uid] for cluster in clusters]
        return price(demands, self.room.prices, now=True) if self.room.prices else None

    def of_cluster(self, cluster: Live) -> Listed:
        seen, maker = self.activities[cluster.name], self._makers.get(cluster.controller)
        mark = cluster.marks.get(IDLE_SINCE, expiry.NOT_YET)
        idle_since = max(seen.last_active, 0 if mark == expiry.NOT_YET else float(mark))
        # Without Ray's word, this is the earliest that it can go.
        due = expiry.due(cluster, replace(seen, forbidden=""), self._now)
        stages = expiry.outstanding(maker, cluster) if maker and maker.job_status else []
        ends = [at for at, stage in stages if stage.target != WORKERS] + ([due.at] if due else [])
        return self._row(
            cluster,
            maker or cluster,
            [cluster],
            cluster_state(cluster),
            seen.work,
            None if seen.busy else idle_since,
            min(ends, default=None),
            sure=bool(stages) or not seen.forbidden,
        )

    def of_service(self, service: Live) -> Listed:
        status = service.service
        state = "ready" if status.serving else "degraded" if status.active else "starting"
        state = "deleting" if service.deleting else "suspended" if status.suspended else state
        busy = ("it is serving",) * status.serving
        return self._row(service, service, self._made[service.uid], state, busy, None, None)

    def _row(
        self,
        live: Live,
        owned: Live,
        clusters: Sequence[Live],
        state: str,
        busy: tuple[str, ...],
        idle_since: float | None,
        expires_at: float | None,
        sure: bool = True,
    ) -> Listed:
        kind, stamp, now = "cluster" if live.kind == CLUSTER else "service", owned.stamp, self._now
        holders = tuple(sorted({claim.stack for claim in Claims.of(live).claims}))
        size, cost = requested(self._demands[c.uid] for c in clusters), self.cost(clusters)
        overdue = sure and expires_at is not None and is_overdue(expires_at, now)
        owner = "-" if stamp is None else f"{stamp.stack} ({stamp.address})"
        if owned.shared:
            owner = f"shared: {amounts.listing(holders) or 'no claims'}"
        doing = "busy" if busy else "unknown" if kind == "cluster" else "-"
        cells = (
            f"{kind}/{live.name}",
            owner,
            owned.marks.get(APPLIED_BY, "-"),
            state,
            amounts.describe(size) or "-",
            format_duration(now - live.created_at, 2),
            f"idle {format_duration(now - idle_since, 2)}" if idle_since else doing,
            "overdue" if overdue else self._expiry(live, expires_at),
            self.room.prices.figures(cost) if self.room.prices and cost else "",
        )
        return Listed(
            kind=kind,
            name=live.name,
            state=state,
            stack=stamp.stack or None if stamp else None,
            address=stamp.address if stamp and stamp.stack else None,
            holders=holders,
            made_by=None if owned is live else owned.name,
            applied_by=owned.marks.get(APPLIED_BY),
            created_at=format_time(live.created_at),
            size={name: amounts.number(amount) for name, amount in size.items()},
            busy=busy,
            idle_since=format_time(idle_since) if idle_since else None,
            expires_at=format_time(expires_at) if expires_at else None,
            overdue=overdue,
            cost=cost.as_json() if cost else None,
            cells=cells,
        )

    def _expiry(self, live: Live, at: float | None) -> str:
        if at is not None:
            return f"in {format_duration(at - self._now, 2)}" if at > self._now else "due"
        if live.controller:
            return "with its owner"
        return "once idle" if live.stamp and live.stamp.expires else "never"
