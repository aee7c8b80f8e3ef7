"""What a plan says of a schedule."""

from collections.abc import Iterator, Sequence

from rayinfra.kinds.job.changes import NewRun
from rayinfra.kinds.job.overtaking import RETRIES_NOTE
from rayinfra.kinds.schedule.changes import settings
from rayinfra.lifecycle.schedules import Definition
from rayinfra.planning.changes import Action
from rayinfra.planning.context import Context
from rayinfra.planning.expiry_rules import KEPT
from rayinfra.resources.clusters import Cluster
from rayinfra.resources.outputs import UNKNOWN


def summary(definition: Definition, jobs: Sequence[NewRun]) -> dict[str, str]:
    own = {k: str(v) for k, v in settings(definition).items() if k not in ("paused", "jobs")}
    return own | {
        f"{job.address}.{name}": value.replace(UNKNOWN, "(known at each tick)")
        for job in jobs
        for name, value in job.summary.items()
    }


def rules(
    context: Context,
    definition: Definition,
    coming: Sequence[str],
    jobs: Sequence[NewRun],
    action: Action,
) -> Iterator[str]:
    if definition.paused:
        yield "it is paused: only `rayinfra trigger` runs it"
    else:
        yield f"next ticks, started by {context.dialect.sweeper}: {', '.join(coming)}"
    if action is Action.UPDATE:
        yield "this counts from the next tick, and ends none"
    for job in jobs if action is Action.CREATE else ():
        for rule in job.rules:
            yield f"{job.address}: {rule.replace(KEPT, 'kept until a later tick has ended')}"


def notes(context: Context, change: NewRun) -> Iterator[str]:
    job, cluster = change.job, change.job.cluster
    for note in change.notes:
        if note != RETRIES_NOTE:
            text = note.removeprefix("warning: ")
            yield f"{note.removesuffix(text)}{job.address}: {text}"
    if job.address not in context.graph.dormant:
        yield f"{job.address} also runs at apply, since the stack lists it or needs it elsewhere"
    elif job.ignore_changes or job.prevent_destroy:
        yield f"{job.address} runs only at ticks: ignore_changes and prevent_destroy do nothing"
    if isinstance(cluster, Cluster) and (cluster.ttl is not None or cluster.idle_ttl is not None):
        yield (
            f"warning: {job.address} fails once {cluster.address} has expired, since only an apply "
            "makes that again. A SharedCluster is made whenever a tick needs it"
        )
