"""The rows of the table, each with the sandbox that it needs."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks import tofu
from benchmarks.rows import (
    code_folder,
    crowd,
    detached,
    fleet,
    imports,
    reaper,
    scale,
    short_job,
    waiting,
)
from tests.sandbox.layout import Mode


class Row(NamedTuple):
    mode: Mode
    measure: Callable
    # Called outside the sandbox, which has no route to a registry.
    install: Callable = lambda: None


# Neighbours with one mode share a sandbox, so rows that leave much behind come last in theirs.
ROWS = {
    "plan-10": Row(Mode.CONTROL_PLANE_ONLY, fleet.small_empty_plan),
    "plan-10-chained": Row(Mode.CONTROL_PLANE_ONLY, fleet.chained_empty_plan),
    "tofu": Row(Mode.CONTROL_PLANE_ONLY, fleet.against_tofu, tofu.install),
    "plan-100": Row(Mode.CONTROL_PLANE_ONLY, fleet.medium_empty_plan),
    "plan-1000": Row(Mode.CONTROL_PLANE_ONLY, fleet.large_empty_plan),
    "requests": Row(Mode.CONTROL_PLANE_ONLY, fleet.requests),
    "wide": Row(Mode.CONTROL_PLANE_ONLY, scale.wide),
    "deep": Row(Mode.CONTROL_PLANE_ONLY, scale.deep),
    "waiting": Row(Mode.CONTROL_PLANE_ONLY, waiting.measure),
    "working-dir": Row(Mode.CONTROL_PLANE_ONLY, code_folder.measure),
    "create": Row(Mode.CONTROL_PLANE_ONLY, fleet.create),
    "pool": Row(Mode.CONTROL_PLANE_ONLY, crowd.pool),
    "crowd": Row(Mode.CONTROL_PLANE_ONLY, crowd.commands),
    "reaper-crowd": Row(Mode.CONTROL_PLANE_ONLY, crowd.reaper),
    "imports": Row(Mode.NO_KUBERNETES, imports.measure),
    "job-local": Row(Mode.NO_KUBERNETES, short_job.local),
    "job-kuberay": Row(Mode.FULL, short_job.kuberay),
    "hand-off": Row(Mode.FULL, detached.hand_off),
    "detached-sweep": Row(Mode.FULL, detached.sweep),
    "reaper": Row(Mode.FULL, reaper.measure),
}
