"""What import makes of each field, and what it refuses."""

import pytest

from rayinfra import (
    DeclarationError,
    DeleteCluster,
    DeleteJob,
    DeleteWorkers,
    Deletion,
    ExistingCluster,
    SecretRef,
)
from rayinfra_kuberay import KubeRay, import_files
from tests.importing.samples import (
    MANIFESTS,
    cluster,
    cluster_spec,
    config_map,
    group,
    imported,
    job,
    manifest,
    rendered,
    resource_of,
    rule,
    stack_of,
    template,
)
from tests.support.specs import IMAGE

SELECTOR = {"ray.io/cluster": "other"}


def test_typed_arguments_come_first_and_only_the_rest_is_left():
    scripts, secret, analytics, train, report = stack_of(import_files(MANIFESTS)).resources
    spec, (gpu,) = analytics.spec, analytics.spec.workers
    assert (spec.image, spec.env, spec.auth) == (IMAGE, {"REGION": "north"}, "disabled")
    assert spec.image_pull_secrets == ("registry",)
    assert spec.overrides == {"autoscalerOptions": {"idleTimeoutSeconds": 120, "version": None}}
    assert (spec.head.cpu, spec.head.limits) == (1, {"memory": "4Gi"})
    assert spec.head.ray_start_params == {"num-cpus": "0"}
    assert spec.head.overrides["rayStartParams"] == {"node-ip-address": "$POD_IP"}
    assert (gpu.cpu, gpu.memory, gpu.gpu, gpu.max_replicas) == (4, "16Gi", 1, 4)
    assert gpu.env == {"PASSWORD": SecretRef("store", "password")}
    assert gpu.pod_template == {"metadata": {"labels": {"tier": "gpu"}}}
    assert analytics.depends_on == (scripts, secret)
    assert report.cluster is analytics
    assert (train.timeout, train.retries, train.start_timeout) == ("1h", 2, None)
    assert (train.env, train.runtime_env) == ({"ANSWER": "y", "RATE": "1e3"}, {"pip": ["torch"]})
    assert train.overrides == {"entrypointNumCpus": 0.5}


def env(*pairs):
    return {"env": [{"name": name, "value": value} for name, value in pairs]}


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) >= len(part) and all(map(holds, whole, part))
    return whole == part


