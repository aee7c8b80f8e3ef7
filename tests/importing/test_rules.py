"""What is refused before anything is written: by KubeRay's rules, its version, and Kueue."""

import pytest

from rayinfra import (
    Cluster,
    ClusterSpec,
    DeclarationError,
    Deletion,
    ExistingCluster,
    Job,
    RayInfraError,
    Stack,
    WorkerGroup,
)
from rayinfra_kuberay import KubeRay, validation
from rayinfra_kuberay.features import Features
from tests.importing.samples import cluster, cluster_spec, group, imported, job, rule, template
from tests.support.specs import IMAGE

SELECTOR = {"clusterSelector": {"ray.io/cluster": "other"}}
SCALING = {"enableInTreeAutoscaling": True}
V2 = {**SCALING, "autoscalerOptions": {"version": "v2"}}
REDIS = {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}
TOKEN = {"authOptions": {"mode": "token"}}


def workers(spec=None, **fields):
    return cluster(workerGroupSpecs=[group(**fields)], **(spec or {}))


def with_env(name, value="1", **fields):
    return cluster(container={"env": [{"name": name, "value": value}]}, **fields)


def with_rules(*rules, **fields):
    return job(deletionStrategy={"deletionRules": list(rules)}, **fields)


def failed(policy, after=0):
    return rule(policy, after, jobStatus="FAILED")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (cluster(container={"image": ""}), "has no image"),
        (workers(resources={"CPU": "1"}, rayStartParams={"num-cpus": "1"}), "resources excludes"),
        (workers(labels={"a b": "c"}), "labels: 'a b'"),
        (workers(minReplicas=-1), "minReplicas"),
        (workers(SCALING, suspend=True), "suspend does not work"),
        (workers(SCALING, idleTimeoutSeconds=5), "idleTimeoutSeconds needs"),
        (workers(V2, idleTimeoutSeconds=-1), "cannot be negative"),
        (workers(V2, priority=1), "priority needs"),
        (workers(V2, template=template(restartPolicy="Always")), "restartPolicy"),
        (cluster(workerGroupSpecs=[group(), group()]), "groupName cpu"),
        (with_env("RAY_enable_autoscaler_v2", **V2), "version excludes"),
        (with_env("RAY_enable_autoscaler_v2"), "needs autoscaling"),
        (with_env("RAY_REDIS_ADDRESS"), "needs fault tolerance"),
        (with_env("REDIS_PASSWORD", **REDIS), "excludes REDIS_PASSWORD"),
        (with_env("REDIS_USERNAME"), "redisUsername"),
        (cluster(gcsFaultToleranceOptions={"storage": {}}), "needs the rocksdb backend"),
        (cluster(rayVersion="2.51.0", **TOKEN), "2.52 or later"),
        (cluster(authOptions={"enableK8sTokenAuth": True}), "needs token mode"),
        (cluster(idleTerminationOptions={}), "needs autoscaler v2"),
        (cluster(historyServerOptions={}), "collectorOptions"),
        (job(submissionMode="HttpMode"), "no submissionMode HttpMode"),
        (job(suspend=True), "suspend needs"),
        (job(activeDeadlineSeconds=0), "above zero"),
        (job(backoffLimit=1, **SELECTOR), "backoffLimit"),
        (job(submissionMode="SidecarMode", **SELECTOR), "excludes clusterSelector"),
        (job(rayClusterSpec=cluster_spec(upgradeStrategy={"type": "None"})), "upgradeStrategy"),
        (job(deletionStrategy={}), "needs either both"),
        (job(deletionStrategy={"onSuccess": {"policy": "DeleteSelf"}}), "needs either both"),
        (job(deletionPolicy="DeleteNone", shutdownAfterJobFinishes=True), "DeleteNone excludes"),
        (with_rules(failed("DeleteSelf"), shutdownAfterJobFinishes=True), "excludes shutdown"),
        (with_rules(failed("DeleteCluster"), **SELECTOR), "with a clusterSelector"),
        (with_rules(failed("DeleteWorkers"), rayClusterSpec=cluster_spec(**V2)), "autoscaling"),
        (with_rules(rule("DeleteSelf")), "exactly one of"),
        (with_rules(failed("DeleteSelf"), failed("DeleteSelf", 5)), "twice"),
        (with_rules(failed("DeleteWorkers", 9), failed("DeleteSelf", 5)), "must not fall"),
    ],
)
def test_the_operators_rules(body, words):
    (problem,) = validation.problems(body, Features.of_version(None))
    assert words in problem


