"""Someone else sees an attempt end, and has gone on from it before a waiting apply looks."""

import contextlib
import copy

import pytest

from rayinfra import ApplyError, DeleteJob, Deletion, EventKind, JobFailedError, JobState, run
from rayinfra.applying import lock
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.live import CLUSTER, JOB
from tests.lifecycle.driving import created
from tests.planning.declare import cluster, job


@pytest.fixture(autouse=True)
def quick_handover(monkeypatch):
    monkeypatch.setattr(lock, "_LINGER_SECONDS", 0.01)


def looking_late(world, meanwhile):
    """The same target. Its new jobs run on, and its watch of them begins after `meanwhile`."""
    late = copy.copy(world)

    def watch(kind, on_change, stop):
        if kind == JOB:
            meanwhile()
        world.watch(kind, on_change, stop)

    late.outcome, late.watch = JobState.RUNNING, watch
    return late


def fail_the_job(world):
    (name,) = world.names(JOB)
    world.finish(name, JobState.FAILED)


def the_reaper(world, declared):
    world.stack(declared).apply(detach=True)
    fail_the_job(world)
    while world.waiting():
        assert not [decision for decision in advance(world) if decision.failed]


def an_equal_apply(world, declared):
    def on_event(event):
        if event.kind is EventKind.PLANNED:
            fail_the_job(world)

    with contextlib.suppress(JobFailedError):
        world.stack(declared).apply(on_event=on_event)


@pytest.mark.parametrize("last", [JobState.SUCCEEDED, JobState.FAILED])
@pytest.mark.parametrize(
    ("detached", "other"), [(True, the_reaper), (False, the_reaper), (False, an_equal_apply)]
)
def test_apply_gives_the_last_outcome_of_retries_that_it_did_not_see(world, detached, other, last):
    declared = job("j", on=cluster(), retries=2)
    if detached:
        world.outcome = JobState.RUNNING
        world.stack(declared).apply(detach=True)
        advance(world)
    late = looking_late(world, lambda: other(world, declared))

    def end_at_once(verb, kind, name):
        if (verb, kind) == ("create", JOB):
            world.outcome = last if name.endswith("-3") else JobState.FAILED

    world.on_request = end_at_once
    try:
        result = late.stack(declared).apply()
    except JobFailedError as error:
        result = error.result
    assert (result[declared].state, result[declared].name[-2:]) == (last, "-3")
    assert created(world) == ["j"] * 3


@pytest.mark.parametrize(("entrypoint", "retries"), [("old", 0), ("new", 0), ("new", 2)])
def test_apply_says_so_if_another_has_run_the_job_again(world, entrypoint, retries):
    def run_again():
        fail_the_job(world)
        world.apply(job("j", entrypoint, cluster(), retries=retries))

    with pytest.raises(ApplyError, match=r"job\.j: another apply submitted it after the plan"):
        looking_late(world, run_again).stack(job("j", "old", cluster(), retries=retries)).apply()
    assert created(world) == ["j"] * 2


def test_a_job_that_was_deleted_while_it_ran_is_not_retried(world):
    late = looking_late(world, lambda: world.delete(world.list(JOB)[0]))
    with pytest.raises(ApplyError, match="-1 was deleted before it finished"):
        late.stack(job("j", on=cluster(), retries=2)).apply()
    assert created(world) == ["j"]


def deleted_at_once():
    at_once = Deletion(on_success=[DeleteJob()], on_failure=[DeleteJob()])
    return job("j", outputs=["loss"], deletion=at_once)


def succeed_and_sweep(world):
    (name,) = world.names(JOB)
    world.run(name)
    world.finish(name, log="done\n", outputs={"loss": 0.5})
    world.sweep()


def test_a_sweep_leaves_run_the_time_to_read_a_job_that_goes_at_once(world):
    result = run(deleted_at_once(), provider=looking_late(world, lambda: succeed_and_sweep(world)))
    assert (result.log_tail, result.outputs) == ("done\n", {"loss": 0.5})
    assert world.names(JOB) == world.names(CLUSTER) == []


def test_if_run_dies_that_jobs_cluster_still_goes_at_once_and_the_job_in_a_minute(world):
    def die(event):
        if "submitted" in event.message:
            raise RuntimeError("gone")

    world.outcome = JobState.RUNNING
    with pytest.raises(RuntimeError, match="gone"):
        run(deleted_at_once(), provider=world, on_event=die)
    succeed_and_sweep(world)
    assert world.names(JOB) and not world.names(CLUSTER)
    world.sweep(after=60)
    assert not world.names(JOB)
