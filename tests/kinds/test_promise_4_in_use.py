"""What unfinished work refers to, or what holds data, is busy. References order the graph."""

from dataclasses import replace

import pytest

from rayinfra import (
    ApplyError,
    BusyError,
    DeclarationError,
    DeleteCluster,
    Deletion,
    EventKind,
    Head,
    JobState,
    PlanError,
    SecretRef,
    SharedCluster,
    Submitter,
    Volume,
    run,
)
from rayinfra.lifecycle.live import CLUSTER, JOB
from tests.planning.declare import NEW_IMAGE, actions, cluster, config, fixed, job, manifest, spec

CLAIM = "v1/PersistentVolumeClaim"
_SOURCES = {
    "ConfigMap": [
        {"volumes": [{"name": "v", "configMap": {"name": "x"}}]},
        {"volumes": [{"name": "v", "projected": {"sources": [{"configMap": {"name": "x"}}]}}]},
        {"containers": [{"envFrom": [{"configMapRef": {"name": "x"}}]}]},
    ],
    "Secret": [
        {"volumes": [{"name": "v", "secret": {"secretName": "x"}}]},
        {"volumes": [{"name": "v", "csi": {"driver": "d", "nodePublishSecretRef": {"name": "x"}}}]},
        {
            "initContainers": [
                {"name": "i", "image": "i", "envFrom": [{"secretRef": {"name": "x"}}]}
            ]
        },
        {"imagePullSecrets": [{"name": "x"}]},
    ],
    "ServiceAccount": [{"serviceAccountName": "x"}],
    "PersistentVolumeClaim": [
        {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "x"}}]}
    ],
}
HEADS = [
    *((kind, Head(pod_template={"spec": pod})) for kind, pods in _SOURCES.items() for pod in pods),
    ("ServiceAccount", Head(service_account="x")),
]


def running(world, *resources):
    world.outcome = JobState.RUNNING
    world.stack(*resources).apply(no_wait=True)


def bind(world, name):
    world.body(CLAIM, name)["status"] = {"phase": "Bound"}


def order(world, verb):
    return [live.kind for each, live in world.writes if each == verb and live.body]


@pytest.mark.parametrize(("kind", "head"), HEADS)
@pytest.mark.parametrize("own", [False, True])
def test_what_a_running_job_refers_to_is_busy(world, kind, head, own):
    work = job(on=spec(head=head) if own else cluster(shape={"head": head}))
    running(world, work, manifest(kind, "x", {}))
    with pytest.raises(BusyError, match=rf"{kind.lower()}.x: .*(uses|mounts) it.* running"):
        world.stack(work).apply(no_wait=True)
    world.finish(world.names(JOB)[0])
    world.apply(work, force=kind == "PersistentVolumeClaim")
    assert world.names(f"v1/{kind}") == []


@pytest.mark.parametrize(("kind", "head"), HEADS)
def test_references_order_the_graph_and_rerun_no_job(world, kind, head):
    work = job(on=cluster(shape={"head": head}))
    world.apply(work)
    assert set(actions(world.plan(work, manifest(kind, "x", {})))) == {f"{kind.lower()}.x"}
    world.stack().destroy()
    world.writes.clear()
    world.apply(work, manifest(kind, "x", {}), parallelism=1)
    world.stack().destroy(parallelism=1)
    assert order(world, "create") == [f"v1/{kind}", CLUSTER, JOB] == order(world, "delete")[::-1]


def test_depends_on_wins_over_a_reference(world):
    work = job(on=spec(head=HEADS[0][1]))
    world.apply(config("x", depends_on=[work]))
    assert order(world, "create") == [JOB, "v1/ConfigMap"]


def test_a_secret_in_a_jobs_env_is_busy(world):
    running(
        world,
        job(env={"KEY": SecretRef("x", "k")}),
        manifest("Secret", "x", {"stringData": {"k": "v"}}),
    )
    assert world.plan(destroy=True).changes[-1].busy


def test_a_running_job_keeps_the_config_map_that_it_started_with(world):
    def declared(name):
        pod = {"spec": {"volumes": [{"name": "code", "configMap": {"name": name}}]}}
        return job(on=spec(head=Head(pod_template=pod)), depends_on=[config(name)])

    running(world, declared("code-aaa"))
    assert "it keeps configmap.code-aaa, which it started with" in str(
        world.plan(declared("code-bbb"))
    )
    with pytest.raises(BusyError, match=r"configmap.code-aaa"):
        world.stack(declared("code-bbb")).apply(no_wait=True)


