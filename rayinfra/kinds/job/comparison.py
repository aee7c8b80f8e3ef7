"""Whether a declared job is still the one that ran. Only a real change of identity says no.

A run keeps the parts that it was stamped with, since its name and its dependents' identities
derive from them. Once it is known by others, as after a rename, its record's mark has those.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import evolve, field, frozen

from rayinfra.kinds.job.changes import KeptRun, RunChange
from rayinfra.kinds.job.identity import images_of, job_values, part
from rayinfra.kinds.job.runs import Runs
from rayinfra.lifecycle.live import CLUSTER, JobState, Live
from rayinfra.lifecycle.records import run_of, stamp_of, started_at
from rayinfra.lifecycle.stamps import Run, to_json
from rayinfra.planning.changes import CREATES
from rayinfra.planning.context import Context
from rayinfra.planning.diff import flat_fields
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.resources.clusters import Cluster, ExistingCluster
from rayinfra.resources.jobs import Job, former_address
from rayinfra.resources.outputs import Output

KNOWN_AS, KNOWN_AS_FORMAT = "known-as", 1
_IMAGE, _DEPENDS_ON = "image", "depends_on"


@frozen
class Comparison:
    # What a new run would be stamped with.
    parts: dict[str, str]
    # The parts that have really changed.
    changed: tuple[str, ...] = ()
    # To store on the record, if the run stands.
    marks: Mapping[str, str] = field(factory=dict)


def compare_with_last_run(context: Context, job: Job, runs: Runs, ignored: Ignored) -> Comparison:
    needs = [context.planned.get(address) for address in context.graph.needs[job.address]]
    upstream = [need for need in needs if isinstance(need, RunChange)]
    keys = {need.address: need.run.key for need in upstream}
    declared = job_values(job, context.code.get(job.address), keys)
    values = {**declared, **_images_kept(context, job)}
    parts = {name: part(context.stack, job.name, value) for name, value in values.items()}
    if runs.latest is None or runs.outcome is None:
        return Comparison(parts)
    run = run_of(runs.latest)
    known = _known_parts(run, runs.record)
    differing = sorted(name for name in {*parts, *known} if parts.get(name) != known.get(name))
    # What has not run loses nothing by counting as changed.
    has_run = runs.outcome.state is JobState.SUCCEEDED or runs.job is not None
    changed, now_known = [], dict(known)
    for name in differing:
        if has_run and _is_same(context, job, runs, upstream, declared, name, known.get(name)):
            if name != _IMAGE or name in parts:
                now_known.pop(name, None)
                now_known.update({name: parts[name]} if name in parts else {})
        elif not (ignored.covers([name]) or (name == _IMAGE and _ignores_all_images(job))):
            changed.append(name)
    mark = to_json({"format": KNOWN_AS_FORMAT, "run": run.key, "parts": now_known})
    return Comparison(parts, tuple(changed), {KNOWN_AS: mark} if now_known != known else {})


def _known_parts(run: Run, record: Live | None) -> dict[str, str]:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        mark = json.loads(record.marks[KNOWN_AS]) if record else {}
        if mark["format"] == KNOWN_AS_FORMAT and mark["run"] == run.key:
            return dict(mark["parts"])
    return run.parts


def _is_same(
    context: Context,
    job: Job,
    runs: Runs,
    upstream: list[RunChange],
    declared: Mapping[str, Any],
    name: str,
    known: str | None,
) -> bool:
    """Whether a part differs in spelling only."""
    assert runs.latest and runs.outcome
    stored = stamp_of(runs.latest).depends_on
    # Its dependencies, by the addresses that it knew them by.
    former = {
        need.address: old if (old := former_address(need.job)) in stored else need.address
        for need in upstream
    }
    spellings = [declared.get(name)]
    if name == _IMAGE:
        ran_on = runs.outcome.cluster_name
        existing = isinstance(job.cluster, ExistingCluster)
        if (existing or known is None) and getattr(job.cluster, "name", None) == ran_on:
            return True  # the very cluster, with another owner
        if known is None:
            return spellings[0] == _live_images(context, ran_on)
        if isinstance(job.cluster, ExistingCluster):
            spellings.append(_live_images(context, job.cluster.name))
    elif name == _DEPENDS_ON and _only_lost_dependencies(runs, upstream, former):
        return True
    elif any(address != old for address, old in former.items()):
        env = dict(_formerly(job.env, former))
        keys = {former[need.address]: need.run.key for need in upstream}
        spellings.append(
            job_values(evolve(job, env=env), context.code.get(job.address), keys).get(name)
        )
    names = filter(None, (job.name, job.moved_from))
    return any(known == part(context.stack, each, value) for each in names for value in spellings)


def _formerly(env: Mapping[str, Any], former: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    for variable, value in env.items():
        if isinstance(value, Output) and isinstance(source := value.job, Job):
            name = former[source.address].partition(".")[2]
            value = evolve(value, job=evolve(source, name=name, moved_from=None))
        yield variable, value


def _only_lost_dependencies(
    runs: Runs, upstream: list[RunChange], former: Mapping[str, str]
) -> bool:
    """Their records may be gone, so time tells: each that is left had ended before it began."""
    assert runs.latest and runs.outcome
    had = {each for each in stamp_of(runs.latest).depends_on if each.startswith("job.")}
    began = started_at(runs.latest) or runs.outcome.ended_at or float("inf")

    def came_first(need: RunChange) -> bool:
        outcome = need.runs.outcome if isinstance(need, KeptRun) else None
        return bool(outcome and outcome.ended_at is not None and outcome.ended_at <= began)

    return had > set(former.values()) and all(map(came_first, upstream))


def _ignored_roles(job: Job) -> dict[str, bool]:
    """By role, whether the job's cluster keeps its image whatever is declared."""
    if not (isinstance(job.cluster, Cluster) and job.cluster.ignore_changes):
        return {}
    ignored = Ignored(job.cluster)
    return {
        role: ignored.covers([*role.split("."), _IMAGE]) for role in images_of(job.cluster.spec)
    }


def _ignores_all_images(job: Job) -> bool:
    return set(_ignored_roles(job).values()) == {True}


def _images_kept(context: Context, job: Job) -> dict[str, list[str]]:
    """A run is stamped with what it runs on, which `ignore_changes` can keep from the declared."""
    kept = [role for role, ignored in _ignored_roles(job).items() if ignored]
    if not (kept and isinstance(job.cluster, Cluster)):
        return {}
    if context.planned[job.cluster.address].action in CREATES:
        return {}
    live = _images_by_role(context, job.cluster.name)
    images = {**images_of(job.cluster.spec), **{role: live[role] for role in kept if role in live}}
    return {_IMAGE: sorted(set(images.values()))}


def _images_by_role(context: Context, name: str) -> dict[str, str]:
    cluster = context.snapshot.find(CLUSTER, name)
    fields = flat_fields(context.dialect, CLUSTER, cluster.body) if cluster else {}
    roles = ["head", *(f"workers.{g}" for g in cluster.cluster.shape.workers)] if cluster else []
    return {role: fields.get(f"{role}.{_IMAGE}", "") for role in roles}


def _live_images(context: Context, name: str) -> list[str]:
    return sorted(set(_images_by_role(context, name).values()))
