"""The client's hard cases."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from kubernetes.config import incluster_config

from rayinfra import ApplyError, Forbidden, PlanError, ProviderError, Stack, Unreachable
from rayinfra_kuberay import KubeRay
from rayinfra_kuberay.store import api
from tests.safety.declare import cluster, config, job, manifest
from tests.safety.proxy import DROP, Answer, refusal
from tests.sandbox.waiting import wait_for

EXPIRED_EVENT = json.dumps({"type": "ERROR", "object": {"code": 410, "message": "too old"}})


def lists_jobs(request):
    return request.plural == "rayjobs" and "limit" in request.query


def watches_jobs(request):
    return request.plural == "rayjobs" and request.is_watch


@pytest.fixture
def pauses(monkeypatch):
    """The client's pauses between attempts, which pass without taking time."""
    taken, real = [], api.time

    class Clock:
        time = staticmethod(real.time)
        sleep = staticmethod(taken.append)
        monotonic = staticmethod(lambda: real.monotonic() + sum(taken))

    monkeypatch.setattr(api, "time", Clock)
    return taken


def test_a_list_is_read_to_its_last_page_and_starts_over_after_a_410(stack, proxy, monkeypatch):
    stack(*(config(f"c{index}") for index in range(5))).apply()
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    unused = proxy.once(lambda request: "continue" in request.query, None, refusal(410))
    assert len(stack().plan(destroy=True).changes) == 5
    assert not unused


@pytest.mark.parametrize(
    "fault",
    [refusal(500), refusal(503), Answer(502, b"<html>"), DROP, Answer(200, b"{", cut_short=True)],
    ids=["500", "503", "a gateway's 502", "dropped", "cut short"],
)
def test_a_passing_failure_is_tried_again(stack, proxy, server, pauses, fault):
    unused = proxy.once(lambda request: str(request) == "POST configmaps/settings", fault, fault)
    stack(config()).apply()
    assert not unused and len(pauses) == 2
    assert server.get("configmaps", "settings")


def test_a_429_is_tried_again_after_the_time_that_it_names(stack, proxy, pauses):
    proxy.once(lists_jobs, refusal(429, Retry_After=7))
    assert stack(config()).plan().has_changes
    assert [int(pause) for pause in pauses] == [7]


@pytest.mark.parametrize("fault", [refusal(503), DROP], ids=["503", "dropped"])
def test_a_lasting_failure_ends_in_an_error_that_names_the_server(stack, proxy, pauses, fault):
    proxy.fault = lambda request: fault if lists_jobs(request) else None
    with pytest.raises(Unreachable, match=f"{proxy.server_port} does not answer"):
        stack(config()).apply()
    assert proxy.writes() == [] and 0 < sum(pauses) <= 60


@contextmanager
def waiting_for_a_job(stack, proxy, server):
    """The job finishes when the block ends, and apply has to see that."""
    proxy.finishes_jobs = False
    name = stack(job()).apply(no_wait=True)["job.j"].name
    proxy.requests.clear()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(stack(job()).apply, wait_timeout="1m")
        try:
            yield
        finally:
            server.finish_job(name)
        assert waiting.result()["job.j"].state == "succeeded"


@pytest.mark.parametrize(
    ("fault", "lists_again"),
    [
        (Answer(200, EXPIRED_EVENT.encode() + b"\n"), True),
        (refusal(410), True),
        (refusal(429, Retry_After=1), False),
        (refusal(503), False),
        (DROP, False),
    ],
    ids=["410 as an event", "410", "429", "503", "dropped"],
)
def test_a_watch_carries_on(stack, proxy, server, fault, lists_again):
    proxy.once(watches_jobs, fault)
    with waiting_for_a_job(stack, proxy, server):
        wait_for(lambda: sum(map(watches_jobs, proxy.requests)) == 2, "another watch", 30, 0.02)
        made = [request for request in proxy.requests if request.plural == "rayjobs"]
        assert [request.is_watch for request in made[-2:]] == [not lists_again, True]


def test_what_happens_while_a_watch_is_cut_is_not_missed(stack, proxy, server):
    with waiting_for_a_job(stack, proxy, server):
        wait_for(lambda: len(proxy.streams) == 3, "the watches of jobs, pods and events", 30, 0.02)
        proxy.cut_watches()
    assert sum(map(watches_jobs, proxy.requests)) == 2


