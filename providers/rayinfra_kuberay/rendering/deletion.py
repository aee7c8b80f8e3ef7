"""Which of a job's deletion stages the operator is given, and in what form."""

from __future__ import annotations

from enum import Enum, auto

from rayinfra.provider import JOB_ITSELF, OWN_CLUSTER, WORKERS, Stage, Submission
from rayinfra_kuberay.rendering.merging import without_empty
from rayinfra_kuberay.store.api import Object

POLICIES = {WORKERS: "DeleteWorkers", OWN_CLUSTER: "DeleteCluster", JOB_ITSELF: "DeleteSelf"}
# A missed deadline or a failed submission sets only the deployment's status.
_CONDITIONS = {
    "on_success": ({"jobStatus": "SUCCEEDED"},),
    "on_failure": ({"jobStatus": "FAILED"}, {"jobDeploymentStatus": "Failed"}),
}


class Rules(Enum):
    """How much may go into `deletionRules`."""

    NONE = auto()
    # DeleteSelf would erase an outcome before it is recorded.
    ALL_BUT_THE_JOB = auto()
    # For YAML that leaves rayinfra, where nothing is recorded.
    ALL = auto()


def deletion_fields(
    submission: Submission, rules: Rules, autoscaling: bool
) -> tuple[Object, set[str]]:
    """Fields of the RayJob's spec, and the names of the stages that they carry out on time."""
    sides = {"on_success": submission.on_success, "on_failure": submission.on_failure}
    if submission.cluster_name:
        return {}, set()  # the operator cleans up nothing after a job on another's cluster
    flag, by_flag = _shutdown_flag(sides)
    left = {_name(side, stage) for side, stages in sides.items() for stage in stages} - by_flag
    possible = [
        (side, stage)
        for side, stages in sides.items()
        for stage in stages
        if not (stage.target == WORKERS and autoscaling)
        and (stage.target != JOB_ITSELF or rules is Rules.ALL)
    ]
    by_rules = {_name(side, stage) for side, stage in possible}
    if rules is Rules.NONE or not by_rules & left:
        return flag, by_flag
    deletion_rules = [
        {"policy": POLICIES[stage.target], "condition": {**condition, "ttlSeconds": stage.after}}
        for side, stage in possible
        for condition in _CONDITIONS[side]
    ]
    return {"deletionStrategy": {"deletionRules": deletion_rules}}, by_rules


def _name(side: str, stage: Stage) -> str:
    return f"{side}.{stage.target}"


def _shutdown_flag(sides: dict[str, tuple[Stage, ...]]) -> tuple[Object, set[str]]:
    """If the cluster goes after either outcome, the operator deletes it at the later time."""
    ends = {
        side: next((stage for stage in stages if stage.target != WORKERS), None)
        for side, stages in sides.items()
    }
    last = {side: stage for side, stage in ends.items() if stage}
    if len(last) < len(sides):
        return {}, set()
    delay = max(stage.after for stage in last.values())
    fields = without_empty(shutdownAfterJobFinishes=True, ttlSecondsAfterFinished=delay or None)
    on_time = {_name(side, s) for side, s in last.items() if s == Stage(OWN_CLUSTER, delay)}
    return fields, on_time
