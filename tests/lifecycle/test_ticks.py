"""Schedules on the in-memory backend, with the clock passed in."""

import contextlib
import json
from datetime import datetime

import pytest

from rayinfra import (
    BusyError,
    DeclarationError,
    JobFailedError,
    PlanError,
    RayInfraError,
    Schedule,
    SharedCluster,
)
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.live import HISTORY, JOB, RECORD, SCHEDULE, JobState
from rayinfra.lifecycle.ticking import tick_schedules
from tests.lifecycle.driving import created, end, reaper, unfinished
from tests.planning.declare import actions, cluster, job, spec
from tests.planning.memory import MemoryBackend

POOL = SharedCluster("pool", spec())
EXTRACT = job("extract", on=POOL)
SCORE = job("score", on=POOL, depends_on=[EXTRACT])


def nightly(cron="0 2 * * *", jobs=(SCORE,), **arguments):
    return Schedule("nightly", cron, jobs, **arguments)


def applied(world, schedule, at="2027-02-01T12:00Z"):
    world.clock.time = datetime.fromisoformat(at).timestamp()
    world.apply(schedule)
    return world.stack(schedule)


def tick(world, at=None):
    """What the reaper does at that time."""
    if at:
        world.clock.time = datetime.fromisoformat(at).timestamp()
    decisions = [*tick_schedules(world, world.now()), *advance(world)]
    assert not [decision for decision in decisions if decision.failed]


def finish(world, fail=()):
    while under_way := unfinished(world):
        end(
            world,
            under_way[0],
            state=JobState.FAILED if under_way[0] in fail else JobState.SUCCEEDED,
        )
        tick(world)


def night(world, at, fail=()):
    tick(world, at)
    finish(world, fail)


def ticks(stack):
    return [(run.scheduled_at[5:16], run.state) for run in stack.history("nightly")]


def body_of(world, name):
    made = [live for verb, live in world.writes if (verb, live.kind) == ("create", JOB)]
    return json.dumps([live.body for live in made if live.stamp.address == f"job.{name}"][-1])


def test_a_tick_runs_its_graph_once_and_changes_no_plan(world):
    stack = applied(world, nightly(timezone="Europe/Berlin"))
    tick(world, "2027-02-02T00:59:59Z")
    assert created(world) == []
    tick(world, "2027-02-02T01:00:02Z")
    tick(world)
    assert created(world) == ["extract"]
    assert "2027-02-02T02:00:00+01:00" in body_of(world, "extract")
    assert not stack.plan().has_changes
    finish(world)
    tick(world, "2027-02-02T01:30Z")
    assert created(world) == ["extract", "score"]
    assert ticks(stack) == [("02-02T02:00", "succeeded")]
    assert not stack.plan().has_changes
    assert stack.status()["job.score"].state == "succeeded"


@pytest.mark.parametrize(
    ("day", "expected"),
    [("03-28", "2027-03-28T03:00:00+02:00"), ("10-31", "2027-10-31T02:30:00+02:00")],
)
def test_daylight_saving_neither_drops_nor_doubles_a_tick(world, day, expected):
    schedule = nightly("30 2 * * *", [EXTRACT], timezone="Europe/Berlin")
    stack = applied(world, schedule, f"2027-{day}T01:00+02:00")
    for _ in range(24):
        world.clock.advance(600)
        night(world, None)
    assert [(run.scheduled_at, run.state) for run in stack.history(schedule)] == [
        (expected, "succeeded")
    ]
    assert created(world) == ["extract"]


@pytest.mark.parametrize(("overlap", "second"), [("skip", "skipped"), ("allow", "running")])
def test_overlap(world, overlap, second):
    stack = applied(world, nightly(overlap=overlap))
    tick(world, "2027-02-02T02:00Z")
    tick(world, "2027-02-03T02:00Z")
    assert ticks(stack) == [("02-03T02:00", second), ("02-02T02:00", "running")]
    assert len(created(world)) == (1 if overlap == "skip" else 2)
    if overlap == "skip":
        assert "2027-02-02T02:00:00+00:00 had not ended" in stack.history("nightly")[0].message


