"""What the core relies on in any provider. Run it against a new one too."""

import threading
import urllib.request

import pytest

from rayinfra import Cluster, ExistingCluster, Job, Manifest
from rayinfra.lifecycle import stopping
from rayinfra.lifecycle.errors import Conflict, Gone, NoHead
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, DATA, JOB, LOCK, RECORD, STAMP, JobState
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.lifecycle.store import retry_conflicts
from rayinfra.planning import body_trees
from rayinfra.planning.diff import compare
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.protocols import Effect, Submission
from tests.planning.memory import MemoryBackend
from tests.sandbox.waiting import wait_for
from tests.support import specs
from tests.support.targets import bearer, make_target, on_both, printed


@pytest.fixture(scope="module", params=[*on_both("contract"), "memory", "memory-local"])
def backend(request):
    if request.param.startswith("memory"):
        yield MemoryBackend(local=request.param == "memory-local", outcome=JobState.PENDING)
        return
    with make_target(request, request.param) as target:
        yield target.backend


def stamped(kind, name, stack="mine"):
    return {STAMP: Stamp(stack, f"x.{name}", kind, name).encode()}


def create(backend, cluster):
    rendered = backend.dialect.render_cluster(cluster, cluster.name, None)
    return backend.create(rendered, stamped(CLUSTER, cluster.name))


def diff(backend, cluster):
    live = backend.get(CLUSTER, cluster.name)
    rendered = backend.dialect.render_cluster(cluster, cluster.name, live)
    return compare(backend.dialect, rendered, live, Ignored(cluster))


def delete(backend, live):
    retry_conflicts(lambda: backend.delete(backend.get(live.kind, live.name)))
    wait_for(lambda: backend.get(live.kind, live.name) is None, f"{live.name} to go")


@pytest.mark.parametrize("kind", [RECORD, LOCK])
def test_every_write_is_a_compare_and_swap(backend, kind):
    first = backend.create_record(kind, f"cas-{kind}", {**stamped(kind, f"cas-{kind}"), DATA: "1"})
    with pytest.raises(Conflict):
        backend.create_record(kind, first.name, stamped(kind, first.name))

    second = backend.annotate(first, {DATA: "2", "note": "x"})
    assert (second.uid, second.marks[DATA]) == (first.uid, "2")
    for stale_write in (
        lambda: backend.annotate(first, {DATA: "3"}),
        lambda: backend.delete(first),
    ):
        with pytest.raises(Conflict):
            stale_write()

    third = backend.annotate(second, {"note": None})
    assert "note" not in backend.get(kind, first.name).marks
    backend.delete(third)
    assert backend.get(kind, first.name) is None
    with pytest.raises(Gone):
        backend.annotate(third, {DATA: "4"})


def test_an_old_object_cannot_delete_its_namesake(backend):
    old = backend.create_record(RECORD, "reused", stamped(RECORD, "reused"))
    backend.delete(old)
    new = backend.create_record(RECORD, "reused", stamped(RECORD, "reused"))
    assert new.uid != old.uid
    with pytest.raises((Conflict, Gone)):
        backend.delete(old)
    assert backend.get(RECORD, "reused")


def test_lists_keep_stacks_and_kinds_apart(backend):
    backend.create_record(RECORD, "of-a", stamped(RECORD, "of-a", "a"))
    backend.create_record(RECORD, "of-b", stamped(RECORD, "of-b", "b"))
    backend.create_record(LOCK, "lock-of-a", stamped(LOCK, "lock-of-a", "a"))
    assert [live.name for live in backend.list(RECORD, "a")] == ["of-a"]
    assert {"of-a", "of-b"} <= {live.name for live in backend.list(RECORD)}


def test_a_bundle_can_be_stored_twice_and_deleted(backend):
    marks = stamped(BUNDLE, "code")
    first = backend.create_bundle("code", marks, b"zip")
    again = backend.create_bundle("code", {**marks, "used-at": "5"}, b"zip")
    assert (again.uid, again.marks["used-at"]) == (first.uid, "5")
    delete(backend, again)


def test_a_manifest_reads_back_unchanged_and_hides_its_secret(backend):
    def secret(value):
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
        return Manifest({**body, "stringData": {"key": value}})

    def changes(manifest):
        rendered = backend.dialect.render_manifest(manifest)
        return compare(backend.dialect, rendered, live, Ignored(manifest)).fields

    rendered = backend.dialect.render_manifest(secret("one"))
    live = backend.create(rendered, stamped(rendered.kind, "s"))
    assert changes(secret("one")) == ()
    [change] = changes(secret("two"))
    assert change.before == change.after == "(sensitive value)"


