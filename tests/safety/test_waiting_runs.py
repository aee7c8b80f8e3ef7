"""Waiting runs on the real API server: their Roles, a sample of their races, and version 0.1.

The reaper's own code runs here, as its service account, and its pod is kept from starting.
"""

import json
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from rayinfra import BusyError, Forbidden, ProviderError, SharedCluster, Stack
from rayinfra.lifecycle import launching
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, USED_AT
from rayinfra_kuberay import KubeRay
from rayinfra_kuberay.reaper.installer import Installer
from tests.safety.declare import cluster, job, spec
from tests.safety.proxy import DROP, LOSE_RESPONSE, Proxy, refusal
from tests.sandbox.waiting import wait_for

RELEASED_ROLES = Path(__file__).parents[1] / "formats" / "v1" / "roles.yaml"
RBAC = "rbac.authorization.k8s.io"
NOWHERE = {"spec": {"nodeSelector": {"no-such": "node"}}}
POOL = SharedCluster("pool", spec())


@pytest.fixture
def stack(proxy, monkeypatch):
    monkeypatch.setattr(Installer, "obstacles", lambda _: [])
    provider = KubeRay(kubeconfig=proxy.kubeconfig, reaper_pod_template=NOWHERE)
    proxy.finishes_jobs = False
    return lambda *resources, **options: Stack("demo", resources, provider, **options)


@pytest.fixture
def reaper(server, tmp_path):
    """A proxy through which `reaper.store` acts as the reaper's account."""
    with closing(Proxy(server, tmp_path / "reaper-kubeconfig")) as proxy:
        proxy.user = f"system:serviceaccount:{server.namespace}:rayinfra-reaper"
        proxy.finishes_jobs = False
        with closing(KubeRay(kubeconfig=proxy.kubeconfig).open()) as proxy.store:
            yield proxy


def may(server, user, verb, resource, name=""):
    group = "ray.io" if resource.startswith("ray") else ""
    asked = {"namespace": server.namespace, "verb": verb, "group": group, "resource": resource}
    review = {"spec": {"user": user, "resourceAttributes": {**asked, "name": name}}}
    answer = server.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
    return answer["status"]["allowed"]


def hand_over(stack, server, reaper):
    stack.apply(detach=True)
    wait_for(lambda: may(server, reaper.user, "create", "rayjobs"), "the second Role")


def test_only_a_stack_that_hands_jobs_over_needs_or_gives_more_rights(stack, server, proxy, reaper):
    for role in yaml.safe_load_all(RELEASED_ROLES.read_text()):
        server.create("roles", role)
    binding = {
        "metadata": {"name": "old"},
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "rayinfra-apply"},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "old"}],
    }
    server.create("rolebindings", binding)
    wait_for(lambda: may(server, "old", "create", "rayjobs"), "the binding")
    proxy.user, proxy.finishes_jobs = "old", True
    declared = stack(job(on=POOL, env={"TOKEN": "hunter2-hunter2"}))
    with pytest.raises(Forbidden, match=r"handing jobs over.*Nothing was written.*rayinfra roles"):
        declared.apply(detach=True)
    assert server.contents() == {}

    declared.apply()
    assert not may(server, reaper.user, "create", "rayjobs")
    assert not may(server, reaper.user, "create", "rayclusters")
    declared.destroy()

    proxy.user = None
    hand_over(declared, server, reaper)
    [template] = server.list("secrets")
    assert template["immutable"] and "hunter2" not in json.dumps(server.list("configmaps"))
    assert may(server, reaper.user, "get", "secrets", template["metadata"]["name"])
    for verb, resource in (("get", "secrets"), ("create", "secrets"), ("update", "roles")):
        assert not may(server, reaper.user, verb, resource, "other")
    declared.destroy()
    wait_for(lambda: not may(server, reaper.user, "create", "rayjobs"), "the second Role to go")


