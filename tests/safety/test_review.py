"""What a reviewer sees, and what labels do, on a real server. Nothing here starts a pod."""

import json

from attrs import evolve

from tests.safety.declare import ELSEWHERE, cluster, fixed, job, manifest, spec


def test_the_serve_config_of_a_manifest_is_shown_field_by_field(stack):
    def declared(model, secret):
        app = {"name": "a", "args": {"model": model}, "runtime_env": {"env_vars": {"T": secret}}}
        content = {"serveConfigV2": json.dumps({"applications": [app]}), **ELSEWHERE}
        head = {"template": {"spec": {"containers": [{"name": "ray", "image": "none"}]}}}
        content["rayClusterConfig"] = {"headGroupSpec": head}
        return stack(manifest("RayService", "s", {"spec": content}, "ray.io/v1"))

    declared("v1", "hunter2-old").apply(no_wait=True)
    assert str(declared("v2", "hunter2-new").plan()).splitlines()[3:5] == [
        '      ~ app.a.args.model = "v1" -> "v2"',
        "      ~ app.a.runtime_env.env_vars.T = (sensitive value)",
    ]


def test_a_stacks_labels_reach_new_pods_and_then_change_in_place(stack, server):
    def declared(**labels):
        return evolve(stack(cluster(fixed()), job(on=spec(fixed()))), labels=labels)

    def teams():
        (named,), (run,) = server.list("rayclusters"), server.list("rayjobs")
        specs = named["spec"], run["spec"]["rayClusterSpec"]
        holders = [named, run, *(each["workerGroupSpecs"][0]["template"] for each in specs)]
        return [holder["metadata"]["labels"].get("team") for holder in holders]

    declared(team="growth").apply(no_wait=True)
    assert teams() == ["growth"] * 4
    for labels in ({"team": "search"}, {}):
        assert [str(change.action) for change in declared(**labels).plan().changes] == [
            "update"
        ] * 2
        declared(**labels).apply(no_wait=True)
        assert teams() == [labels.get("team")] * 2 + ["growth"] * 2
        assert not declared(**labels).plan().has_changes
