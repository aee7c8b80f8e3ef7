"""What is refused before anything is written: by KubeRay's rules, its version, and Kueue."""

import pytest

from rayinfra import (
    Cluster,
    ClusterSpec,
    DeclarationError,
    Deletion,
    ExistingCluster,
    Head,
    Job,
    RayInfraError,
    Stack,
    WorkerGroup,
)
from rayinfra_kuberay import KubeRay, validation
from rayinfra_kuberay.features import Features
from tests.importing.samples import cluster, cluster_spec, group, imported, job, rule, template
from tests.planning.memory import MemoryBackend
from tests.support.specs import IMAGE

SELECTOR = {"clusterSelector": {"ray.io/cluster": "other"}}
SCALING = {"enableInTreeAutoscaling": True}
V2 = {**SCALING, "autoscalerOptions": {"version": "v2"}}
IDLING = {**V2, "rayVersion": "2.61.0"}
REDIS = {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}
TOKEN = {"authOptions": {"mode": "token"}}


def workers(spec=None, **fields):
    return cluster(workerGroupSpecs=[group(**fields)], **(spec or {}))


def with_env(name, value="1", **fields):
    return cluster(container={"env": [{"name": name, "value": value}]}, **fields)


def gcs(**options):
    return cluster(gcsFaultToleranceOptions=options)


def collector(**env):
    env = [{"name": name, "value": value} for name, value in env.items()]
    return cluster(historyServerOptions={"collectorOptions": {"env": env}})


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
        (cluster(idleTerminationOptions={"timeoutSeconds": 5}), "needs autoscaler v2"),
        (cluster(idleTerminationOptions={"timeoutSeconds": -1}, **IDLING), "0 or more"),
        (workers(labelRefs=[{"name": "zone"}]), "2.45 or later"),
        (gcs(backend="rocksdb", activePassiveHeadOptions={"enabled": True}), "redis backend"),
        (gcs(backend="rocksdb", storage={"claimName": "c", "size": "1Gi"}), "claimName excludes"),
        (with_env("RAY_gcs_storage", gcsFaultToleranceOptions={"backend": "rocksdb"}), "only Kube"),
        (with_env("RAY_USE_TLS", tlsOptions={"enabled": True}), "only KubeRay sets"),
        (
            cluster(networkPolicy={"mode": "DenyAllEgress", "head": {"ingressRules": [{}]}}),
            "no eff",
        ),
        (cluster(networkPolicy={"workerGroups": [{"groupName": "gpu"}]}), "which is no group"),
        (collector(S3_REGION="eu"), "needs STORAGE_BACKEND"),
        (collector(STORAGE_BACKEND="gcs"), "needs GCS_BUCKET"),
        (collector(STORAGE_BACKEND="s3", S3_REGION="eu", POD_IP="1"), "only KubeRay sets"),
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
        ({"workerGroupSpecs": [group(scaleStrategy={"scaleGate": [{"type": "a"}]})]}, "1.7", "1.8"),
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


def groups(count):
    return ClusterSpec(IMAGE, workers=[WorkerGroup(f"g{index}") for index in range(count)])


@pytest.mark.parametrize(
    ("resource", "words"),
    [
        (Job("j", "true", Cluster("c", FIXED), **QUEUED), "not its own"),
        (Job("j", "true", FIXED, deletion=Deletion(on_failure=[]), **QUEUED), "either outcome"),
        (Job("j", "true", ELASTIC, **QUEUED), "elastic job"),
        (Cluster("c", ELASTIC, **QUEUED), "elastic job"),
        (Cluster("c", FIXED, suspend=True, **QUEUED), "undo suspend"),
        (Cluster("c", ClusterSpec(IMAGE, workers=[WorkerGroup("head")]), **QUEUED), "Rename"),
        (Job("j", "true", groups(17), **QUEUED), "at most 16 worker groups"),
    ],
)
def test_what_kueue_cannot_honour_is_refused(resource, words):
    with pytest.raises(RayInfraError, match=f"{resource.address}.*Kueue.*{words}"):
        stack(resource).validate()


def test_what_kueue_can_honour_is_accepted():
    stack(Job("j", "true", FIXED, **QUEUED)).validate()
    stack(Cluster("c", groups(17), **QUEUED)).validate()
    elastic = {"kueue.x-k8s.io/elastic-job": "true"}
    stack(Cluster("c", ELASTIC, annotations=elastic, **QUEUED)).validate()


@pytest.mark.parametrize(
    ("resource", "warning"),
    [
        (Job("j", "true", groups(6), **QUEUED), None),
        (Job("j", "true", groups(7), **QUEUED), "7 worker groups need Kueue 0.18"),
        (Cluster("c", groups(10), **QUEUED), "10 worker groups need Kueue 0.19"),
        (Job("j", "true", ExistingCluster("theirs"), **QUEUED), "Kueue does not queue"),
    ],
)
def test_what_kueue_may_not_honour_is_a_warning(resource, warning):
    world = MemoryBackend()
    world.stack(Cluster("theirs", FIXED), name="other").apply()
    shown = str(world.plan(resource))
    assert f"warning: {warning}" in shown if warning else "warning" not in shown


def head(container=None, volumes=(), **arguments):
    template = {"spec": {"containers": [container or {}], "volumes": list(volumes)}}
    return ClusterSpec(IMAGE, head=Head(pod_template=template, **arguments))


def ports(**named):
    return {"ports": [{"name": name, "containerPort": port} for name, port in named.items()]}


MOUNT = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
MOVED = {"ray_start_params": {"dashboard-port": "9000"}}


@pytest.mark.parametrize(
    ("hangs", "words", "works"),
    [
        (head(ports(gcs=6379)), "none named dashboard", head(ports(gcs=6379, dashboard=8265))),
        (head(**MOVED), "listens on 9000", head(ports(dashboard=9000), **MOVED)),
        (head(MOUNT), "no volume", head(MOUNT, [{"name": "data", "emptyDir": {}}])),
        (ClusterSpec(IMAGE, workers=[WorkerGroup("headgroup")]), "Rename", groups(1)),
    ],
)
def test_what_would_hang_is_refused(hangs, words, works):
    for declare in (lambda spec: Cluster("c", spec), lambda spec: Job("j", "true", spec)):
        stack(declare(works)).validate()
        with pytest.raises(RayInfraError, match=words):
            stack(declare(hangs)).validate()


def test_import_leaves_suspend_to_kueue_and_tells_what_a_plan_will_refuse():
    assert "suspend" not in imported(cluster(QUEUED, suspend=True)).text
    assert "a plan will refuse it. Kueue needs" in imported(job(QUEUED)).notes[0]