def test_promise_8_the_reaper_can_ask_a_cluster_it_made_after_the_templates_go(
    stack, server, reaper
):
    declared = stack(job(on=POOL))
    hand_over(declared, server, reaper)
    advance(reaper.store)
    server.finish_job(*server.names("rayjobs"))
    advance(reaper.store)
    declared.apply()
    wait_for(lambda: not may(server, reaper.user, "create", "rayjobs"), "the second Role to go")
    [token] = server.names("rayclusters")
    assert may(server, reaper.user, "get", "secrets", token)


def test_what_could_not_be_started_is_refused_before_anything_is_written(stack, server, proxy):
    declared = stack(job(env={"TOKEN": "hunter2-hunter2"}))
    proxy.once(lambda r: "dryRun" in r.query, refusal(422, "the policy denies hunter2-hunter2"))
    with pytest.raises(ProviderError, match=r"cannot be handed over.*denies \(sensitive value\)"):
        declared.apply(detach=True)
    without = KubeRay(kubeconfig=proxy.kubeconfig, reaper=False)
    with pytest.raises(ProviderError, match="reaper=False"):
        Stack("demo", declared.resources, without).apply(detach=True)
    assert server.contents() == {} and server.names("deployments") == []


def test_a_start_survives_lost_requests_and_loses_to_a_destroy(stack, server, reaper, monkeypatch):
    def creates_a_job(request):
        return (request.method, request.plural) == ("POST", "rayjobs")

    def later(seconds=launching.LEASE_SECONDS + 1, now=reaper.store.now):
        monkeypatch.setattr(reaper.store, "now", lambda: now() + seconds)

    first = job("first", on=POOL)
    declared = stack(job("second", on=POOL, depends_on=[first]))
    hand_over(declared, server, reaper)

    reaper.once(creates_a_job, DROP, LOSE_RESPONSE)
    assert [each.failed for each in advance(reaper.store)] == [True]
    assert advance(reaper.store) == [], "its lease has not run out"
    with pytest.raises(BusyError, match="is being started"):
        declared.destroy()
    later()
    assert [each.failed for each in advance(reaper.store)] == [True]
    later(2 * launching.LEASE_SECONDS + 2)
    assert advance(reaper.store) == []
    [name] = reaper.created("rayjobs")

    server.finish_job(name)

    def destroy(_):
        declared.destroy()

    # Between the starter's reads and the write that decides.
    reaper.once(lambda request: "leased_until" in json.dumps(request.body), destroy)
    advance(reaper.store)
    assert reaper.created("rayjobs") == [name] and server.names("rayjobs") == []
    assert reaper.store.waiting() == []


def test_the_released_version_shares_clusters_and_harms_no_waiting_run(
    stack, server, proxy, reaper, released, tmp_path
):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/run.py").write_text("pass")
    first = job("first", on=POOL)
    second = job("second", on=cluster(ttl="1s"), working_dir="code", depends_on=[first])
    declared = stack(second, root=tmp_path)
    hand_over(declared, server, reaper)
    advance(reaper.store)
    for bundle in reaper.store.list(BUNDLE):
        reaper.store.annotate(bundle, {USED_AT: "0"})
    stored = set(server.contents())
    grants = server.get("roles", "rayinfra-reaper-starts")["rules"]

    (tmp_path / "theirs.py").write_text(
        "from rayinfra import *\n"
        "from rayinfra_kuberay import KubeRay\n"
        f"pool = SharedCluster('p', ClusterSpec(image={POOL.spec.image!r}, "
        f"overrides={dict(POOL.spec.overrides)!r}))\n"
        f"stack = Stack('theirs', [pool], KubeRay(kubeconfig={str(proxy.kubeconfig)!r}))\n"
    )
    applied = released("apply", tmp_path / "theirs.py", "--auto-approve", "--no-wait")
    assert "also used by demo" in applied.stdout
    reaped = released("reap", tmp_path / "theirs.py", code=None)
    assert "delete" not in reaped.stdout and "holds it" in reaped.stdout, reaped
    assert set(server.contents()) == stored and len(reaper.store.list(CLUSTER)) == 2
    assert server.get("roles", "rayinfra-reaper-starts")["rules"] == grants

    server.finish_job(*server.names("rayjobs"))
    assert [each.action for each in advance(reaper.store)] == ["start"]
    assert not declared.plan().has_changes
