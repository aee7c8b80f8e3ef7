"""What goes, and when, after a job has ended."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from attrs import frozen

from rayinfra.lifecycle.stamps import JOB_ITSELF, OWN_CLUSTER, WORKERS, Stage
from rayinfra.resources import checks
from rayinfra.resources.checks import Declared, check
from rayinfra.resources.units import Duration, seconds


@frozen
class DeletionStage(Declared):
    after: Duration = 0

    def __attrs_post_init__(self) -> None:
        check(self, type(self).__name__, after=checks.duration)


@frozen
class DeleteWorkers(DeletionStage):
    """Delete the workers of the job's own cluster. The head and its dashboard stay."""


@frozen
class DeleteCluster(DeletionStage):
    """Delete the job's own cluster. The job's log stays readable."""


@frozen
class DeleteJob(DeletionStage):
    """Delete the job, and its own cluster if that is left. Its outcome is remembered."""


_TARGETS = {DeleteWorkers: WORKERS, DeleteCluster: OWN_CLUSTER, DeleteJob: JOB_ITSELF}


def _ordered(value: Any) -> tuple[DeletionStage, ...]:
    stages: tuple[DeletionStage, ...] = checks.sequence(checks.instance(*_TARGETS))(value)
    order = list(_TARGETS)
    for earlier, later in pairwise(stages):
        first, second = type(earlier).__name__, type(later).__name__
        if first == second:
            raise ValueError(f"{first} is listed twice. Keep one.")
        if order.index(type(earlier)) > order.index(type(later)):
            raise ValueError(
                f"{second} cannot follow {first}. List DeleteWorkers, DeleteCluster and DeleteJob "
                "in that order."
            )
        if seconds(earlier.after) > seconds(later.after):
            raise ValueError(
                f"{second} is due before {first}, which would then never happen. Each delay counts "
                f"from the job's end: give {second} one at least as long."
            )
    return stages


@frozen(kw_only=True)
class Deletion(Declared):
    """Stages, counted from the job's end. An omitted side takes the default; [] keeps all."""

    on_success: Sequence[DeletionStage] | None = None
    on_failure: Sequence[DeletionStage] | None = None

    def __attrs_post_init__(self) -> None:
        side = checks.optional(_ordered)
        check(self, "Deletion", on_success=side, on_failure=side)


def resolve(side: Sequence[DeletionStage] | None, own_cluster: bool) -> tuple[Stage, ...]:
    """One side's stages. By default, a job's own cluster goes at once."""
    if side is None:
        return (Stage(OWN_CLUSTER, 0),) if own_cluster else ()
    return tuple(Stage(_TARGETS[type(stage)], seconds(stage.after)) for stage in side)
