"""KubeRay's four ways to clean up after a job, as a `Deletion`."""

from __future__ import annotations

from rayinfra.provider import DeleteCluster, DeleteJob, DeleteWorkers, Deletion, format_duration
from rayinfra_kuberay.importing.python_source import Call
from rayinfra_kuberay.store.api import Object

FIELDS = (
    "shutdownAfterJobFinishes",
    "ttlSecondsAfterFinished",
    "deletionPolicy",
    "deletionStrategy",
)
_STAGES = {"DeleteWorkers": DeleteWorkers, "DeleteCluster": DeleteCluster, "DeleteSelf": DeleteJob}
_SIDES = {"on_success": "onSuccess", "on_failure": "onFailure"}

# By side, the delay of each of KubeRay's policies.
Stages = dict[str, dict[str, int]]
KEEP_ALL: Stages = {side: {} for side in _SIDES}


def without_fields(spec: Object) -> Object:
    return {key: value for key, value in spec.items() if key not in FIELDS}


def stages(spec: Object) -> Stages | None:
    """What the operator does after the job. None if no `Deletion` says just that."""
    strategy = spec.get("deletionStrategy") or {}
    if spec.get("clusterSelector") or strategy.keys() - {"deletionRules", *_SIDES.values()}:
        return None
    if strategy.get("deletionRules"):
        return _of_rules(strategy["deletionRules"])
    either = spec.get("deletionPolicy") or (spec.get(FIELDS[0]) and "DeleteCluster")
    found = {}
    for side, key in _SIDES.items():
        given = strategy.get(key, {"policy": either})
        if len(given) > 1:
            return None
        delay = spec.get("ttlSecondsAfterFinished", 0)
        found[side] = {given["policy"]: delay} if given["policy"] in _STAGES else {}
    return found


def _of_rules(rules: list[Object]) -> Stages | None:
    by_state: Stages = {"SUCCEEDED": {}, "FAILED": {}, "Failed": {}}
    for rule in rules:
        condition = dict(rule["condition"])
        delay = condition.pop("ttlSeconds", 0)
        state = condition.pop("jobStatus", None) or condition.pop("jobDeploymentStatus")
        if condition or len(rule) > 2:
            return None
        if rule["policy"] in _STAGES:
            by_state[state][rule["policy"]] = delay
    succeeded, in_ray, in_kuberay = by_state.values()
    if in_ray and in_kuberay and in_ray != in_kuberay:
        return None
    return {"on_success": succeeded, "on_failure": in_ray or in_kuberay}


def call(found: Stages) -> Call:
    sides = {
        side: [
            Call(stage, (), {"after": format_duration(delays[policy])} if delays[policy] else {})
            for policy, stage in _STAGES.items()
            if policy in delays
        ]
        for side, delays in found.items()
    }
    return Call(Deletion, (), sides)