@pytest.mark.parametrize(("back", "latest"), [("02:59", "succeeded"), ("03:01", "missed")])
def test_after_an_outage_only_the_latest_tick_runs_and_only_within_catch_up(world, back, latest):
    stack = applied(world, nightly())
    night(world, f"2027-02-04T{back}Z")
    assert ticks(stack) == [
        ("02-04T02:00", latest),
        ("02-03T02:00", "missed"),
        ("02-02T02:00", "missed"),
    ]
    assert len(created(world)) == (2 if latest == "succeeded" else 0)
    assert ("catch_up is 1h" in stack.history("nightly")[0].message) == (latest == "missed")


def test_an_outage_of_years_records_no_more_than_keep(world):
    stack = applied(world, nightly("* * * * *", keep=3, catch_up=0))
    night(world, "2037-01-01T00:00:30Z")
    assert [state for _, state in ticks(stack)] == ["succeeded", "missed", "missed"]
    assert "so were all since 2027-02-01T12:00" in stack.history("nightly")[-1].message


def test_a_pause_runs_nothing_and_is_not_made_up_for(world):
    stack = applied(world, nightly(paused=True))
    tick(world, "2027-02-02T02:00Z")
    assert stack.status()["schedule.nightly"].state == "paused"
    applied(world, nightly(), "2027-02-02T02:10Z")
    tick(world)
    assert created(world) == []
    night(world, "2027-02-03T02:00Z")
    assert ticks(stack) == [("02-03T02:00", "succeeded")]


def test_an_edit_counts_from_the_next_tick_and_ends_nothing(world):
    applied(world, nightly())
    tick(world, "2027-02-02T02:00Z")
    edited = nightly("0 3 * * *", [job("score", "python new.py", POOL, depends_on=[EXTRACT])])
    [change] = world.plan(edited).changes
    assert (change.reason, change.busy) == ("the entrypoint of job.score changed", ())
    stack = applied(world, edited, "2027-02-02T02:01Z")
    world.sweep(after=1200)
    finish(world)
    assert "new.py" not in body_of(world, "score")
    night(world, "2027-02-02T03:00Z")
    assert "new.py" in body_of(world, "score")
    assert ticks(stack) == [("02-02T03:00", "succeeded"), ("02-02T02:00", "succeeded")]


def test_an_edit_does_not_lose_a_tick_that_is_due(world):
    applied(world, nightly())
    stack = applied(world, nightly("0 1 * * *"), "2027-02-02T02:00:01Z")
    night(world, None)
    assert ticks(stack) == [("02-02T02:00", "succeeded")]


def test_keep_bounds_all_that_ticks_leave(world):
    stack = applied(world, nightly(keep=2))
    for day in range(2, 7):
        night(world, f"2027-02-0{day}T02:00Z")
    assert ticks(stack) == [("02-06T02:00", "succeeded"), ("02-05T02:00", "succeeded")]
    # The records of two ticks and the stack's inventory; the jobs of the latest tick.
    assert [len(world.names(kind)) for kind in (RECORD, JOB, HISTORY)] == [5, 2, 1]


def test_skipped_ticks_do_not_displace_one_that_ran(world):
    stack = applied(world, nightly(keep=2))
    night(world, "2027-02-02T02:00Z", fail=["score"])
    for day in range(3, 8):
        tick(world, f"2027-02-0{day}T02:00Z")
    finish(world)
    assert [state for _, state in ticks(stack)] == ["skipped", "skipped", "succeeded", "failed"]


def test_a_backfill_runs_in_order_and_displaces_nothing(world):
    stack = applied(world, nightly(keep=1))
    night(world, "2027-02-02T02:00Z")
    latest = stack.history("nightly")[0]
    before = [world.list(kind, latest.name) for kind in (RECORD, JOB)]
    world.clock.advance(60)
    stack.trigger(
        "nightly", at=["2027-01-03", "2027-01-01T02:00", "2027-01-02T03:00+01:00"], detach=True
    )
    tick(world)
    assert unfinished(world) == ["extract"]
    assert "2027-01-01T02:00:00+00:00" in body_of(world, "extract")
    finish(world)
    assert ticks(stack) == [
        (f"{day}T02:00", "succeeded") for day in ("01-03", "01-02", "01-01", "02-02")
    ]
    assert stack.history("nightly")[-1] == latest
    assert [world.list(kind, latest.name) for kind in (RECORD, JOB)] == before


