"""Planning schedules, and the history of jobs, on the in-memory backend."""

import json

import pytest

from rayinfra import (
    BusyError,
    DeclarationError,
    JobFailedError,
    PlanError,
    Schedule,
    SharedCluster,
    Stack,
)
from rayinfra.lifecycle.live import HISTORY, JOB, SCHEDULE, JobState
from rayinfra_kuberay import KubeRay
from tests.lifecycle.driving import created
from tests.planning.declare import actions, cluster, config, effects, job, manifest, spec
from tests.planning.memory import MemoryBackend

POOL = SharedCluster("pool", spec())
PREPARE = job("prepare", on=POOL)
TRAIN = job("train", on=POOL, depends_on=[PREPARE])
SCORE = job("score", on=POOL, depends_on=[job("extract", on=POOL), TRAIN])


@pytest.fixture(params=["kuberay", "local"])
def world(request):
    return MemoryBackend(local=request.param == "local")


def nightly(cron="0 2 * * *", jobs=(SCORE,), **arguments):
    return Schedule("nightly", cron, jobs, **arguments)


def test_apply_runs_only_what_the_schedule_stops_at_and_the_plan_shows_three_ticks(world):
    schedule = nightly(timezone="Asia/Kolkata", depends_on=[TRAIN])
    plan, ticks = world.plan(schedule), [f"2027-01-{day}T02:00:00+05:30" for day in (16, 17, 18)]
    assert ", ".join(ticks) in str(plan)
    entry = json.loads(plan.to_json())["resource_changes"][-1]
    assert entry["next_ticks"] == ticks
    assert entry["change"]["after"]["jobs"] == ["job.extract", "job.score"]
    world.apply(schedule)
    assert created(world) == ["prepare", "train"]
    assert '"job.score" -> "schedule.nightly"' in world.stack(schedule).graph(format="dot")
    assert f"next tick at {ticks[0]}" in str(world.stack(schedule).status())


def test_a_job_that_is_needed_elsewhere_runs_in_both_ways_until_it_is_not(world):
    schedule = nightly(jobs=[TRAIN])
    assert "job.prepare also runs at apply" in str(world.plan(schedule, PREPARE))
    assert actions(world.plan(schedule, PREPARE, target=schedule)) == {"schedule.nightly": "create"}
    world.apply(schedule, PREPARE)
    world.stack(schedule, PREPARE).trigger(schedule)
    assert created(world) == ["prepare", "prepare", "train"]
    assert actions(world.plan(schedule)) == {"job.prepare": "delete"}
    world.apply(schedule)
    with pytest.raises(PlanError, match="rayinfra trigger nightly"):
        world.plan(schedule, replace="job.train")


def test_with_detach_ticks_are_skipped_until_their_dependencies_have_succeeded(world):
    stack = world.stack(nightly(depends_on=[TRAIN]))
    stack.apply(detach=True)
    with pytest.raises(JobFailedError, match=r"job\.train, which it depends on, had not succeeded"):
        stack.trigger("nightly")


def test_a_dependencys_success_counts_while_it_is_among_the_last_ten_runs(world):
    stack = world.stack(nightly(jobs=[job("score")], depends_on=[PREPARE]))

    def fail(times):
        world.outcome = JobState.FAILED
        for _ in range(times):
            with pytest.raises(JobFailedError):
                stack.apply(replace=PREPARE)
        world.outcome = JobState.SUCCEEDED
        world.clock.advance(60)

    stack.apply()
    fail(9)
    stack.trigger("nightly")
    fail(1)
    with pytest.raises(JobFailedError, match="had not succeeded"):
        stack.trigger("nightly")


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"cron": "0 3 * * *"}, "cron"),
        ({"timezone": "Europe/Berlin"}, "timezone"),
        ({"overlap": "allow"}, "overlap"),
        ({"catch_up": "2h"}, "catch_up"),
        ({"paused": True}, "paused"),
        ({"keep": 5}, "keep"),
        ({"jobs": [TRAIN]}, "jobs"),
        ({"labels": {"team": "ads"}}, "labels.team"),
    ],
)
def test_each_setting_changes_in_place_unless_it_is_ignored(world, arguments, field):
    world.apply(nightly())
    assert not world.plan(nightly(**arguments, ignore_changes=[field])).has_changes
    assert effects(world.plan(nightly(**arguments))) == {field: "in place"}
    world.apply(nightly(**arguments))


