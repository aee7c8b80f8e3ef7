"""Importing what runs in a namespace."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from rayinfra.provider import CLUSTER, JOB, SERVICE, DeclarationError, Forbidden, Live
from rayinfra_kuberay.importing import objects, stack_file
from rayinfra_kuberay.importing.stack_file import Place, StackFile
from rayinfra_kuberay.store.api import NotServed

if TYPE_CHECKING:
    from rayinfra_kuberay.backend import KubeRayBackend

_CRON_JOB = "ray.io/v1/RayCronJob"


def import_objects(names: Sequence[str], stack: str | None, provider: Place) -> StackFile:
    notes = []
    with contextlib.closing(cast("KubeRayBackend", provider.open())) as backend:
        everything = [*backend.list(CLUSTER), *backend.list(JOB)]
        try:
            with contextlib.suppress(NotServed):
                everything += backend.list(SERVICE)
        except Forbidden:
            notes.append("any RayServices are left out, because you may not list them.")
        with contextlib.suppress(NotServed, Forbidden):
            everything += backend.list(_CRON_JOB)
        features, namespace = backend.dialect.features, backend.namespace
    source = f"namespace {namespace}"
    chosen = _named(everything, names, source) if names else _free(everything, notes)
    if not chosen and not any(live.kind == JOB and not _owner(live) for live in everything):
        raise DeclarationError(
            " ".join([f"{source} has nothing to import. Check --namespace and --context.", *notes])
        )
    found = [objects.declared(dict(live.body), source) for live in chosen]
    return stack_file.write(
        found, notes, features, stack, cast(Place, provider.with_options(namespace=namespace))
    )


def _owner(live: Live) -> str:
    """Why it cannot be imported, if so."""
    if controller := objects.controller_of(dict(live.body)):
        return f"{controller} controls it"
    if live.unreadable:
        return live.unreadable
    if live.stamp:
        return f"stack {live.stamp.stack} owns it" if live.stamp.stack else "rayinfra manages it"
    return "it is being deleted" if live.deleting else ""


def _free(everything: Sequence[Live], notes: list[str]) -> list[Live]:
    chosen: list[Live] = []
    jobs: list[Live] = []
    for live in everything:
        if live.kind == _CRON_JOB and not _owner(live):
            notes.append(
                f"RayCronJob {live.name} is left out, as it cannot be adopted. To make a Schedule "
                f"of it, name it: `rayinfra import --live raycronjob/{live.name}`."
            )
        elif not _owner(live):
            (jobs if live.kind == JOB else chosen).append(live)
        elif live.kind != JOB and not live.controller:
            notes.append(f"{objects.title(dict(live.body))} is left out: {_owner(live)}.")
    if jobs:
        names = ", ".join(job.name for job in jobs[:10])
        more = f" and {len(jobs) - 10} more" if len(jobs) > 10 else ""
        notes.append(
            f"RayJobs are left out ({names}{more}): a job cannot be adopted, so apply would run it "
            "again. To import one all the same, name it: `rayinfra import --live NAME`."
        )
    return chosen


def _named(everything: Sequence[Live], names: Sequence[str], source: str) -> list[Live]:
    chosen = []
    for wanted in names:
        kind, _, name = wanted.rpartition("/")
        # As `kubectl get -o name` prints it, too: raycluster.ray.io/NAME.
        kind = kind.lower().partition(".")[0].removesuffix("s").removeprefix("ray")
        matches = [
            live
            for live in everything
            if live.name == name and kind in ("", live.body["kind"].lower().removeprefix("ray"))
        ]
        if not matches:
            raise DeclarationError(
                f"{source} has no RayCluster, RayJob or RayService {wanted}. Check the name and "
                "--namespace."
            )
        if len(matches) > 1:
            options = " or ".join(f"{live.body['kind'].lower()}/{name}" for live in matches)
            raise DeclarationError(f"{source} has several objects named {name}. Give {options}.")
        if owner := _owner(matches[0]):
            raise DeclarationError(
                f"{objects.title(dict(matches[0].body))} cannot be imported: {owner}. Import its "
                "controller instead, or run `rayinfra forget` in the stack that owns it."
            )
        chosen += matches
    return chosen