def test_work_of_others_counts_and_is_looked_for_again_at_the_deletion(world):
    world.apply(config("x"), config("kept"))
    world.stack(cluster(shape={"head": HEADS[0][1]}), name="other").apply()

    def start_work(event):
        world.ray_jobs["c"] = ["by-hand"] * (event.kind is not EventKind.WAITING)

    with pytest.raises(ApplyError, match="cluster c uses it, and Ray job by-hand"):
        world.stack(config("kept")).apply(on_event=start_work)
    assert "x" in world.names("v1/ConfigMap")


@pytest.mark.parametrize("kind", ["PersistentVolumeClaim", "PersistentVolume", "Namespace"])
def test_what_holds_data_takes_force_even_when_idle_but_not_to_destroy(world, kind):
    holder = manifest(kind, "x", {})
    world.apply(holder, config())
    world.body(f"v1/{kind}", "x")["status"] = {"phase": "Bound"}
    for resources, options in (([config()], {}), ([config(), holder], {"replace": holder})):
        assert "its data is lost" in str(world.plan(*resources, **options))
        with pytest.raises(BusyError, match="would lose data"):
            world.stack(*resources).apply(**options)
    assert "its data is lost" in str(world.plan(destroy=True))
    world.stack().destroy()
    assert not world.rows


def test_a_claim_that_is_bound_after_the_plan_stays(kuberay):
    kuberay.apply(Volume("data", "1Gi"), config())
    with pytest.raises(ApplyError, match="it was bound"):
        kuberay.stack(config()).apply(on_event=lambda e: e.plan and bind(kuberay, "data"))
    assert kuberay.names(CLAIM) == ["data"]


def test_an_overdue_force_ttl_on_a_busy_cluster_takes_force(world):
    world.apply(cluster())
    world.clock.advance(7200)
    world.ray_jobs["c"] = ["by-hand"]
    assert not world.plan(cluster(ttl="3h", force_ttl=True)).changes[0].busy
    assert not world.plan(cluster(ttl="1h")).changes[0].busy
    with pytest.raises(BusyError, match="by-hand"):
        world.apply(cluster(ttl="1h", force_ttl=True))


def test_an_overdue_stage_on_a_busy_cluster_of_a_finished_job_takes_force(world):
    running(world, job(deletion=Deletion(on_success=[])))
    (name,) = world.names(JOB)
    world.run(name)
    world.finish(name)
    world.ray_jobs[f"{name}-own"] = ["debugging"]
    with pytest.raises(BusyError, match="debugging"):
        world.apply(job(deletion=Deletion(on_success=[DeleteCluster()])))


@pytest.mark.parametrize("dependency", ["job", "changed cluster"])
def test_connect_only_ever_creates(world, dependency):
    world.apply(cluster(name="base"))
    first = job() if dependency == "job" else cluster(name="base", shape={"image": NEW_IMAGE})
    wanted = cluster(depends_on=[first])
    world.writes.clear()
    with (
        pytest.raises(PlanError, match=r"rayinfra apply --target cluster.c"),
        world.stack(wanted).connect(wanted),
    ):
        pass
    assert world.writes == []


