"""A change is shown so that a reviewer can see what it is."""

import json

import pytest

from rayinfra import DeleteCluster, Deletion, SecretRef, SharedCluster, load
from rayinfra.planning.plan import lines_of
from tests.planning.declare import cluster, config, elastic, fixed, job, manifest, spec


def body(plan):
    """The lines of its changes, without their headings."""
    return [line[6:] for line in str(plan).splitlines() if line[:6].isspace() and line[6] != "#"]


def edit(world, before, after):
    world.apply(config(data={"text": before}))
    return body(world.plan(config(data={"text": after})))


def test_the_keys_that_make_a_job_run_again_are_named_and_their_values_are_not(world):
    def declared(secret, **more):
        return job(
            env={"DATE": secret, "SAME": "same-value", **more},
            runtime_env={"pip": ["a"], "env_vars": {"TOKEN": secret}},
            triggers={"data": secret, "model": 1},
        )

    world.apply(declared("hunter2-old", GONE="x"))
    world.sweep(after=60)
    plan = world.plan(declared("hunter2-new", NEW="y"))
    assert [line for line in body(plan) if line[0] in "+-~"] == [
        "~ env.DATE = (sensitive value)",
        "- env.GONE = (sensitive value)",
        "+ env.NEW = (sensitive value)",
        "~ runtime_env.env_vars.TOKEN = (sensitive value)",
        "~ triggers.data = (sensitive value)",
    ]
    stored = repr([row.marks for row in world.rows.values()])
    assert "hunter2" not in str(plan) + plan.to_json() + plan.to_markdown() + stored


def test_an_ignored_key_is_no_reason_but_is_named_if_the_next_run_gets_it(kuberay):
    kuberay.apply(job(env={"A": SecretRef("s", "a")}, triggers={"t": 1}, ignore_changes=["env"]))
    plan = kuberay.plan(job(env={"A": "b"}, triggers={"t": 2}, ignore_changes=["env"]))
    assert plan.changes[0].reason == "its triggers changed"
    assert [field.name for field in plan.changes[0].fields] == ["env.A", "triggers.t"]


@pytest.mark.parametrize(
    "mark", [None, "{", "[]", '{"format":2,"keys":{}}', '{"format":1,"run":"another","keys":{}}']
)
def test_without_a_mark_of_that_run_only_the_part_is_named(kuberay, mark):
    kuberay.apply(job(env={"A": "1"}))
    (marks,) = (row.marks for row in kuberay.rows.values() if "inputs" in row.marks)
    marks.update(inputs=mark) if mark else marks.pop("inputs")
    (change,) = kuberay.plan(job(env={"A": "2"})).changes
    assert (change.reason, change.fields) == ("its env changed", ())


def test_text_of_several_lines_is_a_line_diff(world):
    lines = [f"- key{n}: {n}" for n in range(100)]
    changed = [*lines[:50], "- key50: fifty", *lines[51:], "- last"]
    assert edit(world, "\n".join(lines), "\n".join(changed)) == [
        "~ data.text",
        "      ... 48 unchanged lines",
        "      | - key48: 48",
        "      | - key49: 49",
        "    - | - key50: 50",
        "    + | - key50: fifty",
        "      | - key51: 51",
        "      | - key52: 52",
        "      ... 45 unchanged lines",
        "      | - key98: 98",
        "      | - key99: 99",
        "    + | - last",
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x" * 500 + "old" + "y" * 500, "x" * 500 + "new" + "y" * 500),
        ("a\n" + "x" * 500 + "old", "a\n" + "x" * 500 + "new"),
        ("a\nb\n", "a\r\nb\r\n"),
        ("a\nb\n", "a\nb"),
        ("one", "one\n"),
    ],
)
def test_two_different_texts_never_look_the_same(kuberay, before, after):
    shown = edit(kuberay, before, after)
    old, new = ([line[6:] for line in shown[1:] if line[4] == sign] for sign in "-+")
    if len(shown) == 1:
        old, new = shown[0].partition(" = ")[2].split(" -> ")
    assert old != new


def test_a_large_rewrite_is_cut_short(kuberay):
    old, new = ("\n".join(f"{n * step}" for n in range(1, 40_000)) for step in (2, 3))
    shown = edit(kuberay, old, new)
    assert (len(shown), shown[-1].strip()) == (62, "... and 79938 more changed lines")


