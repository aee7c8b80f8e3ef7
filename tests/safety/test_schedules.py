"""A schedule on the real API server. The reaper's code runs here, as its service account."""

import json
from urllib.parse import urlencode

import pytest

from rayinfra import Forbidden, Schedule, Submitter
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.live import BUNDLE, USED_AT
from rayinfra.lifecycle.ticking import tick_schedules
from tests.safety import test_waiting_runs
from tests.safety.declare import config, job
from tests.safety.test_waiting_runs import POOL, hand_over, may
from tests.sandbox.waiting import wait_for

stack, reaper = test_waiting_runs.stack, test_waiting_runs.reaper


def test_a_missing_permission_is_refused_before_anything_is_written(stack, server, proxy):
    proxy.user = "nobody-much"
    rule = {"apiGroups": ["", "apps", "ray.io"], "resources": ["*"], "verbs": ["*"]}
    server.create("roles", {"metadata": {"name": "all-but-rbac"}, "rules": [rule]})
    reference = {"apiGroup": test_waiting_runs.RBAC, "kind": "Role", "name": "all-but-rbac"}
    subjects = [{**reference, "kind": "User", "name": proxy.user}]
    server.create(
        "rolebindings", {"metadata": {"name": "b"}, "roleRef": reference, "subjects": subjects}
    )
    wait_for(lambda: may(server, proxy.user, "create", "rayjobs"), "the binding")
    with pytest.raises(Forbidden, match="Nothing was written"):
        stack(Schedule("nightly", "@daily", [job()])).apply()
    assert server.contents() == {}


def test_ticks_outlive_the_released_reaper_and_no_plan_downloads_them(
    stack, server, proxy, reaper, released, tmp_path
):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/run.py").write_text("pass")
    first = job("first", submitter=Submitter(native=True))
    second = job("second", on=POOL, working_dir="code", depends_on=[first])
    declared = stack(
        Schedule("nightly", "@daily", [second], catch_up="1d"), config(), root=tmp_path
    )
    hand_over(declared, server, reaper)

    for bundle in reaper.store.list(BUNDLE):
        reaper.store.annotate(bundle, {USED_AT: "0"})
    stored = set(server.contents())
    released("reap", "--provider=kuberay", f"--kubeconfig={proxy.kubeconfig}", cwd=tmp_path)
    assert set(server.contents()) == stored

    def work():
        decisions = tick_schedules(reaper.store, reaper.store.now() + 86400)
        assert not [each for each in (*decisions, *advance(reaper.store)) if each.failed]

    for position in range(2):
        work()
        server.finish_job(reaper.created("rayjobs")[position])
    work()
    work()
    [tick] = declared.history("nightly")
    assert tick.state == "succeeded"
    assert [tick.scheduled_at in json.dumps(each["spec"]) for each in server.list("rayjobs")] == [
        True
    ] * 2

    proxy.requests.clear()
    assert not declared.plan().has_changes
    lists = [request for request in proxy.requests if request.plural in ("configmaps", "rayjobs")]
    answers = [server.call("GET", f"{r.path}?{urlencode(r.query)}") for r in lists]
    assert "rayinfra-schedule-" in json.dumps(answers) and tick.name not in json.dumps(answers)

    declared.destroy()
    assert server.names("rayjobs") == server.names("secrets") == []
    assert [
        name for name in server.names("configmaps") if "reaper" not in name and "rayinfra" in name
    ] == []
