"""A saved plan is carried out as it was shown, or refused. Also generated stacks, for real."""

import json

import pytest

from rayinfra import SharedCluster, Stack, StalePlanError
from rayinfra_kuberay import KubeRay
from tests.planning.generating import Generator
from tests.safety.declare import ELSEWHERE, cluster, config, elastic, job, spec
from tests.support.cli import rayinfra


def edit_group(server, **fields):
    groups = server.get("rayclusters", "c")["spec"]["workerGroupSpecs"]
    server.patch("rayclusters", "c", {"spec": {"workerGroupSpecs": [{**groups[0], **fields}]}})


def test_promise_2_a_saved_plan_is_refused_once_what_it_relied_on_changes(
    stack, proxy, server, tmp_path
):
    (tmp_path / "src").mkdir()
    code, saved = tmp_path / "src" / "run.py", tmp_path / "plan"
    code.write_text("print(1)")

    def resources(most=20, protected=False):
        pool = SharedCluster("pool", spec(), prevent_destroy=protected)
        return cluster(elastic(most=most)), job(working_dir=code.parent), pool

    def assert_refused(declared, cause):
        proxy.requests.clear()
        with pytest.raises(StalePlanError, match=cause):
            declared.apply(saved)
        assert proxy.writes() == []

    stack(cluster(elastic())).apply()
    declared = stack(*resources())
    declared.plan(out=saved)

    elsewhere = KubeRay(kubeconfig=proxy.kubeconfig, namespace="default", reaper=False)
    assert_refused(Stack("demo", resources(), elsewhere), "the target is now")
    assert_refused(stack(*resources(most=21)), r"cluster\.c")
    assert_refused(stack(*resources(protected=True)), r"shared_cluster\.pool")
    assert_refused(stack(*resources(), config()), r"configmap\.settings")
    code.write_text("print(2)")
    assert_refused(declared, r"job\.j")
    code.write_text("print(1)")
    edit_group(server, maxReplicas=9)
    assert_refused(declared, r"cluster\.c")

    edit_group(server, maxReplicas=8, replicas=5, scaleStrategy={"workersToDelete": ["w"]})
    server.patch("rayclusters", "c/status", {"status": {"readyWorkerReplicas": 5}})
    declared.apply(saved)
    (group,) = server.get("rayclusters", "c")["spec"]["workerGroupSpecs"]
    assert (group["maxReplicas"], group["replicas"]) == (20, 5)
    assert_refused(declared, "stale")


def test_promise_2_the_autoscaler_may_write_between_applys_read_and_write(stack, proxy, server):
    stack(cluster(elastic())).apply()
    proxy.once(lambda request: request.method == "PUT", lambda _: edit_group(server, replicas=4))
    stack(cluster(elastic(most=20))).apply()
    (group,) = server.get("rayclusters", "c")["spec"]["workerGroupSpecs"]
    assert [write.status for write in proxy.writes() if write.method == "PUT"] == [409, 200]
    assert (group["maxReplicas"], group["replicas"]) == (20, 4)


def test_promise_2_a_saved_plan_through_the_command_line(stack_file, server, tmp_path):
    file, saved = stack_file("[config(data={'size': var('size', '1')})]"), tmp_path / "plan"
    options = "--var", "size=2", "--json", "--detailed-exitcode", "--out", saved
    document = json.loads(rayinfra("plan", file, *options, code=2).stdout)
    assert document["resource_changes"][0]["change"]["after"]["data.size"] == "2"
    assert "stale" in rayinfra("apply", saved, "--var", "size=3", code=1).stderr
    rayinfra("apply", saved)
    assert server.get("configmaps", "settings")["data"] == {"size": "2"}


@pytest.mark.parametrize("seed", range(2))
def test_promise_2_generated_stacks_converge_on_the_real_server(stack, server, seed):
    generator = Generator(seed, ELSEWHERE)
    for _ in range(4):
        declared = stack(*generator.resources())
        declared.apply(declared.plan())
        after = declared.plan()
        assert not after.has_changes, str(after)
        generator.edit()
    stack().destroy()
    assert [key for key in server.contents() if not key.startswith("rayclusters/shared-")] == []