def test_an_edit_of_a_job_is_named_and_shows_no_secret(world, tmp_path):
    def schedule(token="hunter2-one", **arguments):
        own = job("score", working_dir=tmp_path, env={"TOKEN": token}, **arguments)
        return nightly(jobs=[own], labels={"team": "ads"})

    (tmp_path / "run.py").write_text("1")
    assert "hunter2" not in world.plan(schedule()).to_json() + str(world.plan(schedule()))
    world.apply(schedule())
    assert "hunter2" not in str([live.marks for _, live in world.writes])
    assert "the env of job.score changed" in str(world.plan(schedule("hunter2-two")))
    assert "the settings of job.score changed" in str(world.plan(schedule(retries=1)))
    (tmp_path / "run.py").write_text("2")
    assert "the code of job.score changed" in str(world.plan(schedule()))
    world.sweep(after=7200)
    world.stack(schedule()).trigger("nightly")
    assert '"team": "ads"' in json.dumps(world.list(JOB)[0].body)


def test_what_a_running_tick_needs_is_busy(world):
    world.apply(nightly(jobs=[job("score", on=POOL, depends_on=[config()])]))
    world.outcome, edited = JobState.PENDING, nightly(jobs=[job("score", on=POOL)])
    world.stack(edited).trigger("nightly", detach=True)
    with pytest.raises(BusyError, match=r"schedule\.nightly needs it, and the tick for"):
        world.apply(edited)


def test_a_cluster_that_expires_is_warned_of(world):
    notes = world.stack(nightly(jobs=[job(on=cluster(ttl="1h"))])).validate()
    assert any("job.j fails once cluster.c has expired" in note for note in notes)


def test_without_the_reaper_it_is_refused():
    with pytest.raises(DeclarationError, match=r"schedule\.nightly: .*reaper=False"):
        Stack("demo", [nightly()], KubeRay(reaper=False)).validate()


def test_prevent_destroy_outlives_the_declaration_and_forget_deletes_no_job(world):
    world.apply(nightly(jobs=[PREPARE], prevent_destroy=True))
    world.stack().trigger("nightly")
    with pytest.raises(PlanError, match="prevent_destroy"):
        world.stack().destroy()
    world.stack().forget("schedule.nightly")
    assert {kind for kind, _ in world.rows} == {"cluster", "job"}
    assert [live.stamp for live in world.list(JOB)] == [None]


def test_a_manifest_of_another_projects_schedule_keeps_its_address():
    world = MemoryBackend()
    backup = manifest("Schedule", "nightly", {"spec": {"schedule": "@daily"}}, "velero.io/v1")
    assert backup.address == "schedule.nightly"
    world.apply(backup)
    assert [each.state for each in world.stack(backup).status()] == ["present"]
    with pytest.raises(DeclarationError, match="declared twice"):
        world.stack(backup, nightly())
    for now, gone in ((nightly(), "velero.io/v1/Schedule"), (backup, SCHEDULE)):
        assert sorted(change.action for change in world.plan(now).changes) == ["create", "delete"]
        world.apply(now)
        assert not world.names(gone)


def test_a_bare_name_means_the_job(world):
    stack = world.stack(nightly(), job("nightly"))
    stack.apply()
    assert stack.cancel("nightly").address == stack.history("nightly")[0].address == "job.nightly"
    assert stack.cancel("schedule.nightly").address == "schedule.nightly"
    with pytest.raises(PlanError, match=r"Did you mean job\.score"):
        stack.history("job.scor")


def test_a_failure_is_still_there_after_later_runs_and_no_plan_reads_it(world):
    def run(version):
        world.clock.advance(60)
        world.apply(job("train", f"python {version}.py"))

    run(0)
    world.outcome, stack = JobState.PENDING, world.stack(job("train", "python 1.py"))
    world.clock.advance(60)
    failed = stack.apply(no_wait=True)["job.train"].name
    world.finish(failed, JobState.FAILED, "ValueError: the loss is NaN\n")
    world.outcome = JobState.SUCCEEDED
    for version in range(1, 9):
        run(version)
    runs = stack.history("train")
    assert [run.state for run in runs] == ["succeeded"] * 8 + ["failed", "succeeded"]
    whys = ["its last run failed", "its entrypoint changed", "its first run"]
    assert [run.why for run in runs.runs[-3:]] == whys
    assert all(run.applied_by and run.started_at and run.ended_at for run in runs)
    assert stack.logs("train", run=failed) == "ValueError: the loss is NaN\n"

    read = []
    world.on_request = lambda verb, kind, name: read.append(kind)
    stack.plan()
    assert read and HISTORY not in read
    run(9)
    run(10)
    assert len(stack.history()) == 10
    with pytest.raises(PlanError, match=r"rayinfra history --of job\.train"):
        stack.logs("train", run=failed)
    stack.destroy()
    assert not world.rows