def test_a_backfill_delays_a_due_tick_and_does_not_skip_it(world):
    stack = applied(world, nightly())
    stack.trigger("nightly", at=["2027-01-01", "2027-01-02"], detach=True)
    tick(world, "2027-02-02T02:00Z")
    for _ in range(2):
        end(world, *unfinished(world))
    tick(world)
    assert "2027-02-02T02:00" in body_of(world, "extract")


def test_trigger_goes_on_from_the_failed_jobs_and_repeats_a_success_only_if_told(world):
    stack = applied(world, nightly())
    with reaper(world, fail={"score": 1}):
        with pytest.raises(JobFailedError, match=r"job\.score failed"):
            stack.trigger("nightly", at="2027-01-01")
        assert stack.trigger("nightly", at="2027-01-01")[0].state == "succeeded"
        assert created(world) == ["extract", "score", "score"]
        stack.trigger("nightly", at="2027-01-01")
        assert len(created(world)) == 3
        stack.trigger("nightly", at="2027-01-01", replace=True)
    assert created(world)[3:] == ["extract", "score"]


def test_a_tick_that_goes_on_takes_the_outputs_of_its_earlier_jobs(world):
    extract = job("extract", on=POOL, outputs=["rows"])
    stack = applied(world, nightly(jobs=[job("score", on=POOL, env={"R": extract.output("rows")})]))
    world.outputs = lambda _: {"rows": "events/02-01"}
    night(world, "2027-02-02T02:00Z", fail=["score"])
    stack.trigger("nightly", at="2027-02-02", detach=True)
    night(world, None)
    assert created(world) == ["extract", "score", "score"]
    assert "events/02-01" in body_of(world, "score")
    assert stack.output("extract", "rows") == "events/02-01"


def test_a_time_that_was_triggered_is_not_caught_up_on(world):
    stack = applied(world, nightly())
    world.clock.time = datetime.fromisoformat("2027-02-02T02:30Z").timestamp()
    stack.trigger("nightly", at="2027-02-02", detach=True)
    night(world, None)
    assert ticks(stack) == [("02-02T02:00", "succeeded")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at": "last night"}, "is not a time"),
        ({"at": 5}, "is not a time"),
        ({"at": ["2027-01-01", "2072-01-01"]}, "is yet to come"),
        ({"replace": True}, "with --at"),
    ],
)
def test_a_bad_trigger_writes_nothing(world, options, words):
    stack, writes = applied(world, nightly()), len(world.writes)
    with pytest.raises(DeclarationError, match=words):
        stack.trigger("nightly", **options)
    with pytest.raises(PlanError, match=r"has no schedule\.daily"):
        stack.trigger("daily")
    assert len(world.writes) == writes


def test_a_tick_takes_the_outputs_of_its_dependencies_as_they_were_at_its_start(world):
    def stack_of(version):
        train = job("train", f"python {version}.py", POOL, outputs=["model"])
        score = job("score", on=POOL, depends_on=[EXTRACT], env={"MODEL": train.output("model")})
        world.outputs = lambda _: {"model": f"model-{version}"}
        return world.stack(nightly("* * * * *", [score], depends_on=[train]))

    def train(version):
        world.outcome = JobState.SUCCEEDED
        stack_of(version).apply()
        world.outcome = JobState.PENDING

    train("one")
    world.clock.advance(60)
    tick(world)
    assert actions(stack_of("two").plan())["job.train"] == "replace"
    assert "schedule.nightly" not in actions(stack_of("two").plan())
    train("two")
    finish(world)
    assert "model-one" in body_of(world, "score")
    world.clock.advance(60)
    night(world, None)
    assert "model-two" in body_of(world, "score")
    assert created(world).count("train") == 2