@pytest.mark.parametrize(
    ("body", "version"),
    [
        (workers(SCALING, idleTimeoutSeconds=5), "1.5"),
        (workers({**V2, "rayVersion": "2.56.0"}, template=template(restartPolicy="Always")), "1.7"),
        (
            with_env("RAY_REDIS_ADDRESS", metadata={"annotations": {"ray.io/ft-enabled": "True"}}),
            None,
        ),
        (cluster(head={"rayStartParams": {"redis-password": ""}}, **REDIS), None),
        (with_rules(failed("DeleteSelf"), **SELECTOR), None),
    ],
)
def test_what_the_operator_accepts_is_not_refused(body, version):
    assert not list(validation.problems(body, Features.of_version(version)))


def stack(resource):
    return Stack("rules", [resource], KubeRay())


@pytest.mark.parametrize(
    ("overrides", "lacking", "having"),
    [
        (TOKEN, "1.5.0", "1.5.1"),
        ({"headGroupSpec": {"labels": {"a": "b"}}}, "1.4", "1.5"),
        ({"upgradeStrategy": {"type": "Recreate"}}, "1.5", "1.6"),
        ({"networkPolicy": {"mode": "DenyAll"}}, "v1.6.2", "1.7"),
        ({"idleSuspend": True}, "1.7", "1.8"),
    ],
)
def test_a_field_is_refused_for_a_version_that_lacks_it(overrides, lacking, having):
    declared = stack(Cluster("c", ClusterSpec(IMAGE, overrides=overrides)))
    (key,) = overrides
    declared.validate(kuberay_version=having)
    with pytest.raises(RayInfraError, match=rf"cluster\.c.* has no field spec\.{key}"):
        declared.render(kuberay_version=lacking)


@pytest.mark.parametrize(
    ("version", "fields"),
    [
        ("1.4", set()),
        ("1.5.1", {"authOptions"}),
        ("1.6", {"authOptions", "deletionRules", "preRunningDeadlineSeconds"}),
    ],
)
def test_defaults_use_only_what_the_version_has(version, fields):
    declared = stack(Job("j", "true", ClusterSpec(IMAGE), deletion=Deletion(on_failure=[])))
    text = declared.render(kuberay_version=version)
    newer = ("authOptions", "deletionRules", "preRunningDeadlineSeconds")
    assert {name for name in newer if f" {name}:" in text} == fields


@pytest.mark.parametrize("version", ["1.3", "2.0", "latest"])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(DeclarationError, match=r"Give one from 1\.4"):
        Features.of_version(version)


QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
FIXED = ClusterSpec(IMAGE)
ELASTIC = ClusterSpec(IMAGE, workers=[WorkerGroup("cpu", max_replicas=2)])
SEVEN_GROUPS = ClusterSpec(IMAGE, workers=[WorkerGroup(name) for name in "abcdefg"])


@pytest.mark.parametrize(
    ("resource", "words"),
    [
        (Job("j", "true", ExistingCluster("c"), **QUEUED), "not its own"),
        (Job("j", "true", FIXED, deletion=Deletion(on_failure=[]), **QUEUED), "either outcome"),
        (Job("j", "true", ELASTIC, **QUEUED), "elastic job"),
        (Cluster("c", ELASTIC, **QUEUED), "elastic job"),
        (Cluster("c", FIXED, suspend=True, **QUEUED), "undo suspend"),
        (Cluster("c", ClusterSpec(IMAGE, workers=[WorkerGroup("head")]), **QUEUED), "Rename"),
        (Job("j", "true", SEVEN_GROUPS, **QUEUED), "at most 6 worker groups"),
    ],
)
def test_what_kueue_cannot_honour_is_refused(resource, words):
    with pytest.raises(RayInfraError, match=f"{resource.address}.*Kueue.*{words}"):
        stack(resource).validate()


def test_what_kueue_can_honour_is_accepted():
    stack(Job("j", "true", FIXED, **QUEUED)).validate()
    stack(Cluster("c", SEVEN_GROUPS, **QUEUED)).validate()
    elastic = {"kueue.x-k8s.io/elastic-job": "true"}
    stack(Cluster("c", ELASTIC, annotations=elastic, **QUEUED)).validate()


def test_import_leaves_suspend_to_kueue_and_tells_what_a_plan_will_refuse():
    assert "suspend" not in imported(cluster(QUEUED, suspend=True)).text
    assert "a plan will refuse it. Kueue needs" in imported(job(QUEUED)).notes[0]
