"""The operator's own rules, checked before any write: it reports some of them only as events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from rayinfra.provider import DeclarationError, checks
from rayinfra_kuberay import add_ons
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.clusters import AUTOSCALER_V2_ENV, groups_of
from rayinfra_kuberay.rendering.deletion import POLICIES
from rayinfra_kuberay.rendering.versions import FIRST_RAY_WITH_TOKENS, ray_release
from rayinfra_kuberay.store.objects import (
    CLUSTER_LABEL,
    UNBOUNDED,
    dig,
    env_entry,
    head_env,
    ray_container,
)

Spec = Mapping[str, Any]

_MODES = ("K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode")
_SIZE_PARAMS = ("num-cpus", "num-gpus", "memory", "resources")
_FAULT_TOLERANT, _STORAGE_NAMESPACE = "ray.io/ft-enabled", "ray.io/external-storage-namespace"


def refuse_first(*found: Iterable[str]) -> None:
    """In order, since the later checks rely on the types that the earlier ones check."""
    for problem in chain(*found):
        raise DeclarationError(problem)


def problems(body: Spec, features: Features) -> Iterator[str]:
    """What the operator would reject in a RayCluster or a RayJob. Each names the field."""
    spec, annotations = body["spec"], dig(body, "metadata", "annotations") or {}
    if body["kind"] == "RayJob":
        yield from _job(spec, features)
        spec = spec.get("rayClusterSpec")
    if spec:
        for group in groups_of(spec):
            name = group.get("groupName")
            for problem in _group(group, spec, features):
                yield f"worker group {name}: {problem}" if name else f"the head: {problem}"
        yield from _cluster(spec)
        yield from _fault_tolerance(spec, annotations)
        yield from _auth(spec)
        yield from _idle_termination(spec)
        yield from add_ons.problems(spec)


def _autoscaler_v2(spec: Spec) -> bool:
    by_env = head_env(spec, AUTOSCALER_V2_ENV) or {}
    return dig(spec, "autoscalerOptions", "version") == "v2" or by_env.get("value") in ("1", "true")


def _group(group: Spec, spec: Spec, features: Features) -> Iterator[str]:
    pod, params = dig(group, "template", "spec") or {}, group.get("rayStartParams") or {}
    autoscaling = spec.get("enableInTreeAutoscaling")
    if not pod.get("containers"):
        yield "template.spec.containers is empty. Give it a container."
    for container in (*(pod.get("containers") or ()), *(pod.get("initContainers") or ())):
        if not container.get("image"):
            yield (
                f"container {container.get('name')} has no image. Give one, like "
                'ClusterSpec(image="rayproject/ray:2.61.0").'
            )
    if group.get("labelRefs") and ray_release(spec) < (2, 45):
        yield "labelRefs needs a rayVersion of 2.45 or later."
    if group.get("resources") and any(params.get(name) for name in _SIZE_PARAMS):
        yield "resources excludes ray_resources and the size options of rayStartParams. Keep one."
    if "labels" in params and features.at_least(1, 5):
        yield 'rayStartParams.labels is refused. Use overrides={"labels": {...}}.'
    try:
        checks.mapping(checks.qualified_name, checks.label_value)(group.get("labels") or {})
    except ValueError as error:
        yield f"labels: {error}"
    least, most = group.get("minReplicas", 0), group.get("maxReplicas", UNBOUNDED)
    if not 0 <= least <= most:
        yield f"minReplicas {least} must be between 0 and maxReplicas {most}."
    if group.get("suspend") and autoscaling:
        yield "suspend does not work with autoscaling. Set max_replicas=0 instead."
    if "idleTimeoutSeconds" in group and features.at_least(1, 6) and not _autoscaler_v2(spec):
        yield 'idleTimeoutSeconds needs autoscalerOptions.version "v2".'
    if group.get("idleTimeoutSeconds", 0) < 0:
        yield "idleTimeoutSeconds cannot be negative."
    if group.get("priority") and not (_autoscaler_v2(spec) and ray_release(spec) >= (2, 56)):
        yield 'priority needs autoscalerOptions.version "v2" and Ray 2.56 or later.'
    any_policy = features.at_least(1, 7) and ray_release(spec) >= (2, 56)
    v2 = autoscaling and dig(spec, "autoscalerOptions", "version") == "v2"
    if v2 and pod.get("restartPolicy", "Never") != "Never" and not any_policy:
        yield 'with autoscaler v2, restartPolicy must be "Never" or unset.'


def _cluster(spec: Spec) -> Iterator[str]:
    options = spec.get("autoscalerOptions") or {}
    by_env = head_env(spec, AUTOSCALER_V2_ENV)
    names = [group.get("groupName") for group in spec.get("workerGroupSpecs") or ()]
    for name in {name for name in names if names.count(name) > 1}:
        yield f"two entries of workerGroupSpecs have the groupName {name}. Rename one."
    if by_env and spec.get("enableInTreeAutoscaling") and options.get("version"):
        yield f"autoscalerOptions.version excludes the env variable {AUTOSCALER_V2_ENV}. Keep one."
    if by_env and by_env.get("value") in ("1", "true") and not spec.get("enableInTreeAutoscaling"):
        yield f"the env variable {AUTOSCALER_V2_ENV} needs autoscaling. Turn that on, or remove it."
    if options.get("idleTimeoutSeconds", 0) < 0:
        yield "autoscalerOptions.idleTimeoutSeconds cannot be negative."
    if env_entry(options, "KUBERAY_GEN_AUTOSCALER_START_CMD"):
        yield "autoscalerOptions.env: only KubeRay sets KUBERAY_GEN_AUTOSCALER_START_CMD."


def _fault_tolerance(spec: Spec, annotations: Spec) -> Iterator[str]:
    head = spec.get("headGroupSpec") or {}
    params = head.get("rayStartParams") or {}
    env = {item.get("name") for item in ray_container(head).get("env") or ()}
    if "gcsFaultToleranceOptions" in spec:
        given = (key for key, value in (*annotations.items(), *params.items()) if value)
        by_hand = {*given, *env} & {
            _FAULT_TOLERANT,
            _STORAGE_NAMESPACE,
            "redis-password",
            "REDIS_PASSWORD",
            "RAY_REDIS_ADDRESS",
        }
        for name in sorted(by_hand):
            yield f"gcsFaultToleranceOptions excludes {name}. Set it in the options instead."
    elif "RAY_REDIS_ADDRESS" in env and annotations.get(_FAULT_TOLERANT, "").lower() != "true":
        yield "RAY_REDIS_ADDRESS needs fault tolerance. Use gcsFaultToleranceOptions.redisAddress."
    if params.get("redis-username") or "REDIS_USERNAME" in env:
        yield "set Redis' user name in gcsFaultToleranceOptions.redisUsername only."


def _auth(spec: Spec) -> Iterator[str]:
    options = spec.get("authOptions") or {}
    token = options.get("mode") == "token"
    if token and ray_release(spec) < FIRST_RAY_WITH_TOKENS:
        yield 'token auth needs a rayVersion of 2.52 or later. Set ray_version, or auth="disabled".'
    if options.get("enableK8sTokenAuth") and not (
        token and ray_release(spec) >= (2, 55) and not options.get("secretName")
    ):
        yield "authOptions.enableK8sTokenAuth needs token mode, Ray 2.55 and no secretName."


def _idle_termination(spec: Spec) -> Iterator[str]:
    if "idleTerminationOptions" not in spec:
        return
    can_idle = spec.get("enableInTreeAutoscaling") and _autoscaler_v2(spec)
    if not (can_idle and ray_release(spec) >= (2, 60)):
        yield "idleTerminationOptions needs autoscaler v2 and Ray 2.60 or later."
    seconds = dig(spec, "idleTerminationOptions", "timeoutSeconds")
    if type(seconds) is not int or seconds < 0:
        yield "idleTerminationOptions.timeoutSeconds must be a whole number, 0 or more."
    if dig(spec, "idleTerminationOptions", "policy") not in (None, "Suspend", "Delete"):
        yield "idleTerminationOptions.policy must be Suspend or Delete."


def _job(spec: Spec, features: Features) -> Iterator[str]:
    selector, cluster = spec.get("clusterSelector"), spec.get("rayClusterSpec") or {}
    mode, shutdown = spec.get("submissionMode") or _MODES[0], spec.get("shutdownAfterJobFinishes")
    if not cluster and not dig(selector, CLUSTER_LABEL):
        yield f"it needs a rayClusterSpec, or a clusterSelector with {CLUSTER_LABEL}."
    if mode not in _MODES or (mode == "SidecarMode" and not features.at_least(1, 5)):
        yield f"{features.label} has no submissionMode {mode}, and would never start the job."
    if spec.get("suspend") and (selector or not shutdown):
        yield "suspend needs a cluster of the job's own, deleted after either outcome."
    for key in ("activeDeadlineSeconds", "preRunningDeadlineSeconds"):
        if spec.get(key, 1) <= 0:
            yield f"{key} must be above zero."
    for key in ("backoffLimit", "ttlSecondsAfterFinished"):
        if spec.get(key, 0) < 0:
            yield f"{key} cannot be negative."
    if spec.get("ttlSecondsAfterFinished") and not shutdown:
        yield "ttlSecondsAfterFinished needs shutdownAfterJobFinishes. Use Deletion instead."
    if spec.get("backoffLimit") and (selector or mode == "InteractiveMode"):
        yield "backoffLimit works neither with a clusterSelector nor in InteractiveMode."
    if mode == "SidecarMode":
        for key in ("clusterSelector", "submitterPodTemplate", "submitterConfig"):
            if spec.get(key):
                yield f"SidecarMode excludes {key}. Remove one of them."
        restart = dig(cluster, "headGroupSpec", "template", "spec", "restartPolicy")
        if restart not in (None, "Never"):
            yield 'in SidecarMode, the head\'s restartPolicy must be "Never" or unset.'
    if dig(cluster, "upgradeStrategy", "type"):
        yield "a job's own cluster cannot have an upgradeStrategy. Remove it."
    if dig(cluster, "authOptions", "enableK8sTokenAuth"):
        yield "a job's own cluster cannot have authOptions.enableK8sTokenAuth. Remove it."
    if "idleTerminationOptions" in cluster:
        yield "a job's own cluster cannot have idleTerminationOptions. Remove them."
    yield from _deletion(spec)


def _deletion(spec: Spec) -> Iterator[str]:
    strategy = spec.get("deletionStrategy") or {}
    rules = strategy.get("deletionRules") or ()
    legacy = [dig(strategy, side, "policy") for side in ("onSuccess", "onFailure")]
    if "deletionStrategy" in spec and (any(legacy) == bool(rules) or any(legacy) != all(legacy)):
        yield "deletionStrategy needs either both onSuccess and onFailure, or deletionRules."
    if rules and spec.get("shutdownAfterJobFinishes"):
        yield "deletionStrategy.deletionRules excludes shutdownAfterJobFinishes. Use Deletion."
    used = {*legacy, spec.get("deletionPolicy"), *(rule.get("policy") for rule in rules)}
    if spec.get("clusterSelector") and used & {"DeleteCluster", "DeleteWorkers"}:
        yield "with a clusterSelector, a deletion policy cannot delete the cluster or its workers."
    if "DeleteWorkers" in used and dig(spec, "rayClusterSpec", "enableInTreeAutoscaling"):
        yield "KubeRay's DeleteWorkers policy does not work with autoscaling. Use Deletion instead."
    if "DeleteNone" in used and spec.get("shutdownAfterJobFinishes"):
        yield "the policy DeleteNone excludes shutdownAfterJobFinishes. Keep one."
    delays: dict[str, dict[str, int]] = {}
    for rule in rules:
        condition = rule.get("condition") or {}
        states = [
            condition[key] for key in ("jobStatus", "jobDeploymentStatus") if key in condition
        ]
        if len(states) != 1:
            yield "each of deletionRules needs exactly one of jobStatus and jobDeploymentStatus."
        elif rule.get("policy") in delays.setdefault(states[0], {}):
            yield f"deletionRules has {rule.get('policy')} twice for {states[0]}. Keep one."
        else:
            delays[states[0]][rule.get("policy")] = condition.get("ttlSeconds", 0)
    for state, by_policy in delays.items():
        ordered = [0, *(by_policy[policy] for policy in POLICIES.values() if policy in by_policy)]
        if ordered != sorted(ordered):
            yield (
                f"in deletionRules for {state}, ttlSeconds must not fall from DeleteWorkers to "
                "DeleteCluster to DeleteSelf."
            )
