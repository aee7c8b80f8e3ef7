"""Listing a namespace that several stacks, and kubectl, use."""

import json
import threading

import pytest

from rayinfra import Cluster, Job, Manifest, SharedCluster, Stack, ls
from rayinfra_kuberay import KubeRay
from tests.e2e.test_least_privilege import as_user
from tests.e2e.test_reaper_installation import RELEASED_ROLES
from tests.safety.declare import cluster, fixed, spec
from tests.safety.proxy import DROP
from tests.sandbox.kubectl import Kubectl
from tests.sandbox.waiting import wait_for
from tests.support import cli, specs


def test_ls_shows_everyones_clusters_though_a_head_is_silent(stack, server, proxy, tmp_path):
    kubectl, stuck = Kubectl(server.namespace), specs.unschedulable_spec()
    direct = KubeRay(namespace=server.namespace, reaper=False)
    body = direct.offline().render_cluster(Cluster("by-hand", stuck), "by-hand", None).body
    kubectl("create", "--filename=-", input=dict(body))
    service = {**body, "kind": "RayService", "metadata": {"name": "api"}}
    service["spec"] = {"serveConfigV2": "applications: []", "rayClusterConfig": body["spec"]}
    stack(cluster(fixed(gpu=1), name="silent"), name="one").apply(no_wait=True)
    stack(cluster(name="idle", idle_ttl="1h", suspend=True), name="two").apply(no_wait=True)
    for name in ("one-more", "two-more"):
        stack(SharedCluster("pool", spec()), name=name).apply(no_wait=True)
    Stack("three", [Job("train", "true", stuck), Manifest(service)], direct).apply(no_wait=True)
    prices = {"cpu": "0.5", "memory": "0", "gpu": "2", "currency": "EUR"}
    server.create("configmaps", {"metadata": {"name": "rayinfra-prices"}, "data": prices})
    wait_for(lambda: len(server.names("rayclusters")) == 6, "the operator to make two clusters")
    server.make_ready(server.get("rayclusters", "silent"))
    server.create("secrets", {"metadata": {"name": "silent"}, "stringData": {"auth_token": "t"}})

    over = threading.Event()
    proxy.fault = lambda r: over.wait() and DROP if "/services/silent-" in r.path else None
    try:
        found = ls(KubeRay(kubeconfig=proxy.kubeconfig))
    finally:
        over.set()

    rows = {(row.kind, row.address or row.name.partition("-")[0]): row for row in found}
    assert {key: row.stack for key, row in rows.items()} == {
        ("cluster", "cluster.silent"): "one",
        ("cluster", "cluster.idle"): "two",
        ("cluster", "job.train"): "three",
        ("cluster", "rayservice.api"): "three",
        ("service", "rayservice.api"): "three",
        ("cluster", "shared"): None,
        ("cluster", "by"): None,
    }
    me = kubectl.json("auth", "whoami")["status"]["userInfo"]["username"]
    assert {row.name: row.applied_by for row in found if row.applied_by != me} == {"by-hand": None}
    assert rows["cluster", "shared"].holders == ("one-more", "two-more")
    assert "is pending" in rows["cluster", "job.train"].busy[0]
    idle, silent = rows["cluster", "cluster.idle"], rows["cluster", "cluster.silent"]
    assert idle.idle_since and idle.expires_at > idle.idle_since and idle.cost["max"] == 0
    assert (
        silent.idle_since is None
        and "on silent is not known: Ray did not answer" in found.warnings[0]
    )
    assert silent.size["nvidia.com/gpu"] == 2
    assert silent.cost["min"] == silent.size["cpu"] * 0.5 + 2 * 2
    clusters = [row for row in found if row.kind == "cluster"]
    assert found.cost["max"] == pytest.approx(sum(row.cost["max"] for row in clusters))
    assert "shared: one-more" in str(found) and "EUR an hour" in str(found)

    kubectl("apply", f"--filename={RELEASED_ROLES}")
    reader = as_user(kubectl, "rayinfra-plan", tmp_path)
    flags = ("--kubeconfig", reader.kubeconfig, "-n", server.namespace)
    listed = json.loads(cli.rayinfra("ls", "--json", *flags, cwd=tmp_path).stdout)
    assert {row["name"] for row in listed["resources"]} == {row.name for row in clusters}
    assert listed["cost"] == found.cost
    assert "asking Ray is forbidden" in listed["warnings"][-1]
    assert not any(row["idle_since"] for row in listed["resources"])
