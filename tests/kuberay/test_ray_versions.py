"""What is rendered for each Ray and each operator, and that it replaces nothing that runs."""

import pytest

from rayinfra import DeclarationError, Head, SecretRef, Submitter
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.protocols import Submission
from rayinfra_kuberay import KubeRay
from rayinfra_kuberay.store.objects import ray_container
from tests.planning.declare import cluster, elastic, fixed, job, spec
from tests.planning.memory import MemoryBackend

TOKEN = {"RAY_AUTH_TOKEN": SecretRef("mine", "token")}


def ray(version, **arguments):
    return {"image": f"rayproject/ray:{version}", "auth": "disabled", **arguments}


def rendered(declared):
    return KubeRay().offline().render_cluster(declared, declared.name, None)


def job_spec(declared, operator="1.7"):
    return KubeRay().offline(operator).render_job(declared, Submission("j", (), ())).body["spec"]


def auth_env(container):
    entries = container.get("env", ())
    return {e["name"]: e.get("value") or e["valueFrom"] for e in entries if "AUTH" in e["name"]}


@pytest.mark.parametrize(
    ("version", "group", "autoscaler", "warning"),
    [
        ("2.47.0", {}, "v2", None),
        ("nightly", {}, "v2", None),
        ("2.46.0", {}, None, None),
        ("2.46.0", {"num_hosts": 2}, None, None),
        ("2.46.0", {"idle_timeout": "1m"}, "v2", None),
        ("2.46.0", {"idle_timeout": "1m", "num_hosts": 2}, "v2", "grows group a too far"),
        ("2.38.0", {"idle_timeout": "1m"}, "v2", "ignores the idle_timeout of group a"),
        ("2.38.0", {}, None, None),
        ("2.9.3", {}, None, "Ray 2.9.3 is older than 2.38"),
    ],
)
def test_the_autoscaler_is_chosen_by_version(version, group, autoscaler, warning):
    got = rendered(cluster(elastic(**group), shape=ray(version)))
    assert got.body["spec"]["autoscalerOptions"].get("version") == autoscaler
    assert [warning in note for note in got.notes] == ([True] if warning else [])


def test_a_cluster_that_runs_autoscaler_v2_keeps_it():
    world, declared = MemoryBackend(), cluster(elastic(), shape=ray("2.46.0"))
    overrides = {"autoscalerOptions": {"version": "v2"}}  # as version 0.1 rendered any
    world.apply(cluster(elastic(), shape=ray("2.46.0", overrides=overrides)))
    assert not world.plan(declared).has_changes
    assert world.body(CLUSTER, "c")["spec"]["autoscalerOptions"]["version"] == "v2"


@pytest.mark.parametrize(
    "shape",
    [
        {"env": TOKEN},
        {"head": Head(env=TOKEN)},
        {"head": Head(env={**TOKEN, "RAY_AUTH_MODE": "token"})},
        {"env": {"RAY_AUTH_MODE": "disabled"}},
        {"head": Head(env={"RAY_AUTH_MODE": "disabled"})},
    ],
)
def test_the_heads_mode_and_token_reach_the_workers_and_the_autoscaler(shape):
    world = MemoryBackend()
    world.apply(cluster(elastic(), shape=shape))
    body = world.body(CLUSTER, "c")["spec"]
    heads = auth_env(ray_container(body["headGroupSpec"]))
    by_operator = {"RAY_AUTH_MODE": "token"} if "authOptions" in body else {}
    assert auth_env(ray_container(body["workerGroupSpecs"][0])) == heads
    assert {**by_operator, **auth_env(body["autoscalerOptions"])} == heads


@pytest.mark.parametrize("env", [TOKEN, {"RAY_AUTH_MODE": "disabled"}])
def test_a_group_with_its_own_mode_or_token_is_refused(env):
    with pytest.raises(DeclarationError, match=r"group a has another RAY_AUTH_.* than the head"):
        rendered(cluster(fixed(env=env)))


def test_a_cluster_that_runs_without_a_shared_token_is_warned_of_and_not_replaced():
    declared = cluster(elastic(), shape={"env": TOKEN})
    (world := MemoryBackend()).apply(declared)
    del world.body(CLUSTER, "c")["spec"]["autoscalerOptions"]["env"]
    again = world.dialect.render_cluster(declared, "c", world.get(CLUSTER, "c"))
    assert "env" not in again.body["spec"]["autoscalerOptions"]
    assert "the autoscaler has another RAY_AUTH_TOKEN" in again.notes[0]


@pytest.mark.parametrize(
    ("operator", "version", "told"),
    [
        ("1.7", "2.61.0", True),
        ("1.4", "nightly", True),
        ("1.7", "2.52.0", False),
        ("1.8", "2.61.0", False),
    ],
)
def test_a_native_submitter_is_told_that_auth_is_off(operator, version, told):
    body = job_spec(job(on=spec(**ray(version)), submitter=Submitter(native=True)), operator)
    container = ray_container({"template": body.get("submitterPodTemplate")})
    assert auth_env(container) == ({"RAY_AUTH_MODE": "disabled"} if told else {})
    assert "command" not in container


def test_rayinfra_meets_a_missed_start_before_the_operator_could_retry_it():
    assert job_spec(job(start_timeout=600))["preRunningDeadlineSeconds"] == 600
    assert job_spec(job(start_timeout=600, retries=1))["preRunningDeadlineSeconds"] > 630
