"""A marked secret is in nothing that rayinfra shows or stores beside an object."""

import base64
import json
import traceback

import pytest

from rayinfra import ApplyError, PlanError, load
from tests.safety.declare import cluster, manifest
from tests.safety.proxy import refusal
from tests.support.cli import rayinfra

RESOURCES = """[
    manifest("Secret", "token", {"stringData": {"key": var("secret")}}),
    cluster(fixed(env={"OWN": var("secret")}), shape={"env": {"ALL": var("secret")}}),
    SharedCluster("pool", spec(env={"ALL": var("secret")})),
    job(env={"A": var("secret")}, runtime_env={"env_vars": {"B": f"prefix-{var('secret')}"}}),
]"""
OLD, NEW = "marked-secret-old", "marked-secret-new"


def assert_clean(*texts):
    # The first 12 characters are the same in both values, and encode alike.
    for mark in (OLD[:12], base64.b64encode(OLD[:12].encode()).decode()):
        assert [text for text in texts if mark in text] == []


def forms(plan):
    return str(plan), repr(plan), repr(plan.changes), plan.to_json(), plan.to_markdown()


def test_promise_10_only_render_prints_a_secret(stack_file, server, tmp_path):
    file, saved, events = stack_file(RESOURCES), tmp_path / "plan", []
    for value, destroy in ((OLD, False), (NEW, False), (NEW, True)):
        declared = load(file, var={"secret": value})
        plan = declared.plan(out=saved, destroy=destroy)
        assert len(plan.changes) >= 4
        result = declared.apply(saved, on_event=events.append)
        contents = server.contents()
        records = [item for key, item in contents.items() if key.startswith("configmaps/")]
        metadata = [item["metadata"] for item in contents.values()]
        assert_clean(*forms(plan), saved.read_text(), json.dumps([records, metadata]))
        assert_clean(repr(events), repr(list(result.values())), repr(declared.status()))
        assert_clean(repr(declared))
    assert declared.render().count(NEW) >= 6


def test_promise_10_a_saved_plan_withholds_a_secret_variable(stack_file, server, tmp_path):
    file, saved = stack_file(RESOURCES), tmp_path / "plan"
    load(file, var={"secret": OLD}).plan(out=saved)
    with pytest.raises(PlanError, match=r"--var secret.*Pass it again"):
        load(saved)
    done = rayinfra("apply", saved, "--var", f"secret={OLD}", "--json")
    assert_clean(done.stdout, done.stderr)
    assert base64.b64decode(server.get("secrets", "token")["data"]["key"]).decode() == OLD


def test_promise_10_a_refusal_that_quotes_a_secret_is_masked(stack_file, proxy):
    def quote(request):
        refused = request.is_write and request.plural in ("secrets", "rayclusters", "rayjobs")
        return refusal(422, f"invalid value {OLD}") if refused else None

    proxy.fault, events = quote, []
    with pytest.raises(ApplyError, match=r"invalid value \(sensitive value\)") as failure:
        load(stack_file(RESOURCES), var={"secret": OLD}).apply(on_event=events.append)
    error = failure.value
    assert_clean(repr(events), repr(list(error.result.values())), repr(error.errors))
    assert_clean(*traceback.format_exception(error))


def test_promise_10_kubectls_copy_of_an_adopted_object_is_not_shown(stack, server):
    content = {"stringData": {"key": OLD}}
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(content)}
    server.create("secrets", {"metadata": {"name": "s", "annotations": annotations}, **content})
    stack(manifest("Secret", "s", content, adopt=True), cluster(shape={"env": {"A": OLD}})).apply()
    server.patch("rayclusters", "c", {"metadata": {"annotations": annotations}})
    plan = stack().plan(destroy=True)
    assert len(plan.changes) == 2
    assert_clean(*forms(plan))