FROM_SECRET = {"name": "RAY_AUTH_MODE", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
KEPT = {
    "unknown fields": cluster(new={"a": []}, head={"new": {}}, container={"new": 0}),
    "expanded env": cluster(container=env(("B", "$(A)"), ("A", "$$"), ("C", "1"))),
    "odd env name": cluster(container=env(("1 a", "1"))),
    "shell in start params": cluster(head={"rayStartParams": {"a": "$X", "b": "'", "c_d": "1"}}),
    "quoted start params": cluster(head={"rayStartParams": {"a": "'x y'", "b": "", "c": "''"}}),
    "ray resources": cluster(head={"rayStartParams": {"resources": "'{\"TPU\": 4}'"}}),
    "tiny memory": cluster(container={"resources": {"limits": {"memory": "512m"}}}),
    "other ray version": cluster(rayVersion="nightly"),
    "token": cluster(rayVersion="2.61.0", authOptions={"mode": "token", "secretName": "t"}),
    "token by env": cluster(container=env(("RAY_AUTH_MODE", "token"))),
    "mode from a secret": cluster(rayVersion="2.61.0", container={"env": [FROM_SECRET]}),
    "suspended": cluster(suspend=True),
    "replicas out of bounds": cluster(workerGroupSpecs=[group(replicas=9, maxReplicas=2)]),
    "odd group names": cluster(workerGroupSpecs=[group(groupName="a.b"), group(groupName="a-b")]),
    "no hosts": cluster(workerGroupSpecs=[group(numOfHosts=0)]),
    "autoscaling alone": cluster(enableInTreeAutoscaling=True),
    "idle timeout, not autoscaling": cluster(
        autoscalerOptions={"version": "v2"}, workerGroupSpecs=[group(idleTimeoutSeconds=5)]
    ),
    "protocol of a policy": cluster(networkPolicy={"head": {"ports": [{"protocol": "TCP"}]}}),
    "other pull secrets": job(
        rayClusterSpec=cluster_spec(pod={"imagePullSecrets": [{"name": "a"}]}),
        submitterPodTemplate=template(imagePullSecrets=[{"name": "b"}]),
    ),
    "runtime env that Job refuses": job(runtimeEnvYAML="env_vars: {A: 1}"),
    "path in the submitter": job(runtimeEnvYAML="working_dir: /code\n"),
    "sidecar": job(submissionMode="SidecarMode"),
    "selector and spec": job(clusterSelector=SELECTOR, rayClusterSpec=cluster_spec()),
    "selector and shutdown": job(clusterSelector=SELECTOR, shutdownAfterJobFinishes=True),
    "suspended with a policy": job(
        suspend=True,
        shutdownAfterJobFinishes=True,
        deletionStrategy={side: {"policy": "DeleteWorkers"} for side in ("onSuccess", "onFailure")},
    ),
    "two kinds of failure": job(
        deletionStrategy={
            "deletionRules": [
                rule("DeleteCluster", 60, jobStatus="FAILED"),
                rule("DeleteCluster", 5, jobDeploymentStatus="Failed"),
            ]
        }
    ),
    "service": manifest("RayService", {"rayClusterConfig": cluster_spec(), "serveConfigV2": "a"}),
}


@pytest.mark.parametrize("case", KEPT)
def test_no_field_is_dropped(case):
    (body,) = rendered(imported(KEPT[case]))
    assert holds(body["spec"], KEPT[case]["spec"])


def test_a_token_that_ray_uses_by_default_is_not_turned_off():
    (body,) = rendered(
        imported(cluster(rayVersion="2.61.0", container=env(("RAY_AUTH_TOKEN", "t"))))
    )
    (head,) = body["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert {"name": "RAY_AUTH_MODE", "value": "token"} in head["env"]


def sides(success, failure):
    return {
        "deletionStrategy": {"onSuccess": {"policy": success}, "onFailure": {"policy": failure}}
    }


RULES = [
    rule("DeleteSelf", 3600, jobStatus="FAILED"),
    rule("DeleteWorkers", jobStatus="FAILED"),
    rule("DeleteCluster", jobStatus="SUCCEEDED"),
]
FLAG = {"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 90}


@pytest.mark.parametrize(
    ("fields", "on_success", "on_failure"),
    [
        ({}, [], []),
        ({"shutdownAfterJobFinishes": True}, [DeleteCluster()], [DeleteCluster()]),
        (FLAG, [DeleteCluster("1m30s")], [DeleteCluster("1m30s")]),
        ({"deletionPolicy": "DeleteWorkers"}, [DeleteWorkers()], [DeleteWorkers()]),
        ({**FLAG, "deletionPolicy": "DeleteSelf"}, [DeleteJob("1m30s")], [DeleteJob("1m30s")]),
        (sides("DeleteCluster", "DeleteNone"), [DeleteCluster()], []),
        (
            {"deletionStrategy": {"deletionRules": RULES}},
            [DeleteCluster()],
            [DeleteWorkers(), DeleteJob("1h")],
        ),
    ],
)
def test_each_form_of_clean_up_becomes_a_deletion(fields, on_success, on_failure):
    found = resource_of(job(**fields))
    assert found.deletion == Deletion(on_success=on_success, on_failure=on_failure)
    assert not found.overrides


def test_a_selector_of_a_cluster_that_is_not_imported_is_an_existing_cluster():
    assert resource_of(job(clusterSelector=SELECTOR)).cluster == ExistingCluster("other")


def test_the_stack_takes_the_namespace_of_its_clusters_unless_given_one():
    bodies = cluster({"namespace": "ml"}), config_map({}, namespace="tools")
    for provider, expected in ((None, "ml"), (KubeRay(namespace="test"), "test")):
        spaces = [
            b["metadata"]["namespace"] for b in rendered(imported(*bodies, provider=provider))
        ]
        assert spaces == ["tools", expected]
    with pytest.raises(DeclarationError, match=r"several \(ml, web\)"):
        imported(bodies[0], job({"namespace": "web"}))


def test_a_live_job_says_that_it_would_run_again():
    result = imported(job({"uid": "1"}))
    assert "runs it again" in result.notes[0] and "cannot be adopted" in result.text


def sized(**resources):
    return cluster(container={"resources": resources})


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (manifest("RayCluster", {}), "spec.headGroupSpec is required"),
        (manifest("RayCluster", None), "spec is required"),
        (manifest("RayJob", {"entrypoint": "x"}), "rayClusterSpec"),
        (manifest("RayService", {"rayClusterSpec": {}}), "spec.rayClusterConfig is required"),
        ({**cluster(), "workerGroupSpecs": []}, "workerGroupSpecs beside spec"),
        (cluster({"name": "demo.v2"}), "metadata.name"),
        (job({"name": "demo" * 12}), "at most 47"),
        (cluster({"labels": {"version": 2}}), "metadata.labels.version must be text"),
        (cluster({"finalizers": ["example.com/wait"]}), "metadata.finalizers"),
        (cluster(rayVersion=2.9), "spec.rayVersion must be text"),
        (cluster(pod={"containers": []}), "template.spec.containers is empty"),
        (cluster(head={"rayStartParams": {"block": True}}), "rayStartParams.block must be text"),
        (cluster(container=env(("PORT", 80))), "containers[0].env[0].value must be text"),
        (cluster(container=env(("A", "1"), ("A", "2"))), "env has the name A twice"),
        (sized(limits={"memory": "2GB"}), "limits.memory is not a quantity"),
        (sized(limits={"cpu": 0.5}), "limits.cpu is a fraction"),
        (sized(limits={"cpu": 1}, requests={"cpu": 2}), "requests.cpu is above its limit"),
        (cluster(workerGroupSpecs=[group(replicas="2")]), "[0].replicas must be a whole number"),
        (cluster(workerGroupSpecs=[group(minReplicas=2, maxReplicas=1)]), "minReplicas"),
        (job(ttlSecondsAfterFinished=5), "ttlSecondsAfterFinished"),
        (job(runtimeEnvYAML="pip: [a"), "spec.runtimeEnvYAML: line"),
        (job(**sides("DeleteAll", "DeleteNone")), "onSuccess.policy must be one of"),
    ],
)
def test_what_kuberay_would_reject_is_refused_by_file_object_and_field(body, field):
    with pytest.raises(DeclarationError) as refusal:
        imported(body)
    assert str(refusal.value).startswith(f"the text: {body['kind']} demo")
    assert field in str(refusal.value)


def test_a_manifest_is_held_against_the_given_version():
    old = cluster(head={"rayStartParams": {"labels": "a=b"}})
    assert imported(old, kuberay_version="1.4")
    with pytest.raises(DeclarationError, match=r"rayStartParams\.labels"):
        imported(old)
