"""Someone else sees an attempt end, and has gone on from it before a command looks."""

import contextlib
import copy
import functools

import pytest

from rayinfra import (
    ApplyError,
    DeleteJob,
    Deletion,
    EventKind,
    JobFailedError,
    JobState,
    RayInfraError,
    Schedule,
    SharedCluster,
    run,
)
from rayinfra.applying import waiting
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.errors import Forbidden
from rayinfra.lifecycle.live import CLUSTER, HEARD, JOB, RECORD, STOPPED
from rayinfra.lifecycle.ticking import tick_schedules
from rayinfra.lifecycle.waiting import withdraw
from rayinfra.protocols import Obstacle
from tests.lifecycle.driving import created, end, states, unfinished
from tests.planning.declare import cluster, job, spec

pytestmark = pytest.mark.usefixtures("quick_handover")


@pytest.fixture(autouse=True)
def no_early_look(monkeypatch):
    monkeypatch.setattr(waiting, "_UNSEEN_SECONDS", 600)


def looking_late(world, meanwhile):
    """The same target. Its new jobs run on, and its watch of them begins after `meanwhile`."""
    late = copy.copy(world)

    def watch(kind, on_change, stop):
        if kind == JOB:
            meanwhile()
        world.watch(kind, on_change, stop)

    late.outcome, late.watch = JobState.RUNNING, watch
    return late


def cut_in(world, meanwhile, when):
    """The same target, where `meanwhile` comes before the first request for which `when` holds."""
    slow, once = copy.copy(world), functools.cache(meanwhile)
    slow.on_request = lambda verb, kind, name: when(verb, kind) and once()
    return slow


def fail_the_job(world):
    (name,) = world.names(JOB)
    world.finish(name, JobState.FAILED)


def the_reaper(world, declared):
    world.stack(declared).apply(detach=True)
    fail_the_job(world)
    while world.waiting():
        end(world)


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


@pytest.mark.parametrize("on", [cluster(idle_ttl="1m"), SharedCluster("p", spec(), idle_ttl="1m")])
def test_a_retry_that_has_run_already_needs_no_cluster(world, on):
    declared = job("j", on=on, retries=1)

    def retry_and_expire():
        the_reaper(world, declared)
        world.sweep(after=120)
        world.sweep(after=120)
        assert world.names(CLUSTER) == []

    result = looking_late(world, retry_and_expire).stack(declared).apply()
    assert (result[declared].state, world.names(CLUSTER)) == ("succeeded", [])


def test_a_retry_that_was_withdrawn_is_not_started(world):
    declared = job("j", on=cluster(), retries=1)

    def full_quota(verb, kind, name):
        if (verb, kind) == ("create", JOB):
            raise Forbidden("exceeded quota")

    def begin_to_destroy():
        world.stack(declared).apply(detach=True)
        fail_the_job(world)
        world.on_request = full_quota
        advance(world)
        assert world.names(JOB) == []
        assert withdraw(world, *world.waiting(), "a destroy overtook it", JobState.SKIPPED)

    with pytest.raises(ApplyError, match="another apply withdrew its retry"):
        looking_late(world, begin_to_destroy).stack(declared).apply(wait_timeout="5s")
    assert created(world) == ["j"]


def deleted(after="0s", **arguments):
    stages = [DeleteJob(after=after)]
    return job("j", deletion=Deletion(on_success=stages, on_failure=stages), **arguments)


def succeed_and_sweep(world, after=0):
    (name,) = world.names(JOB)
    world.run(name)
    world.finish(name, log="done\n", outputs={"loss": 0.5})
    world.sweep(after)


@pytest.mark.parametrize("command", ["apply", "cancel"])
def test_a_success_that_meets_a_stop_stands_and_is_not_run_again(world, command):
    declared = deleted(on=cluster(), timeout="1m")
    world.outcome = JobState.RUNNING
    name = world.stack(declared).apply(no_wait=True)[declared].name

    def is_marked(mark):
        return (JOB, name) in world.rows and mark in world.rows[JOB, name].marks

    world.ask_ray = lambda *_: {"status": "SUCCEEDED" if is_marked(STOPPED) else "RUNNING"}
    stack = cut_in(world, world.sweep, lambda *_: is_marked(HEARD)).stack(declared)
    world.clock.advance(61 if command == "apply" else 0)
    result = stack.apply()[declared] if command == "apply" else stack.cancel(declared)
    assert (result.state, world.names(JOB)) == ("succeeded", [])
    assert not world.plan(declared).has_changes