def test_a_new_manifest_shows_its_main_fields_and_no_secret(world):
    env = [{"name": f"V{n}", "value": "hunter2"} for n in range(9)]
    pod = {"spec": {"containers": [{"name": "web", "env": env, "image": "nginx:1"}]}}
    web = manifest("Deployment", "web", {"spec": {"replicas": 3, "template": pod}}, "apps/v1")
    plan = world.plan(web, manifest("Secret", "s", {"stringData": {"key": "hunter2"}}))
    shown = [" ".join(line.split()) for line in body(plan)]
    assert {
        "spec.replicas = 3",
        "spec.template.spec.containers.0.image = nginx:1",
        "data.key = (sensitive value)",
    } <= set(shown)
    assert "hunter2" not in str(plan)
    assert len(shown) < 14


def test_the_totals_have_memory_and_other_devices(world):
    plan = world.plan(cluster(fixed(gpu=1, limits={"google.com/tpu": 4})))
    assert "adds 3 CPUs and 2 GPUs, with 8Gi of memory and 8 google.com/tpu." in str(plan)
    adds = json.loads(plan.to_json())["summary"]["capacity"]["adds"]
    assert adds == {"cpu": 3, "gpu": 2, "memory": 8 * 2**30, "google.com/tpu": 8}


def test_hundreds_of_like_changes_are_folded_and_one_that_differs_is_not(kuberay):
    trials = [job(f"trial-{n}", f"python trial.py {n}") for n in range(300)]
    plan = kuberay.plan(*trials, job("large", on=spec()), job("gpus", on=spec(fixed(gpu=8))))
    text = str(plan)
    assert len(text.splitlines()) < 50
    assert "  + 299 more like these, but for entrypoint:\n      job.trial-2, job.trial-3," in text
    assert "job.gpus will run" in text
    assert sum("will run" in line.text for line in lines_of(plan, fold=False)) == 302


def test_markdown_stays_within_githubs_limit_and_keeps_deletions_and_totals(kuberay):
    kuberay.apply(cluster(name="old"))
    unlike = [config(f"c{n}", {f"key{n}": "é`" * 100}) for n in range(1000)]
    text = kuberay.plan(*unlike).to_markdown()
    assert len(text.encode()) < 65_536
    assert "-   cluster.old will be deleted" in text
    assert "more changes in the full plan)\n\nPlan: 1000 to add" in text


def test_the_json_has_sizes_ttls_and_protections_as_data(world):
    deletion = Deletion(on_failure=[DeleteCluster("1h")])
    declared = (
        cluster(elastic(least=1, most=4, gpu=1), idle_ttl="30m"),
        SharedCluster("pool", spec(), idle_ttl="1h"),
        config(prevent_destroy=True),
        job(deletion=deletion, timeout="2m"),
    )
    for _ in ("before", "after"):
        found = json.loads(world.plan(*declared).to_json())["resource_changes"]
        named, pool, settings, run = (
            next(each for each in found if each["address"] == resource.address)
            for resource in declared
        )
        assert [named["size"][end]["gpu"] for end in ("min", "max")] == [1, 4]
        assert (named["policies"]["ttl"], named["policies"]["idle_ttl"]) == (None, 1800)
        assert (pool["policies"]["idle_ttl"], pool["size"]["max"]["memory"]) == (3600, 4 * 2**30)
        assert (settings["policies"]["prevent_destroy"], settings["size"]) == (True, None)
        assert run["policies"]["on_failure"] == [{"delete": "cluster", "after": 3600}]
        assert run["policies"]["timeout"] == 120
        world.apply(*declared)


def test_promise_10_no_part_of_a_secret_variable_is_in_a_summary_or_a_rule(tmp_path, monkeypatch):
    (tmp_path / "infra.py").write_text(
        "from rayinfra import *\n"
        "from tests.planning.declare import config, job\n"
        "key, token = (var(name, '', secret=True) for name in ('key', 'token'))\n"
        "nightly = Schedule('n', '@daily', [job(entrypoint=f'run {token}')])\n"
        "stack = Stack('demo', [config(data={'key': key}), nightly])\n"
    )
    monkeypatch.setenv("RAYINFRA_HOME", str(tmp_path / "home"))
    secrets = {"key": "hunter2-first\nhunter2-second", "token": "hunter2-token"}
    plan = load(tmp_path / "infra.py", var=secrets).plan()
    assert "data.key = (sensitive value)" in str(plan)
    assert "hunter2" not in str(plan) + plan.to_json()
