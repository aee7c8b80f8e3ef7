"""Beside other people's RayJobs: they are not read again and again, and yet none is overlooked."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rayinfra import ApplyError, SharedCluster
from rayinfra.lifecycle.sweep import sweep
from rayinfra_kuberay import KubeRay
from rayinfra_kuberay.store import cache
from rayinfra_kuberay.store.watching_store import WatchingStore
from tests.safety.declare import ELSEWHERE, cluster, job, spec
from tests.safety.proxy import Answer, refusal
from tests.sandbox.waiting import wait_for


def foreign_job(server, name, on="elsewhere"):
    body = {"entrypoint": "true", "clusterSelector": {"ray.io/cluster": on}, **ELSEWHERE}
    metadata = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}}
    server.create("rayjobs", {**metadata, "spec": body})


@pytest.fixture
def crowd(server, monkeypatch):
    monkeypatch.setattr(cache, "_FEW", 2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: foreign_job(server, f"other-{n}"), range(5)))


def whole_lists(proxy):
    return sum(
        r.plural == "rayjobs" and r.query.keys() == {"limit"} and r.query["limit"] != "1"
        for r in proxy.requests
    )


def watches_jobs(request):
    return request.plural == "rayjobs" and request.is_watch


def test_plans_do_not_read_them_and_a_destroy_reads_them_once(stack, proxy, crowd):
    declared = stack(job(), *(cluster(name=f"c{n}", suspend=True) for n in range(4)))
    declared.plan()
    assert whole_lists(proxy) == 0
    declared.apply(no_wait=True)
    proxy.requests.clear()
    assert not declared.plan().has_changes and whole_lists(proxy) == 0
    declared.destroy(no_wait=True)
    assert whole_lists(proxy) == 1


def test_jobs_are_spread_over_a_pool_from_one_list(stack, proxy, crowd):
    proxy.finishes_jobs, pool = False, SharedCluster("pool", spec(), count=2)
    result = stack(*(job(f"j{n}", on=pool) for n in range(8))).apply(no_wait=True, parallelism=1)
    used = sorted(r.cluster_name[-1] for address, r in result.items() if "job." in address)
    assert used == list("00001111") and whole_lists(proxy) == 1


@pytest.mark.parametrize("watch", [None, Answer(200, b""), refusal(403, "you cannot watch")])
def test_a_job_that_arrives_after_the_plan_stops_the_deletion(stack, proxy, server, crowd, watch):
    declared = stack(cluster(suspend=True))
    declared.apply(no_wait=True)
    proxy.fault = lambda request: watch if watches_jobs(request) else None

    def arrive(event):
        if event.plan:
            foreign_job(server, "late", on="c")

    with pytest.raises(ApplyError, match="job late is pending"):
        declared.destroy(on_event=arrive)


def test_the_reaper_rests_on_its_watch_but_does_not_trust_it(stack, proxy, server, crowd):
    stack(*(cluster(name=name, suspend=True, idle_ttl="1h") for name in "abc")).apply(no_wait=True)
    stop, stalled = threading.Event(), threading.Event()
    with closing(KubeRay(kubeconfig=proxy.kubeconfig).open()) as backend:

        def stream(path, silence):
            for line in backend._client.stream(path, stop, silence):
                if stalled.is_set() and json.loads(line)["object"]["kind"] == "RayJob":
                    stop.wait()
                yield line

        def swept(later):
            return {d.name: (d.action, d.reason) for d in sweep(store, store.now() + later)}

        proxy.requests.clear()
        with closing(WatchingStore(backend.api, server.namespace, stream)) as store:
            try:
                assert "not due" in swept(0)["a"][1]
                foreign_job(server, "seen", on="a")
                wait_for(lambda: "job seen is pending" in swept(0)["a"][1], "the watch to report")
                stalled.set()
                foreign_job(server, "unseen", on="b")
                assert "not due" in swept(0)["b"][1]
                late = swept(7200)
                assert late["b"] == ("keep", "it changed since it was read")
                assert (late["a"][0], late["c"][0]) == ("keep", "delete")
                assert whole_lists(proxy) == 1
            finally:
                stop.set()


def test_the_reaper_polls_what_it_may_not_watch(stack, proxy, server, crowd):
    stack(cluster(suspend=True, idle_ttl="1h")).apply(no_wait=True)
    proxy.fault = lambda request: refusal(403, "you cannot watch") if request.is_watch else None
    with closing(KubeRay(kubeconfig=proxy.kubeconfig).open()) as backend:

        def stream(path, silence):
            return backend._client.stream(path, threading.Event(), silence)

        with closing(WatchingStore(backend.api, server.namespace, stream)) as store:
            sweep(store, store.now())
            foreign_job(server, "late", on="c")
            wait_for(lambda: "job late" in sweep(store, store.now())[0].reason, "a poll to see it")