def test_a_volume_is_mounted_ordered_and_gives_its_path(kuberay):
    data = Volume("data", "1Gi", path="/data")
    on = cluster(fixed(), shape={"volumes": [data]})
    kuberay.apply(job(on=on, env={"DATA": data}))
    body = kuberay.body(CLUSTER, "c")["spec"]
    for group in (body["headGroupSpec"], *body["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        assert pod["volumes"] == [
            {"name": "volume-data", "persistentVolumeClaim": {"claimName": "data"}}
        ]
        assert pod["containers"][0]["volumeMounts"] == [
            {"name": "volume-data", "mountPath": "/data"}
        ]
    assert "DATA: /data" in kuberay.body(JOB, kuberay.names(JOB)[0])["spec"]["runtimeEnvYAML"]
    assert order(kuberay, "create") == [CLAIM, CLUSTER, JOB]
    assert (
        "claimName: data" in kuberay.stack(job(on=spec(env={"D": data}, volumes=[data]))).render()
    )


def test_a_volume_grows_in_place_and_never_shrinks(world):
    world.apply(Volume("data", "2Gi"))
    assert not world.plan(Volume("data", "2048Mi")).has_changes
    (change,) = world.plan(Volume("data", "3Gi")).changes
    assert (change.action, [field.name for field in change.fields]) == ("update", ["size"])
    with pytest.raises(PlanError, match="never shrinks"):
        world.plan(Volume("data", "1Gi"))
    assert not world.plan(Volume("data", "1Gi", ignore_changes=["size"])).has_changes


def test_replacing_a_volume_replaces_what_mounts_it(kuberay):
    def declared(mode):
        data = Volume("data", "1Gi", access_mode=mode)
        return job(on=cluster(shape={"volumes": [data]})), SharedCluster("p", spec(volumes=[data]))

    running(kuberay, *declared("ReadWriteMany"))
    bind(kuberay, "data")
    with pytest.raises(BusyError, match="cluster c mounts it"):
        kuberay.apply(*declared("ReadWriteOnce"))
    kuberay.outcome = JobState.SUCCEEDED
    kuberay.writes.clear()
    kuberay.apply(*declared("ReadWriteOnce"), force=True)
    assert order(kuberay, "delete") == [JOB, CLUSTER, CLUSTER, CLAIM]


def test_a_shared_cluster_with_a_volume_is_its_stacks_own_and_goes_first(world):
    def pool(path="/data"):
        return SharedCluster("pool", spec(volumes=[Volume("data", "1Gi", path=path)]))

    names = {
        world.stack(each, name=stack).plan().changes[-1].name
        for stack, each in (("a", pool()), ("b", pool()), ("a", pool("/other")))
    }
    assert len(names) == 3
    world.apply(job(on=pool()))
    world.stack().destroy()
    assert order(world, "delete") == [JOB, CLUSTER, CLAIM]
    assert not world.rows


def test_run_uses_a_stacks_volume_and_its_shared_cluster_and_removes_neither(world):
    pool = SharedCluster("pool", spec(volumes=[Volume("data", "1Gi", prevent_destroy=True)]))
    with pytest.raises(PlanError, match="does not exist"):
        run(job(on=pool), provider=world)
    name = world.apply(pool)[pool].name
    assert run(job(on=pool), provider=world).cluster_name == name
    assert (world.names(CLAIM), world.names(CLUSTER)) == (["data"], [name])


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda v: spec(volumes=[v, Volume("b", "1Gi", path="/data/")]), "both mounted at /data"),
        (
            lambda v: spec(volumes=[v], head=Head(volumes=[Volume("b", "1Gi", path="/data")])),
            "both mounted",
        ),
        (lambda v: Submitter(volumes=["data"]), "expected Volume"),
        (lambda v: job(env={"DATA": v}), "none of its pods mounts"),
        (lambda v: Volume("b", "1Gi", path="data"), "no place to mount"),
        (lambda v: job(entrypoint=f"ls {v}"), "cannot be part of a text"),
        (lambda v: Volume("b", 100), "less than a mebibyte"),
        (lambda v: Volume("b", "1Gi", access_mode="rw"), "ReadWriteOnce"),
    ],
)
def test_a_volume_that_cannot_work_is_refused(world, declare, said):
    with pytest.raises(DeclarationError, match=said):
        world.stack(declare(Volume("data", "1Gi", path="/data")))


def test_what_a_waiting_run_of_the_same_stack_refers_to_is_busy(world):
    work = job(on=spec(head=HEADS[0][1]))
    world.stack(work, config("x"), config("kept")).apply(detach=True)
    with pytest.raises(BusyError, match=r"configmap.x: job.j of stack demo uses it, and is wait"):
        world.stack(work, config("kept")).apply(detach=True)
    world.apply(config("kept"))  # its run is withdrawn first
    assert world.names("v1/ConfigMap") == ["kept"]


def test_data_takes_force_while_its_namesake_elsewhere_is_still_being_deleted(kuberay):
    def claim(**more):
        return manifest("PersistentVolumeClaim", "x", {"metadata": {"name": "x", **more}})

    kuberay.apply(claim(namespace="other"), config())
    key = f"{CLAIM}@other", "x"
    lingering = replace(kuberay.rows[key], deleting=True)
    kuberay.on_request = lambda *_: kuberay.rows.setdefault(key, lingering)
    kuberay.stack(claim(), config()).apply(no_wait=True, force=True)
    bind(kuberay, "x")
    with pytest.raises(BusyError, match="would lose data"):
        kuberay.stack(config()).apply(no_wait=True)
