"""Planning around runs that have been handed over: the latest intent wins."""

import json
from typing import Any

import attrs

from rayinfra.lifecycle.stamps import digest
from rayinfra.lifecycle.waiting import Waiting
from rayinfra.planning.changes import Action
from rayinfra.planning.context import Context
from rayinfra.planning.graph import reachable
from rayinfra.resources.clusters import Cluster
from rayinfra.resources.jobs import Job

RETRIES_NOTE = "its retries are submitted by apply, so they need an apply that waits, or --detach"
# A change of these gives the job another identity anyway. Some differ from machine to machine.
_IN_THE_IDENTITY = ("env", "working_dir", "py_modules", "excludes", "triggers", "runtime_env")
_ABOUT_PLANS = ("depends_on", "ignore_changes", "moved_from")


def declaration(context: Context, job: Job) -> str:
    """A digest of what a template holds besides the job's identity."""
    fields = {name: value for name, value in _said(job).items() if name not in _IN_THE_IDENTITY}
    if isinstance(job.cluster, Cluster):
        fields["cluster"] = job.cluster.name
    text = json.dumps(
        fields, sort_keys=True, default=lambda v: _said(v) if attrs.has(type(v)) else str(v)
    )
    return digest([context.stack, context.graph.stored_needs(job.address), text])


def _said(value: Any) -> dict[str, Any]:
    """Without defaults, so that an argument added later changes no digest."""
    pairs = ((field, getattr(value, field.name)) for field in attrs.fields(type(value)))
    said = {
        f.name: v for f, v in pairs if f.name not in _ABOUT_PLANS and v not in (f.default, {}, ())
    }
    return {"type": type(value).__name__, **said}


def prerequisites(context: Context, address: str) -> list[str]:
    """All that comes before an address, as far back as the nearest jobs."""
    needs, contents = context.graph.needs, context.graph.contents
    return list(reachable(needs[address], lambda need: () if contents[need].runs else needs[need]))


def why_overtaken(context: Context, job: Job, waiting: Waiting) -> str:
    """Why a run that waits is not to start as it was stored; empty if it is."""
    if waiting.declared != declaration(context, job):
        return "it was waiting, and its declaration changed"
    for need in prerequisites(context, job.address):
        if need in context.planned and context.planned[need].action is not Action.NO_OP:
            return f"it was waiting, and {need} changes"
    return ""
