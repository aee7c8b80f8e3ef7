"""While apply waits, it says why."""

import pytest

from rayinfra import ApplyError, Cluster, ClusterSpec, Job, JobFailedError, Submitter
from tests.sandbox.waiting import wait_for
from tests.support import cli, specs
from tests.support.targets import needs_kuberay

QUEUE = {"kueue.x-k8s.io/queue-name": "batch"}
STACK_FILE = """
from rayinfra import *

def cluster(name, image="rayproject/ray:2.61.0", **head):
    return Cluster(name, ClusterSpec(image=image, head=Head(**{"cpu": "10m", **head})))

def running(*command):
    return {"pod_template": {"spec": {"restartPolicy": "Always", "initContainers": [
        {"name": "first", "image": "rayproject/ray:2.61.0", "command": list(command),
         "resources": {"limits": {"memory": "32Mi"}}}]}}}

stack = Stack("stuck", [
    cluster("unpullable", image="rayproject/ray:2.61.0-no-such-tag"),
    cluster("unschedulable", gpu=8),
    cluster("crashing", **running("false")),
    cluster("hungry", **running("python", "-c", "b'x' * 2**29")),
    cluster("unconfigured", env={"KEY": SecretRef("absent", "key")}),
])
"""


def test_each_pod_that_cannot_start_says_why(kuberay, tmp_path):
    (tmp_path / "infra.py").write_text(STACK_FILE)
    with cli.Running("apply", "--auto-approve", *kuberay.flags, cwd=tmp_path) as apply:
        apply.until("unpullable: waiting: the head cannot pull the image")
        apply.until("unschedulable: waiting: the head is unschedulable: 0/1 nodes are available")
        assert "Insufficient nvidia.com/gpu" in apply.output
        apply.until("crashing: waiting: the head keeps crashing (CrashLoopBackOff, exit code 1)")
        apply.until("hungry: waiting: the head ran out of memory (OOMKilled)")
        apply.until('cannot start (CreateContainerConfigError): secret "absent" not found')


def test_a_quota_is_named_when_the_wait_gives_up(kuberay):
    kuberay.kubectl("create", "quota", "tight", "--hard=pods=0")
    wait_for(lambda: kuberay.kubectl.json("get", "quota", "tight").get("status"), "the quota")
    with pytest.raises(ApplyError, match=r"gave up waiting.*exceeded quota: tight"):
        kuberay.stack(Cluster("over", specs.spec())).apply(wait_timeout=20)


@needs_kuberay(1, 7)
def test_the_operators_rejection_ends_the_wait(kuberay):
    # Whether a feature gate is on cannot be seen from outside the operator.
    gated = specs.spec(overrides={"networkPolicy": {"mode": "DenyAll"}})
    with pytest.raises(ApplyError) as failure:
        kuberay.stack(Cluster("gated", gated), Job("gated", "true", gated)).apply()
    for address in ("cluster.gated", "job.gated"):
        assert "RayClusterNetworkPolicy feature gate" in failure.value.result[address].message


def test_a_job_that_cannot_start_fails_at_its_start_timeout_and_loses_its_cluster(kuberay):
    job = Job("stuck", "true", specs.unschedulable_spec(), start_timeout=15)
    with pytest.raises(JobFailedError, match="the head is unschedulable") as failure:
        kuberay.stack(job).apply()
    kuberay.until_gone(failure.value.result[job].cluster_name)


def test_a_gpu_submitter_is_the_users_choice_and_never_the_default(kuberay):
    spec = ClusterSpec(image=specs.IMAGE, head=specs.head(gpu=1, node_selector={"gpu": "a100"}))
    plain, chosen = (
        Job("plain", "true", spec),
        Job("chosen", "true", spec, submitter=Submitter(gpu=1)),
    )
    result = kuberay.stack(plain, chosen).apply(no_wait=True)
    pods = [
        kuberay.kubectl.json("get", "rayjob", result[job].name)["spec"]["submitterPodTemplate"][
            "spec"
        ]
        for job in (plain, chosen)
    ]
    limits = [pod["containers"][0]["resources"]["limits"] for pod in pods]
    assert [each.get("nvidia.com/gpu") for each in limits] == [None, "1"]
    assert not any("nodeSelector" in pod for pod in pods)


def test_a_queued_job_is_neither_failed_nor_drift(kuberay):
    """Kueue is not installed: the test suspends and admits the job, as Kueue would."""
    job = Job("queued", "true", specs.unschedulable_spec(), labels=QUEUE, start_timeout=15)
    stack, events = kuberay.stack(job), []
    name = stack.apply(no_wait=True)[job].name
    kuberay.kubectl("patch", "rayjob", name, "--type=merge", '--patch={"spec":{"suspend":true}}')
    assert not stack.plan().has_changes
    with pytest.raises(ApplyError, match=r"gave up waiting.*Kueue has not admitted it"):
        stack.apply(wait_timeout=20, on_event=events.append)
    assert stack.status()[job].state == "queued"
    assert any(event.kind == "waiting" and "queue batch" in event.message for event in events)