def test_a_rerun_is_not_submitted_over_a_success_that_came_late(world):
    declared = deleted(on=cluster())
    world.outcome = JobState.RUNNING
    world.stack(declared).apply(no_wait=True)
    world.outcome = JobState.SUCCEEDED
    fail_the_job(world)

    def on_event(event):
        if event.kind is EventKind.PLANNED:
            succeed_and_sweep(world)

    with pytest.raises(ApplyError, match="-1 has succeeded after all"):
        world.stack(declared).apply(on_event=on_event)
    assert created(world) == ["j"]


def test_the_end_of_a_log_comes_from_the_record_if_a_sweep_was_first(world):
    declared = deleted(on=cluster())
    late = copy.copy(world)
    late.log_tail = lambda live: succeed_and_sweep(world) or world.log_tail(live)
    assert late.stack(declared).apply()[declared].log_tail == "done\n"


def test_a_job_that_goes_while_apply_gives_it_up_has_its_recorded_outcome(world):
    declared = job("j", on=cluster(), retries=1)
    slow = copy.copy(world)

    def obstacles(live):
        if live.kind != JOB:
            return []
        if world.get(JOB, live.name):
            the_reaper(world, declared)
        return [Obstacle("its image cannot be pulled", fatal=True)]

    slow.outcome, slow.obstacles = JobState.PENDING, obstacles
    assert slow.stack(declared).apply()[declared].state == "succeeded"


def test_cancel_gives_the_outcome_of_a_job_that_goes_meanwhile(world):
    declared = deleted(on=cluster())
    world.outcome = JobState.RUNNING
    world.stack(declared).apply(no_wait=True)
    slow = cut_in(world, lambda: succeed_and_sweep(world), lambda *asked: asked == ("get", JOB))
    assert slow.stack(declared).cancel(declared).state == "succeeded"


@pytest.mark.parametrize("before", [("get", RECORD), ("get", JOB)])
def test_cancel_stops_an_attempt_that_is_submitted_meanwhile(world, before):
    stack, requests = world.stack(job("j", on=cluster())), []
    world.outcome = JobState.RUNNING
    stack.apply(no_wait=True)

    def submit_again():
        fail_the_job(world)
        stack.apply(no_wait=True)

    def has_listed_jobs(*request):
        requests.append(request)
        return request == before and ("list", JOB) in requests

    result = cut_in(world, submit_again, has_listed_jobs).stack(*stack.resources).cancel("j")
    assert (result.name[-2:], states(stack), unfinished(world)) == ("-2", {"j": "stopped"}, [])


@pytest.mark.parametrize("after", [0, 5])
def test_a_sweep_leaves_run_the_time_to_read_its_job(world, after):
    late = looking_late(world, lambda: succeed_and_sweep(world, after))
    result = run(deleted(f"{after}s", outputs=["loss"]), provider=late)
    assert (result.log_tail, result.outputs) == ("done\n", {"loss": 0.5})
    assert world.names(CLUSTER) == [] and len(world.names(JOB)) == bool(after)


def test_if_run_dies_that_jobs_cluster_still_goes_at_once_and_the_job_in_a_minute(world):
    def die(event):
        if "submitted" in event.message:
            raise RuntimeError("gone")

    world.outcome = JobState.RUNNING
    with pytest.raises(RuntimeError, match="gone"):
        run(deleted(), provider=world, on_event=die)
    succeed_and_sweep(world)
    assert world.names(JOB) and not world.names(CLUSTER)
    world.sweep(after=60)
    assert not world.names(JOB)


def test_trigger_says_so_if_its_tick_is_no_longer_kept(world):
    stack = world.stack(Schedule("often", "* * * * *", [job()], keep=1))
    stack.apply()
    world.outcome = JobState.FAILED
    world.clock.advance(5)

    @functools.cache
    def four_minutes_pass():
        for _ in range(12):
            tick_schedules(world, world.now())
            advance(world)
            advance(world)
            world.clock.advance(20)

    with pytest.raises(RayInfraError, match=r"schedule\.often: .* is no longer kept"):
        stack.trigger("often", on_event=lambda _: four_minutes_pass())