def test_fields_have_the_same_names_and_effects(backend):
    def declared(memory="1Gi", labels=None, image=specs.IMAGE, env="a", most=2):
        group = specs.group("g", memory=memory, max_replicas=most, env={"KEY": env})
        return Cluster("named", specs.spec(group, image=image), suspend=True, labels=labels or {})

    def effects(**edit):
        return {change.name: change.effect for change in diff(backend, declared(**edit)).fields}

    live = create(backend, declared())
    assert effects(memory="1024Mi") == {}
    assert effects(labels={"team": "ml"}) == {"labels.team": Effect.IN_PLACE}
    assert effects(most=3) == {"workers.g.max_replicas": Effect.CAPACITY}
    assert effects(env="b") == {"workers.g.env.KEY": Effect.RESTART}
    assert effects(image=specs.OTHER_IMAGE) == dict.fromkeys(
        ["head.image", "workers.g.image"], Effect.RESTART
    )
    with pytest.raises(NoHead):
        backend.ask_ray(live, "/api/jobs/")

    def edit():
        live = backend.get(CLUSTER, "named")
        wanted = backend.dialect.render_cluster(declared(most=3), "named", live).body
        body = body_trees.carried(live.body, wanted, diff(backend, declared(most=3)).edits)
        return backend.update(live, body, {})

    edited = retry_conflicts(edit)
    assert edited.generation > live.generation
    assert edited.cluster.shape.workers["g"].maximum == 3
    with pytest.raises(Conflict):
        backend.update(live, live.body, {})


def test_a_watch_reports_what_exists_changes_and_goes(backend):
    seen, gone, stop = {}, [], threading.Event()

    def on_change(changed, deleted):
        seen.update({live.name: live for live in changed})
        gone.extend(live.uid for live in deleted)

    live = create(backend, Cluster("watched", specs.spec(), suspend=True))
    watcher = threading.Thread(target=backend.watch, args=(CLUSTER, on_change, stop))
    watcher.start()
    try:
        wait_for(lambda: "watched" in seen, "the first list")
        retry_conflicts(lambda: backend.annotate(backend.get(CLUSTER, "watched"), {"note": "x"}))
        wait_for(lambda: "note" in seen["watched"].marks, "the change")
        delete(backend, live)
        wait_for(lambda: live.uid in gone, "the deletion")
    finally:
        stop.set()
        watcher.join()


def test_a_cluster_runs_jobs_answers_and_loses_its_workers(backend):
    def submit(name, entrypoint):
        job = Job(name, entrypoint, cluster=ExistingCluster("real"))
        submission = Submission(name, (), (), "real", backend.get(CLUSTER, "real").body)
        return backend.create(backend.dialect.render_job(job, submission), stamped(JOB, name))

    def status(name):
        return backend.get(JOB, name).job

    create(backend, Cluster("real", specs.spec(specs.group("g"))))
    short, endless = submit("short", "echo one; echo two"), submit("endless", "sleep 1000")
    in_memory = isinstance(backend, MemoryBackend)
    if in_memory:  # it has no operator, and no dashboard
        backend.finish("short", log="one\ntwo\n")
        backend.run("endless")
    wait_for(lambda: status("short").state.finished, "the short job")
    cluster = backend.get(CLUSTER, "real")
    assert (cluster.cluster.ready, cluster.cluster.ready_workers) == (True, 1)
    assert (status("short").state, status("short").cluster) == ("succeeded", "real")
    assert status("short").ended_at <= backend.now() + 2
    assert backend.ask_ray(cluster, f"/api/jobs/{status('short').job_id}")["status"] == "SUCCEEDED"
    assert backend.ask_ray(cluster, "/api/jobs/no-such-job") is None

    wait_for(lambda: status("endless").state == "running", "the endless job")
    assert stopping.abort(backend, endless, "enough").job.state == "stopped"
    wait_for(lambda: stopping.settle(backend, backend.get(JOB, "endless")), "the stop")
    assert backend.ask_ray(cluster, f"/api/jobs/{status('endless').job_id}")["status"] == "STOPPED"

    if not in_memory:
        with backend.tunnel(cluster) as connection:
            headers = bearer(connection.token)
            request = urllib.request.Request(
                f"{connection.dashboard_url}/api/jobs/", headers=headers
            )
            assert urllib.request.urlopen(request).status == 200

    retry_conflicts(lambda: backend.stop_workers(backend.get(CLUSTER, "real"), ["g"]))
    wait_for(lambda: not backend.count_workers(cluster, ["g"]), "the workers to end")
    delete(backend, cluster)
    assert printed("\n".join(backend.logs(backend.get(JOB, short.name)))) == ["one", "two"]
    assert printed(backend.log_tail(backend.get(JOB, short.name))) == ["one", "two"]
