"""What format 1 stored has to open unchanged in every later release. Never rewrite v1/."""

import json
import shutil

import pytest

from rayinfra import LockError, RayInfraError
from rayinfra.lifecycle.claims import Claims, Hold
from rayinfra.lifecycle.live import Live
from rayinfra.lifecycle.records import Outcome
from rayinfra.lifecycle.stamps import Stage
from rayinfra.planning import saved
from rayinfra.planning.snapshot import inventory_kinds
from rayinfra_kuberay.dialect import KubeRayDialect
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.deletion import Rules
from rayinfra_kuberay.store.objects import KIND_LABEL, to_live
from tests.formats.declared import FIXTURES, resources, write_code
from tests.planning.memory import MemoryBackend, Row

KINDS = {"RayCluster": "cluster", "RayJob": "job", "Secret": "v1/Secret"}
ELSEWHERE = {"managedBy": "kueue.x-k8s.io/multikueue"}
SHARED = "shared-ae6dc379e86d664d-0"
TRAIN, TRAINS_RECORD = "demo-train-85798a5b-1", "rayinfra-run-54afb2ae8801ddaa"


def read(name):
    return json.loads((FIXTURES / name).read_text())


def stored_by_kuberay():
    """As the API server returned them after an apply with `reaper=False`, by name."""
    objects = (
        to_live(KINDS.get(body["kind"]) or body["metadata"]["labels"][KIND_LABEL], body)
        for body in read("kuberay_objects.json")
    )
    return {live.name: live for live in objects}


@pytest.fixture
def stack(tmp_path):
    write_code(tmp_path)

    def build(local=False, empty=False):
        backend = MemoryBackend(local=local)
        if local:
            stored = [tuple(row.values()) for row in read("local_objects.json")]
        else:
            features = Features.of_version("1.7")
            backend.dialect = KubeRayDialect(features, "ml", Rules.ALL_BUT_THE_JOB, "a sweep")
            stored = [(o.kind, o.name, o.marks, o.body) for o in stored_by_kuberay().values()]
        for kind, name, marks, body in () if empty else stored:
            backend.rows[kind, name] = Row(name, body, marks)
        return backend.stack(*resources({} if local else ELSEWHERE), root=tmp_path)

    return build


@pytest.mark.parametrize("local", [False, True], ids=["kuberay", "local"])
@pytest.mark.parametrize("jobs_are_gone", [False, True])
def test_promise_2_upgrading_replaces_nothing_and_reruns_nothing(stack, local, jobs_are_gone):
    declared = stack(local)
    for name in declared.provider.names("job") if jobs_are_gone else ():
        del declared.provider.rows["job", name]
    plan = declared.plan()
    assert not plan.has_changes, str(plan)
    declared.destroy()
    assert [name[:7] for _, name in declared.provider.rows] == ["shared-"]


def test_stamps_open():
    objects = stored_by_kuberay()
    main, train = objects["main"].stamp, objects[TRAIN].stamp
    assert (main.stack, main.address, main.ttl, main.idle_ttl) == (
        "demo",
        "cluster.main",
        604800,
        3600,
    )
    assert train.depends_on == ("job.prepare", "secret.token")
    assert train.on_failure == (Stage("workers", 0), Stage("cluster", 3600))
    assert (train.timeout, train.run.order) == (7200, (1, 1))
    assert objects["token"].stamp.home == "ml"
    assert all(live.stamp.encode() == live.marks["stamp"] for live in objects.values())


def test_claims_open():
    claims = Claims.of(stored_by_kuberay()[SHARED])
    claim = claims.find("demo", "shared_cluster.pool")
    assert (claims.idle_ttl, claim.depends_on) == (2700, ("secret.token",))
    text = (
        '{"claims":[],"format":1,"holds":{"t":{"purpose":"job.j","session":false,"stack":"demo",'
        '"until":60}},"last_idle_ttl":300,"used_at":5}'
    )
    held = Claims.of(Live("cluster", "c", "uid", "1", 0, marks={"claims": text}))
    assert (held.fresh(59), held.idle_ttl) == ([Hold("demo", "job.j", 60)], 300)


def test_records_open():
    objects = stored_by_kuberay()
    outcome = Outcome.of_record(objects[TRAINS_RECORD])
    assert (outcome.name, outcome.state) == (TRAIN, "succeeded")
    assert inventory_kinds(objects["rayinfra-stack-demo"]) == {"v1/Secret"}


def locked(declared):
    declared.provider.rows["lock", "rayinfra-lock-demo"] = Row("lock", {}, read("lock.json"))
    return declared


def test_a_lock_opens(stack):
    with pytest.raises(LockError, match=r"ada@laptop \(process 4242\).*2027-01-15T08:00:30Z"):
        locked(stack()).destroy(lock_timeout=0)


def test_a_saved_plan_opens_and_applies(stack):
    path = FIXTURES / "saved.plan"
    assert saved.is_saved_plan(path)
    assert stack(local=True, empty=True).apply(path)["job.train"].name == TRAIN


@pytest.mark.parametrize(
    ("kind", "name", "mark"),
    [
        ("cluster", "main", "stamp"),
        ("job", TRAIN, "stamp"),
        ("v1/Secret", "token", "stamp"),
        ("record", TRAINS_RECORD, "stamp"),
        ("record", TRAINS_RECORD, "data"),
        ("record", "rayinfra-stack-demo", "data"),
        ("lock", "rayinfra-lock-demo", "data"),
    ],
)
@pytest.mark.parametrize("command", ["apply", "destroy"])
def test_a_newer_format_is_reported_and_nothing_is_written(stack, kind, name, mark, command):
    declared = locked(stack()) if kind == "lock" else stack()
    marks = declared.provider.rows[kind, name].marks
    marks[mark] = marks[mark].replace('"format":1', '"format":2')
    with pytest.raises(RayInfraError, match="newer rayinfra"):
        getattr(declared, command)(lock_timeout=0)
    assert declared.provider.writes == []


@pytest.mark.parametrize("mark", ["stamp", "claims"])
def test_a_shared_cluster_in_a_newer_format_is_reported_and_not_reused(stack, mark):
    declared = stack()
    marks = declared.provider.rows["cluster", SHARED].marks
    marks[mark] = marks[mark].replace('"format":1', '"format":2')
    (change,) = declared.plan().changes
    assert change.name != SHARED and "newer rayinfra" in change.notes[0]


def test_a_newer_saved_plan_is_reported(stack, tmp_path):
    path = shutil.copy(FIXTURES / "saved.plan", tmp_path / "newer.plan")
    path.write_text(path.read_text().replace('saved_plan": 1', 'saved_plan": 2'))
    with pytest.raises(RayInfraError, match="which is newer"):
        stack(local=True, empty=True).apply(path)
