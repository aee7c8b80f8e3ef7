"""How many requests planning and waiting make."""

import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from rayinfra.lifecycle.live import STAMP
from rayinfra.planning.plan import basis_of
from rayinfra_kuberay.store.objects import with_marks
from tests.safety.declare import cluster, config, job
from tests.sandbox.waiting import wait_for


def test_promise_1_planning_only_lists_once_per_kind_for_10_or_1000(stack, proxy, server):
    def store(change):
        body = with_marks(
            "cluster", copy.copy(change.rendered.body), {STAMP: change.stamp.encode()}
        )
        server.create("rayclusters", body)

    requests = {}
    for count in (10, 1000):
        declared = stack(config(), *(cluster(name=f"c{index}") for index in range(count)))
        new = [change for change in basis_of(declared.plan()).changes if change.live is None]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(store, [change for change in new if "cluster." in change.address]))
        proxy.requests.clear()
        assert [change.address for change in declared.plan().changes] == ["configmap.settings"]
        requests[count] = list(proxy.requests)
    # Sorted, because the schema is fetched beside the lists.
    first_pages = [
        sorted((r.path, str(r.query)) for r in made if "continue" not in r.query)
        for made in requests.values()
    ]
    assert first_pages[0] == first_pages[1]
    assert len(requests[1000]) == len(requests[10]) + 1
    assert {request.method for request in requests[1000]} == {"GET"}
    # Two lists of ConfigMaps are for the stack's records and the prices.
    # What has no plural is the schema and discovery.
    assert Counter(request.plural for request in requests[10]) == {
        "rayclusters": 1,
        "rayjobs": 1,
        "configmaps": 3,
        "resourcequotas": 1,
        "limitranges": 1,
        "": 2,
    }


def test_waiting_on_many_jobs_makes_one_watch_per_kind_and_no_poll(stack, proxy, server):
    proxy.finishes_jobs = False
    declared, events = stack(*(job(f"j{index}") for index in range(20))), []
    declared.apply(no_wait=True)
    first, *names = server.names("rayjobs")
    proxy.requests.clear()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(declared.apply, parallelism=20, on_event=events.append)
        try:
            wait_for(lambda: sum(e.kind == "started" for e in events) == 20, "all to be waited for")
            server.patch("rayjobs", f"{first}/status", {"status": {"jobStatus": "RUNNING"}})
            wait_for(lambda: any(e.kind == "progress" for e in events), "the watch to report")
            while_waiting = list(proxy.requests)
        finally:
            for name in (first, *names):
                server.finish_job(name)
        assert {result.state for result in waiting.result().values()} == {"succeeded"}
    watches = Counter(request.plural for request in proxy.requests if request.is_watch)
    assert watches["rayjobs"] == max(watches.values()) == 1
    assert [str(r) for r in while_waiting if r.plural == "rayjobs" and r.name] == []
    assert len(while_waiting) < 20
