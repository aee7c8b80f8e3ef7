"""A later command overtakes what an earlier one has not yet started. Equal ones cooperate."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from rayinfra import ApplyError, Job, JobState, RayInfraError, SharedCluster
from rayinfra.applying import lock
from rayinfra.lifecycle.live import CLUSTER, JOB, LOCK
from tests.planning.declare import config, job, spec
from tests.planning.generating import Generator
from tests.planning.memory import MemoryBackend
from tests.sandbox.waiting import wait_for

pytestmark = pytest.mark.usefixtures("quick_handover")


@contextlib.contextmanager
def waiting_apply(world, *resources, running=1, **options):
    """An apply whose first jobs run until `release`."""
    world.outcome = JobState.RUNNING
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(world.stack(*resources).apply, **options)
        try:
            wait_for(lambda: len(world.names(JOB)) >= running, "the first jobs", interval=0.01)
            yield applying
        finally:
            release(world)


def release(world):
    world.outcome = JobState.SUCCEEDED
    for each in world.list(JOB):
        if not each.job.state.finished:
            world.finish(each.name)


def is_blocked(world):
    running = any(not each.job.state.finished for each in world.list(JOB))
    return running and lock.lock_name("demo") not in world.names(LOCK)


def started(world):
    made = [live for verb, live in world.writes if (verb, live.kind) == ("create", JOB)]
    return sorted(live.stamp.address.removeprefix("job.") for live in made)


def test_a_destroy_stops_an_apply_from_starting_the_rest(world):
    pool = SharedCluster("pool", spec())
    jobs = [job(f"j{n}", on=SharedCluster(f"p{n}", pool.spec, scope=str(n))) for n in range(6)]
    with waiting_apply(world, *jobs, running=2, parallelism=2) as older:
        world.stack().destroy(force=True)
    error = older.exception()
    assert len(started(world)) == len(world.names(CLUSTER)) == 2
    assert str(error).count("because rayinfra destroy") == 4
    assert [error.result[j].state for j in jobs].count(JobState.SKIPPED) == 4
    assert [name for kind, name in world.rows if kind != CLUSTER] == []


def test_a_later_apply_overtakes_only_what_it_changes_or_drops_and_their_dependents(world):
    def declared(entrypoint, dropped):
        gate = job("gate")
        edited = job("edited", entrypoint, depends_on=[gate])
        others = [job(name, depends_on=[gate]) for name in ("same", *dropped)]
        return [job("after", depends_on=[edited]), *others]

    with waiting_apply(world, *declared("old", ["dropped"])) as older:
        world.stack(*declared("new", [])).apply(no_wait=True)
    error = older.exception()
    assert started(world) == ["gate", "same"]
    assert set(error.errors) == {"job.edited", "job.dropped"}
    assert "because rayinfra apply by " in str(error)
    assert error.result["job.after"].state is JobState.SKIPPED


def test_an_apply_with_nothing_to_write_overtakes_too(world):
    gate = job("gate")
    with waiting_apply(world, job("dropped", depends_on=[gate])) as older:
        assert not world.plan(gate).has_changes
        world.stack(gate).apply(no_wait=True)
    assert set(older.exception().errors) == {"job.dropped"}
    assert started(world) == ["gate"]


def test_a_changed_dependency_overtakes_its_waiting_dependents(world):
    def declared(value):
        return job("late", depends_on=[job("gate"), config(data={"key": value})])

    with waiting_apply(world, declared("1")) as older:
        wait_for(lambda: world.names("v1/ConfigMap"), "the ConfigMap", interval=0.01)
        world.stack(declared("2")).apply(target="configmap.settings")
    assert set(older.exception().errors) == {"job.late"}


def test_a_targeted_destroy_overtakes_only_its_target(world):
    gate = job("gate")
    jobs = [job(name, depends_on=[gate]) for name in ("a", "b")]
    with waiting_apply(world, *jobs) as older:
        world.stack(*jobs).destroy(target="job.a")
    assert set(older.exception().errors) == {"job.a"}
    assert started(world) == ["b", "gate"]


def test_an_overtaken_job_is_not_retried(world):
    pool = SharedCluster("pool", spec())
    with waiting_apply(world, job(on=pool, retries=3)) as older:
        world.stack(job(on=pool, retries=0)).apply(no_wait=True)
        world.finish(world.names(JOB)[0], JobState.FAILED)
    assert "overtook" in str(older.exception())
    assert started(world) == ["j"]


def test_equal_applies_from_two_checkouts_cooperate(world, tmp_path):
    def declared(checkout):
        (tmp_path / checkout).mkdir()
        (tmp_path / checkout / "run.py").write_text("pass")
        return job("late", working_dir=tmp_path / checkout, depends_on=[job("gate")])

    with waiting_apply(world, declared("one")) as older:
        world.stack(declared("two")).apply(no_wait=True)
    assert older.result()["job.late"].state is JobState.SUCCEEDED
    assert started(world) == ["gate", "late"]
    assert world.names(LOCK) == []


def test_a_refused_command_overtakes_nothing(world):
    late = job("late", depends_on=[job("gate")])
    with waiting_apply(world, late) as older, pytest.raises(RayInfraError, match="--force"):
        world.stack().destroy()
    assert older.result()["job.late"].state is JobState.SUCCEEDED


def test_of_two_waiting_applies_with_different_values_the_earlier_fails(world):
    def declared(value):
        return config(data={"key": value}, depends_on=[job("gate")])

    with waiting_apply(world, declared("old")) as older, ThreadPoolExecutor(1) as pool:
        events = []
        later = pool.submit(world.stack(declared("new")).apply, on_event=events.append)
        wait_for(lambda: any(e.plan for e in events), "the later plan", interval=0.01)
        release(world)
    assert later.exception() is None
    assert isinstance(older.exception(), ApplyError)
    assert world.body("v1/ConfigMap", "settings")["data"] == {"key": "new"}


@pytest.mark.parametrize("seed", range(24))
def test_promise_6_over_generated_stacks_the_latest_command_decides_what_is_left(seed):
    world, generator = MemoryBackend(local=seed % 3 == 2), Generator(seed)
    destroy, gate = seed % 4 == 0, Job("gate", "true", spec())
    world.apply(*generator.resources())
    generator.edit()
    generator.wait_for(gate, random.Random(seed))
    with waiting_apply(world, gate, *generator.resources(), running=0, parallelism=2) as older:
        wait_for(lambda: is_blocked(world), "the older apply to wait", interval=0.01)
        generator.edit()
        world.outcome = JobState.SUCCEEDED
        later = world.stack(gate, *generator.resources())
        (later.destroy if destroy else later.apply)(force=True, no_wait=True)
        world.writes.clear()
    assert "unexpected" not in str(older.exception())
    # Whatever the older one went on to create, the later one wants just so.
    made = {live.stamp.address for verb, live in world.writes if verb == "create" and live.body}
    left = later.plan(destroy=destroy)
    assert not made & {change.address for change in left.changes}, str(left)
    assert not destroy or not left.has_changes, str(left)
    assert world.names(LOCK) == []
