"""A pipeline that runs with no rayinfra command left: by the reaper's pod, or the supervisor."""

import json

from rayinfra import Job, SharedCluster, Stack
from rayinfra.lifecycle.live import CLUSTER
from rayinfra_kuberay import KubeRay
from tests.e2e.test_least_privilege import as_user
from tests.sandbox.images import OLDEST_PYTHON_IMAGE
from tests.sandbox.waiting import wait_for
from tests.support import cli

VALUE = 'it\'s "$HOME" $(id) $$\nzwei Zeilen, größer'


def test_a_diamond_runs_in_order_with_nobody_waiting(target, tmp_path):
    provider, order, gate = target.provider, target.scratch / "order", target.gate()
    if not target.is_local:
        target.kubectl("apply", "--filename=-", input=cli.rayinfra("roles").stdout)
        user = as_user(target.kubectl, "rayinfra-apply", tmp_path)
        provider = KubeRay(
            namespace=user.namespace, kubeconfig=user.kubeconfig, reaper_image=OLDEST_PYTHON_IMAGE
        )
    (tmp_path / "code").mkdir()
    (tmp_path / "code/value.json").write_text(json.dumps({"value": VALUE}))
    pool = SharedCluster("pool", target.spec(), idle_ttl="15s")

    def job(name, then="true", on=pool, **arguments):
        return Job(name, f"echo {name} >> {order}; {then}", on, **arguments)

    top = job("top", "cp value.json $RAYINFRA_OUTPUT", working_dir="code", outputs=["value"])
    flaky = job("flaky", f"[ $(grep -c flaky {order}) = 2 ]", depends_on=[top], retries=1)
    received = target.scratch / "received"
    env = {"VALUE": top.output("value")}
    own = job("own", f'printf %s "$VALUE" > {received}', target.spec(), env=env)
    end = job("end", gate.command, depends_on=[flaky, own])
    never = job("never", depends_on=[job("broken", "false", depends_on=[top])])
    stack = Stack("night", [end, never], provider, root=tmp_path)

    def states():
        jobs = (each for each in stack.status().resources if each.address.startswith("job."))
        return {each.address.removeprefix("job."): each.state for each in jobs}

    result = stack.apply(detach=True)
    assert result[end].state == "waiting" and not stack.plan().has_changes
    wait_for(lambda: gate.starts, "the last job to start", timeout=600, interval=1)
    wait_for(lambda: states()["never"] == "skipped", "the skip", interval=1)
    assert states()["broken"] == "failed" and received.read_text() == VALUE

    later = stack.apply(target=end, on_event=lambda event: event.plan and gate.open())
    assert (later[end].state, later[end].name) == ("succeeded", result[end].name)
    first, *middle = order.read_text().replace("broken\n", "", 1).split()
    assert (first, sorted(middle[:-1]), middle[-1]) == ("top", ["flaky", "flaky", "own"], "end")
    assert not stack.plan(target=end).has_changes
    wait_for(lambda: not target.backend.list(CLUSTER), "both clusters to go", interval=1)
    stack.destroy()
    assert not [
        name for name in target.leftovers() if "rayinfra-template" in name or "starts" in name
    ]