def test_cancel_ends_the_running_tick_and_those_that_wait(world):
    stack = applied(world, nightly())
    tick(world, "2027-02-02T02:00Z")
    stack.trigger("nightly", at="2027-01-01", detach=True)
    with pytest.raises(PlanError, match=r"rayinfra cancel schedule\.nightly"):
        stack.cancel("extract")
    assert stack.cancel("nightly").state == "stopped"
    tick(world)
    assert (created(world), unfinished(world)) == (["extract"], [])
    assert {state for _, state in ticks(stack)} == {"stopped"}
    assert stack.cancel("nightly").message == "no tick was running"
    night(world, "2027-02-03T02:00Z")
    assert ticks(stack)[0] == ("02-03T02:00", "succeeded")


def test_removal_takes_force_while_a_tick_runs_and_leaves_nothing(world):
    stack = applied(world, nightly())
    night(world, "2027-02-02T02:00Z")
    late = world.list(SCHEDULE)
    tick(world, "2027-02-03T02:00Z")
    with pytest.raises(BusyError, match="the tick for 2027-02-03T02:00:00"):
        stack.destroy()
    stack.destroy(force=True)
    tick_schedules(world, world.now(), late)
    tick(world, "2027-02-04T02:00Z")
    assert created(world) == ["extract", "score", "extract"]
    assert {kind for kind, _ in world.rows} == {"cluster"}


def test_a_cluster_is_busy_from_a_ticks_start_to_its_end_and_no_longer(world):
    own = cluster()
    stack = applied(world, nightly(jobs=[job("score", on=own, depends_on=[EXTRACT])]))
    tick(world, "2027-02-02T02:00Z")
    with pytest.raises(BusyError, match=r"demo\.nightly\.20270202-020000"):
        world.apply(nightly(jobs=[EXTRACT]))
    with pytest.raises(RayInfraError, match=r"gave up waiting.*They run on"):
        stack.trigger("nightly", at="2027-02-02", wait_timeout=1)
    end(world, "extract")
    stack.cancel("nightly")
    stack.destroy()


class Killed(BaseException):
    pass


def at_each_request(make_world, scenario):
    """Run the scenario once for each request of the act that it gives to `interrupt`."""
    for position in range(200):
        world, reached = make_world(), []

        def interrupt(act, meanwhile, world=world, reached=reached, left=position):
            requests = iter(range(left + 1))

            def on_request(*_):
                if next(requests) == left:
                    world.on_request = lambda *_: None
                    reached.append(True)
                    meanwhile()

            world.on_request = on_request
            with contextlib.suppress(Killed):
                act()
            world.on_request = lambda *_: None

        scenario(world, interrupt)
        if not reached:
            assert position > 8
            return
    pytest.fail("it makes more requests than it should")


def kill():
    raise Killed


@pytest.mark.parametrize("phase", ["begin", "end"])
@pytest.mark.parametrize("rival", ["kill", "second reaper", "edit", "cancel", "destroy"])
def test_a_tick_is_raced_and_killed_at_every_request(phase, rival):
    def scenario(world, interrupt):
        stack = applied(world, nightly(keep=1))
        night(world, "2027-02-02T02:00Z")
        world.clock.advance(86400)
        if phase == "end":
            tick(world)
            end(world, "extract")
            end(world, "score")
        made = []

        def ending(act):
            act()
            made.append(created(world))

        meanwhile = {
            "kill": kill,
            "second reaper": lambda: night(world, None),
            "edit": lambda: world.apply(nightly("0 2 * * 0-6", keep=1)),
            "cancel": lambda: stack.cancel("nightly"),
            "destroy": lambda: ending(lambda: stack.destroy(force=True)),
        }[rival]
        interrupt(lambda: tick_schedules(world, world.now()), meanwhile)
        for _ in range(2):
            night(world, None)
        if made:
            assert [created(world)] == made
            assert {kind for kind, _ in world.rows} == {"cluster"}
        elif ticks(stack)[0][1] == "stopped":
            assert (rival, len(created(world))) == ("cancel", 2)
        else:
            assert ticks(stack)[0] == ("02-03T02:00", "succeeded")
            assert created(world) == ["extract", "score"] * 2

    at_each_request(lambda: MemoryBackend(local=True, outcome=JobState.PENDING), scenario)
