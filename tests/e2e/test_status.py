"""What `status` and `logs` say with no apply waiting. No head ever starts here."""

import pytest
from attrs import evolve

from rayinfra import ApplyError, Cluster, DeleteJob, Deletion, Job, Stack
from rayinfra.lifecycle.live import JOB
from tests.sandbox.waiting import wait_for
from tests.support import cli, specs
from tests.support.targets import needs_kuberay

NO_IMAGE = "sandbox.invalid/no-such-image:1"


def test_why_a_job_does_not_start_is_shown_and_outlives_its_cluster(kuberay):
    spec, at_once = specs.spec(image=NO_IMAGE), Deletion(on_failure=[DeleteJob()])
    recorded = Job("recorded", "true", spec, start_timeout="15s", deletion=at_once)
    reaped = kuberay.stack(recorded)
    name = reaped.apply(no_wait=True)[recorded].name

    wait_for(lambda: NO_IMAGE in reaped.status()[recorded].message, "status to name the image")
    kuberay.until_gone(name, JOB)

    status = reaped.status()[recorded]
    assert status.state == "failed" and NO_IMAGE in status.message
    assert status.started_at < status.ended_at
    assert NO_IMAGE in reaped.logs(recorded)


@needs_kuberay(1, 6)
def test_with_no_reaper_the_cause_comes_from_the_warnings(kuberay):
    job = Job("unwatched", "true", specs.spec(image=NO_IMAGE), start_timeout="10s")
    stack = kuberay.stack(job)
    stack.apply(no_wait=True)
    wait_for(lambda: stack.status()[job].state == "failed", "KubeRay to give up")
    kuberay.until_gone(stack.status()[job].cluster_name)

    assert not kuberay.backend.reaper.installed()
    assert NO_IMAGE in stack.status()[job].message
    assert NO_IMAGE in stack.logs(job)


def test_a_refusal_that_is_met_again_and_again_is_said_once(kuberay):
    limits = {"limits": [{"type": "Container", "max": {"cpu": "500m"}}]}
    small = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "s"}, "spec": limits}
    kuberay.kubectl("create", "--filename=-", input=small)
    stack, events = kuberay.stack(Cluster("big", specs.spec())), []

    with pytest.raises(ApplyError) as failure:
        stack.apply(wait_timeout="6s", on_event=events.append)

    refusal = "maximum cpu usage per Container is 500m"
    assert kuberay.kubectl("get", "events").count(refusal) > 1
    assert sum(refusal in event.message for event in events if event.kind == "waiting") == 1
    assert str(failure.value).count(refusal) == 1
    assert stack.status()["cluster.big"].message.count(refusal) == 1


def test_a_stack_or_a_namespace_that_is_not_there_is_named(kuberay):
    parked = Cluster("parked", specs.spec(), suspend=True)
    kuberay.stack(parked, name="nightly").apply(no_wait=True)

    said = cli.rayinfra("destroy", "--stack=nighlty", "--auto-approve", *kuberay.flags).stdout
    assert "Nothing of stack nighlty was found" in said and "are: nightly." in said
    assert "Destroy complete" not in said
    lost = Stack("nightly", [parked], evolve(kuberay.provider, namespace="no-such-place"))
    for text in (lost.plan(), lost.plan(destroy=True), lost.status()):
        assert "The namespace no-such-place does not exist" in str(text)