def test_an_object_held_by_a_finalizer_is_named_and_left_for_the_next_apply(stack, server):
    stack(cluster(depends_on=[config()])).apply()
    server.patch("rayclusters", "c", {"metadata": {"finalizers": ["example.com/hold"]}})
    with pytest.raises(ApplyError, match=r"cluster\.c: gave up.*finalizer example\.com/hold"):
        stack().destroy(wait_timeout=1)
    assert server.get("configmaps", "settings")
    assert "still being deleted" in str(stack(cluster()).plan())
    server.patch("rayclusters", "c", {"metadata": {"finalizers": None}})
    stack().destroy()
    assert server.contents() == {}


def use_plugin(proxy, tmp_path, status):
    """A credential plugin that gives a new token each time."""
    calls = tmp_path / "calls"
    calls.write_text("")
    version = "client.authentication.k8s.io/v1"
    script = (
        f"import json; file = open({str(calls)!r}, 'a'); file.write('x');"
        f"status = dict({status!r}, token=f'token-{{file.tell()}}');"
        f"print(json.dumps(dict(apiVersion={version!r}, kind='ExecCredential', status=status)))"
    )
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-S", "-c", script]}
    proxy.log_in_as({"exec": plugin})


def tokens(proxy):
    return [request.headers["Authorization"] for request in proxy.requests]


def test_credentials_that_expire_are_renewed_before_use(stack, proxy, tmp_path):
    use_plugin(proxy, tmp_path, {"expirationTimestamp": "2020-01-01T00:00:00Z"})
    stack().plan()
    assert len(set(tokens(proxy))) == len(proxy.requests) > 1


def test_credentials_that_are_revoked_are_renewed_once(stack, proxy, tmp_path):
    use_plugin(proxy, tmp_path, {})
    proxy.once(lists_jobs, refusal(401))
    stack().plan()
    assert list(dict.fromkeys(tokens(proxy))) == ["Bearer token-1", "Bearer token-2"]
    proxy.fault = lambda request: refusal(401)
    with pytest.raises(Forbidden, match="Log in again"):
        stack().plan()


def test_a_failing_credential_plugin_is_reported(stack, proxy):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}
    proxy.log_in_as({"exec": plugin})
    with pytest.raises(ProviderError, match=r"credential plugin failed.*Log in again"):
        stack().plan()
    assert proxy.requests == []


def test_in_a_pod_its_service_account_and_namespace_are_used(server, tmp_path, monkeypatch):
    server.create("serviceaccounts", {"metadata": {"name": "robot"}})
    issued = server.call("POST", server.path("serviceaccounts", "robot/token"), {"spec": {}})
    (tmp_path / "token").write_text(issued["status"]["token"])
    (tmp_path / "namespace").write_text(server.namespace)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", server.certificate)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", urlsplit(server.url).hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(server.url).port))
    with pytest.raises(Forbidden, match=f'robot" cannot list.*namespace "{server.namespace}"'):
        Stack("demo", [], KubeRay()).plan()


def test_a_server_without_kuberay_is_reported(stack, proxy):
    proxy.fault = lambda r: Answer(404, b"404 page not found\n") if "ray.io" in r.path else None
    for command in (stack(cluster()).apply, stack().destroy):
        with pytest.raises(ProviderError, match="KubeRay is not installed"):
            command()
    assert proxy.writes() == []


def test_a_schema_that_is_not_published_yet_is_waited_for(stack, proxy):
    absent, partial = Answer(404, b"404 page not found\n"), Answer(200, b"{}")
    unused = proxy.once(lambda request: "openapi" in request.path, absent, partial)
    assert "warning" not in str(stack(cluster()).plan()), "it is not taken for an old KubeRay"
    assert not unused


def test_an_unknown_kind_is_an_error_only_where_it_is_planned(stack, server):
    declared = stack(config(), manifest("Thing", "t", {"spec": {"a": 1}}, "example.com/v1"))
    with pytest.raises(PlanError, match=r"thing\.t: the server has no kind Thing"):
        declared.plan()
    declared.apply(target="configmap.settings")
    declared.destroy()
    assert server.contents() == {}
