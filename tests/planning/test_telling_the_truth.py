"""Status, an apply's last lines and its advice say what is so."""

import pytest

from rayinfra import DeleteCluster, Deletion, JobFailedError, JobState, PlanError, SharedCluster
from rayinfra.cli.commands.apply import apply, carry_out
from rayinfra.lifecycle.live import JOB
from rayinfra.planning.plan import basis_of
from tests.planning.declare import actions, cluster, fixed, job, spec


def pipeline(day):
    extract = job("extract", env={"DAY": day})
    return [job("report", depends_on=[extract]), job("apart")]


def test_runs_that_a_new_value_would_repeat_are_outdated_and_each_has_its_times(world):
    world.apply(*pipeline("monday"))
    assert not any(status.outdated for status in world.stack(*pipeline("monday")).status())

    world.outcome, later = JobState.RUNNING, world.stack(*pipeline("tuesday"))
    assert later.status()["job.extract"].outdated == "its env changed since this run"
    later.apply(no_wait=True)

    status = later.status()
    assert {each.address: (each.state, bool(each.outdated)) for each in status} == {
        "job.extract": ("running", False),
        "job.report": ("succeeded", True),
        "job.apart": ("succeeded", False),
    }
    assert "(outdated)" in str(status) and status["job.extract"].ended_at is None
    assert all(each.started_at for each in status) and status["job.apart"].ended_at


def test_the_times_outlive_the_job_and_a_failure_is_not_outdated(world):
    world.outcome, stack = JobState.FAILED, world.stack(job())
    with pytest.raises(JobFailedError):
        stack.apply()
    before = stack.status()["job.j"]
    world.delete(world.get(JOB, before.name))

    after = stack.status()["job.j"]
    assert before.started_at and (after.started_at, after.outdated) == (before.started_at, "")


def test_an_edited_or_dropped_cluster_is_outdated(world):
    world.apply(cluster(fixed(replicas=1)), cluster(name="dropped"))
    status = world.stack(cluster(fixed(replicas=2))).status()
    assert "replicas" in status["cluster.c"].outdated
    assert status["cluster.dropped"].outdated == "it is no longer declared"


def test_status_still_answers_when_no_plan_can_be_made(world, tmp_path):
    world.apply(job())
    status = world.stack(job(working_dir=tmp_path / "gone")).status()
    assert status["job.j"].state == "succeeded" and "working_dir" in status.warnings[0]


def test_what_nothing_has_acted_on_is_overdue_until_a_sweep_comes(world):
    world.outcome = JobState.RUNNING
    kept = job(deletion=Deletion(on_success=[DeleteCluster(after="5m")], on_failure=[]))
    stack = world.stack(kept, job("slow", timeout="10m"), cluster(ttl="2h"))
    result = stack.apply(no_wait=True)
    world.run(result[kept].name)
    world.finish(result[kept].name)
    assert not stack.status()[kept].overdue
    # Its stage still needs the reaper, so a plan would repair that.
    assert [c.swept for c in basis_of(world.plan(kept, target=kept)).changes] == [True]

    world.clock.advance(3 * 3600)
    assert all(status.overdue for status in stack.status())
    assert "overdue by 2h55m" in stack.status()[kept].expiry
    world.sweep()
    assert not stack.status()[kept].overdue


def test_replace_runs_a_job_that_was_forgotten(world):
    first = world.apply(job())["job.j"].name
    world.stack(job()).forget("job.j")
    with pytest.raises(PlanError, match=r"`rayinfra apply --replace job\.j`"):
        world.plan(job())
    assert world.apply(job(), replace="job.j")["job.j"].name != first
    assert first in world.names(JOB)


def test_lifting_protection_works_after_a_dependency_has_run_again(world):
    def declared(protected):
        return job("publish", depends_on=[job("train")], prevent_destroy=protected)

    world.apply(declared(True))
    world.stack(declared(True)).apply(target="job.train", replace="job.train")
    with pytest.raises(PlanError, match="prevent_destroy=False"):
        world.plan(declared(True))
    assert actions(world.plan(declared(False))) == {"job.publish": "replace"}


def test_a_shared_cluster_that_no_job_has_reached_is_not_started(world):
    world.outcome = JobState.RUNNING
    second = job("second", on=SharedCluster("pool", spec()), depends_on=[job("first")])
    result = world.stack(second).apply(no_wait=True)
    assert sorted(result.not_started) == ["job.second", "shared_cluster.pool"]


@pytest.fixture
def last_lines(capsys, monkeypatch):
    monkeypatch.setattr("rayinfra.cli.hints._current", None)  # another test's command

    def run(stack, *flags, verb="Apply", **options):
        act = stack.apply if verb == "Apply" else stack.destroy
        with apply.make_context("apply", list(flags)):
            carry_out(verb, lambda on_event: act(on_event=on_event, **options), as_json=False)
        return capsys.readouterr().out.splitlines()

    return run


def test_the_last_lines_count_what_happened(world, last_lines):
    def sweep(value):
        return [job("steady"), *(job(f"t{n}", env={"V": value}) for n in range(4))]

    world.apply(*sweep("one"))
    assert last_lines(world.stack(*sweep("two")))[-1].endswith("1 already done, 4 succeeded.")
    world.outcome = JobState.FAILED
    with pytest.raises(JobFailedError):
        world.stack(*sweep("three")).apply()
    assert last_lines(world.stack(job("steady")))[-1].endswith("1 already done, 4 removed.")


def test_going_on_keeps_the_target_and_repeats_no_replacement(world, last_lines):
    second = job("second", depends_on=[job("first")])
    world.apply(second, job("other"))
    world.outcome, both = JobState.RUNNING, ["job.first", "job.second"]
    options = {"target": second, "replace": both, "no_wait": True}
    said = last_lines(world.stack(second, job("other")), "--auto-approve", "--no-wait", **options)
    assert "`rayinfra apply --target job.second --replace job.second --auto-approve`" in said[-1]


def test_destroying_a_stack_that_is_not_there_says_which_are(world, last_lines):
    world.apply(job())
    said = "\n".join(last_lines(world.stack(name="dmeo"), verb="Destroy"))
    assert "Nothing of stack dmeo was found" in said and "The stacks there are: demo." in said
    assert "complete" not in said
