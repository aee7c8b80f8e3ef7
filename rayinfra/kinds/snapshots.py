"""What a plan reads of the target, and what it says if nothing is there. Nothing here writes."""

import contextlib
import difflib
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from attrs import evolve

from rayinfra.applying import secret_names
from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.errors import Gone, PlanError, RayInfraError
from rayinfra.lifecycle.live import CLUSTER, JOB, RECORD, SCHEDULE, Live
from rayinfra.lifecycle.supervising import as_known
from rayinfra.planning.changes import CREATES, Planned
from rayinfra.planning.context import Context
from rayinfra.planning.graph import Graph
from rayinfra.planning.snapshot import Snapshot, inventory_kinds, inventory_name
from rayinfra.protocols import Backend
from rayinfra.resources.manifests import SECRET_KIND

_MOST_READ_BY_NAME = 50
_MOST_NAMED = 20


def observe(backend: Backend, stack: str, graph: Graph, planned: Collection[str] = ()) -> Snapshot:
    """One paged list per kind. The server has to know the kind of each `planned` address."""
    # Records come after jobs, because a job's record is written before the job is deleted.
    with ThreadPoolExecutor(1) as meanwhile:
        dialect = meanwhile.submit(lambda: backend.dialect)  # which may ask the target too
        objects = {CLUSTER: _by_name(backend.list(CLUSTER))}
        objects.update({kind: _by_name(backend.list(kind, stack)) for kind in (JOB, RECORD)})
    dialect.result()
    objects[JOB] = {name: as_known(backend, job) for name, job in objects[JOB].items()}
    manifests = {
        address: backend.dialect.render_manifest(manifest)
        for address, held in graph.contents.items()
        for manifest in held.manifests
    }
    declared = {address: rendered.kind for address, rendered in manifests.items()}
    declared |= {address: kind for address, held in graph.contents.items() for kind in held.kinds}
    inventory = objects[RECORD].get(inventory_name(stack))
    unread: dict[tuple[str, str], bool] = {}
    kinds = {*declared.values(), *inventory_kinds(inventory)}
    if not backend.dialect.resolves_secrets_itself:
        kinds.add(SECRET_KIND)
    for kind in sorted(kinds):
        if secret_names.is_read_by_name(backend, kind):
            own = secret_names.written(backend, stack, kind, inventory)
            names = {each.name for each in manifests.values() if each.kind == kind}
            objects[kind], forbidden = secret_names.read(backend, kind, names | (own or set()))
            unread |= {(kind, name): own is None or name in own for name in sorted(forbidden)}
            continue
        try:
            objects[kind] = _by_name(backend.list(kind, stack if kind == SCHEDULE else None))
        except Gone as error:
            for address in declared:
                if declared[address] == kind and address in planned:
                    raise PlanError(f"{address}: {error}") from None
    return Snapshot(backend.now(), objects, unread)


def with_namesakes(
    backend: Backend, snapshot: Snapshot, changes: Iterable[Planned]
) -> Snapshot | None:
    """The snapshot to plan again from, if a job that was forgotten has a new run's name."""
    own = snapshot.objects[JOB]
    names = {c.name for c in changes if c.is_run and c.action in CREATES} - {*own}
    if len(names) > _MOST_READ_BY_NAME:
        taken = _by_name(job for job in backend.list(JOB) if job.name in names)
    else:
        with ThreadPoolExecutor(8) as pool:
            taken = _by_name(filter(None, pool.map(partial(backend.get, JOB), names)))
    return evolve(snapshot, objects={**snapshot.objects, JOB: {**own, **taken}}) if taken else None


def remarks(backend: Backend, context: Context) -> Sequence[str]:
    if context.owned or context.claims:
        return ()
    if context.options.destroy:
        return why_nothing_is_found(backend, context)
    is_bare = not any(context.snapshot.objects[kind] for kind in (CLUSTER, JOB, RECORD))
    return abilities.troubles(backend) if is_bare else ()


def _by_name(objects: Iterable[Live]) -> dict[str, Live]:
    return {live.name: live for live in objects}


def why_nothing_is_found(backend: Backend, context: Context) -> list[str]:
    """Most often, it is the wrong target."""
    names = set()
    for live in (*context.snapshot.all(CLUSTER), *backend.list(RECORD)):
        if live.stamp:
            with contextlib.suppress(RayInfraError):
                names |= {live.stamp.stack, *(claim.stack for claim in Claims.of(live).claims)}
    # A name with a dot is that of a schedule's tick.
    others = [name for name in names if name not in ("", context.stack) and "." not in name]
    nearest = difflib.get_close_matches(context.stack, others, _MOST_NAMED, cutoff=0)
    more = f", and {len(others) - len(nearest)} more" if len(others) > len(nearest) else ""
    there = f"The stacks there are: {', '.join(nearest)}{more}." if others else "No stack is there."
    flags = "--namespace and --context" if backend.target.home else "--provider"
    return [
        f"Nothing of stack {context.stack} was found on {backend.target.description}.",
        *(abilities.troubles(backend) or [f"{there} Check its name, and {flags}."]),
    ]
