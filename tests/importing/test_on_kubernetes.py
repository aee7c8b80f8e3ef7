"""Import against the real API server and operator."""

import pytest
import yaml

from rayinfra import Action, DeclarationError
from rayinfra_kuberay import KubeRay, import_files, import_live, import_text
from rayinfra_kuberay.importing.equivalence import cluster_meaning, job_meaning
from rayinfra_kuberay.parsing import parse
from tests.importing.samples import (
    MANIFESTS,
    cluster,
    cluster_spec,
    group,
    job,
    manifest,
    stack_of,
    template,
)
from tests.sandbox.waiting import wait_for
from tests.support import specs
from tests.support.cli import rayinfra

NOWHERE = {"nodeSelector": {"no-such": "node"}}
MEANINGS = {"RayCluster": cluster_meaning, "RayJob": job_meaning}


def dry_run(kubectl, text):
    options = ["--dry-run=server", "--validate=strict", "--output=json", "--filename=-"]
    return parse(kubectl("create", *options, input=text))[0]


def test_the_server_makes_the_same_of_the_original_and_of_what_is_rendered(kubectl):
    files = [MANIFESTS / "platform.yaml", MANIFESTS / "jobs.yaml"]
    originals = dry_run(kubectl, "---\n".join(file.read_text("utf-8") for file in files))
    results = dry_run(kubectl, stack_of(import_files(*files)).render())

    def meanings(bodies):
        for body in bodies:
            labels = body["metadata"].get("labels", {})
            labels.pop("rayinfra.io/stack", None)
            meaning = MEANINGS.get(body["kind"])
            yield body["kind"], labels, meaning(body["spec"]) if meaning else body["data"]

    expected, got = list(meanings(originals)), list(meanings(results))
    assert len(got) == len(expected) == 5 and all(each in got for each in expected)


def test_yaml_is_read_as_kubectl_reads_it(kubectl):
    text = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: oddities}
data: {on: a, 0x10: b, 1e3: c, 010: d, 1:30: e, date: 2024-01-02, twice: f, twice: g,
       early: h, <<: [{early: i, late: i}, {early: j}], late: k}
"""
    expected = kubectl.json("create", "--dry-run=client", "--filename=-", input=text)["data"]
    assert stack_of(import_text(text)).resources[0].body["data"] == expected


def test_live_objects_are_adopted_as_they_are_and_jobs_are_left_out(kubectl, namespace):
    _, _, varied = yaml.safe_load_all((MANIFESTS / "platform.yaml").read_text("utf-8"))
    varied["spec"]["headGroupSpec"]["template"]["spec"] |= NOWHERE
    token = {"env": [{"name": "RAY_AUTH_TOKEN", "value": "by-hand"}]}
    empty = {"env": [{"name": "A", "value": ""}, {"name": "B"}]}
    idle = cluster_spec(pod=NOWHERE)
    bodies = [
        varied,
        cluster({"name": "token"}, rayVersion="2.61.0", container=token, pod=NOWHERE),
        cluster({"name": "paused"}, container=empty, suspend=True),
        cluster(
            pod=NOWHERE,
            workerGroupSpecs=[group(minReplicas=1, maxReplicas=2, template=template(**NOWHERE))],
        ),
        manifest("RayService", {"rayClusterConfig": idle}, name="serve"),
        job(rayClusterSpec=idle),
    ]
    listed = {"apiVersion": "v1", "kind": "List", "items": bodies}
    kubectl("apply", "--validate=false", "--filename=-", input=listed)
    wait_for(lambda: len(kubectl.json("get", "rayclusters")["items"]) == 6, "the owned clusters")
    provider = KubeRay(namespace=namespace)

    result = import_live(provider=provider)
    assert "RayJobs are left out (demo)" in result.notes[0]
    dumped = import_text(kubectl("get", "rayclusters,rayservices", "--output=yaml"))
    for stack in (stack_of(dumped), stack_of(result)):
        changes = stack.plan().changes
        assert [(c.action, c.fields) for c in changes] == [(Action.UPDATE, ())] * 5

    with pytest.raises(DeclarationError, match="Give raycluster/demo or rayjob/demo"):
        import_live("demo", provider=provider)
    assert "runs it again" in import_live("rayjob/demo", provider=provider).notes[0]
    stack.apply(no_wait=True)
    assert not stack.plan().has_changes
    with pytest.raises(DeclarationError, match=f"stack {stack.name} owns it"):
        import_live("token", provider=provider)


def test_a_busy_cluster_is_adopted_and_forgotten_without_a_restart(kubectl, namespace, tmp_path):
    (probe,) = specs.head().pod_template["spec"]["containers"]
    container = {
        "env": [{"name": "RAY_AUTH_MODE", "value": "disabled"}],
        "resources": {
            "limits": {"cpu": "1", "memory": "3Gi"},
            "requests": {"cpu": "500m", "memory": "1Gi"},
        },
        **probe,
    }
    kubectl("apply", "--filename=-", input=cluster(container=container, rayVersion="2.61.0"))
    gate = f"/tmp/{namespace}"
    waiting = job(
        entrypoint=f"until [ -e {gate} ]; do sleep 0.2; done",
        clusterSelector={"ray.io/cluster": "demo"},
        submissionMode="HTTPMode",
    )
    kubectl("apply", "--filename=-", input=waiting)

    def job_is(state):
        return kubectl.json("get", "rayjob", "demo").get("status", {}).get("jobStatus") == state

    def pods():
        return [
            (pod["metadata"]["name"], pod["metadata"]["uid"], status["containerID"])
            for pod in kubectl.json("get", "pods")["items"]
            for status in pod["status"]["containerStatuses"]
            if "deletionTimestamp" not in pod["metadata"]
        ]

    wait_for(lambda: job_is("RUNNING"), "the job to run", timeout=240, interval=1)
    before, spec = pods(), kubectl.json("get", "raycluster", "demo")["spec"]

    text = rayinfra("import", "--live", "--namespace", namespace).stdout
    (tmp_path / "infra.py").write_text(text, "utf-8")
    rayinfra("apply", "--auto-approve", cwd=tmp_path)
    assert job_is("RUNNING")
    kubectl("exec", before[0][0], "--", "touch", gate)
    rayinfra("plan", "--detailed-exitcode", cwd=tmp_path)
    wait_for(lambda: job_is("SUCCEEDED"), "the job to finish", interval=0.5)

    rayinfra("forget", "cluster.demo", cwd=tmp_path)
    left = kubectl.json("get", "raycluster", "demo")
    assert "rayinfra.io/stack" not in left["metadata"].get("labels", {})
    assert (left["spec"], pods()) == (spec, before)


def test_the_printed_roles_are_accepted(kubectl, namespace):
    roles = dry_run(kubectl, rayinfra("roles", "--namespace", namespace).stdout)
    assert {"rayinfra-plan", "rayinfra-apply"} <= {role["metadata"]["name"] for role in roles}
