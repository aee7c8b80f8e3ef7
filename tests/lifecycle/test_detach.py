"""`apply --detach`, with the test in the places of the operator and the reaper."""

import json
import threading

import pytest

from rayinfra import (
    ApplyError,
    BusyError,
    DeleteJob,
    Deletion,
    ExistingCluster,
    JobFailedError,
    PlanError,
    SecretRef,
    SharedCluster,
)
from rayinfra.lifecycle import batches
from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.errors import Forbidden, ProviderError, RayInfraError
from rayinfra.lifecycle.live import BUNDLE, CLUSTER, JOB, RECORD, JobState
from rayinfra.lifecycle.templates import TEMPLATE_PREFIX
from tests.lifecycle.driving import created, end, reaper, states, unfinished
from tests.planning.declare import actions, cluster, config, job, manifest, spec
from tests.planning.memory import MemoryBackend


def diamond(on=None, **left):
    top = job("top", on=on)
    sides = [job("left", on=on, depends_on=[top], **left), job("right", on=on, depends_on=[top])]
    return [top, *sides, job("end", on=on, depends_on=sides)]


def chain(on=None, **second):
    first = job("a", on=on)
    return [first, job("b", on=on, depends_on=[first, *second.pop("depends_on", ())], **second)]


@pytest.mark.parametrize("on", [None, SharedCluster("pool", spec(), idle_ttl="1m"), cluster()])
def test_a_diamond_runs_in_order_and_the_next_plan_is_empty(world, on):
    stack = world.stack(*diamond(on))
    result = stack.apply(detach=True)
    assert {result[each].state for each in stack.resources} == {"waiting"}
    assert created(world) == result.not_started == [] and not stack.plan().has_changes
    assert "job.end: it is waiting" in str(stack.plan())

    for expected in (["top"], ["left", "right"], ["end"]):
        advance(world)
        assert unfinished(world) == expected
        end(world, *expected)
    assert set(states(stack).values()) == {"succeeded"}
    assert world.waiting() == [] and not stack.plan().has_changes
    stack.destroy()
    world.sweep(after=60)
    assert world.rows == {}


def test_a_failure_is_retried_and_then_skips_only_its_dependents(world):
    stack = world.stack(*diamond(cluster(), retries=1), job("apart"))
    stack.apply(detach=True)
    advance(world)
    end(world, "top")
    world.finish(next(n for n in world.names(JOB) if "left" in n), JobState.FAILED)
    assert states(stack)["left"] == "waiting" and not stack.plan().has_changes
    advance(world)
    end(world, "left", state=JobState.FAILED)
    end(world, "right", "apart")
    assert sorted(created(world)) == ["apart", "left", "left", "right", "top"]
    assert states(stack) == {
        **dict.fromkeys(["top", "right", "apart"], "succeeded"),
        "left": "failed",
        "end": "skipped",
    }
    assert "job.left, which it waits for, failed" in str(stack.status())

    stack.apply(detach=True)
    advance(world)
    end(world, "left")
    end(world, "end")
    assert set(states(stack).values()) == {"succeeded"}
    assert len(world.names(JOB)) == 5


def test_parallelism_counts_a_job_that_ran_already_and_a_pool_keeps_to_its_count(world):
    pool = SharedCluster("pool", spec(), count=2)
    jobs = [job(f"j{index}", on=pool) for index in range(7)]
    world.stack(jobs[0]).apply(no_wait=True)
    world.stack(*jobs).apply(detach=True, parallelism=3)
    advance(world)
    assert {live.job.cluster for live in world.list(JOB)} == set(world.names(CLUSTER))
    for left in range(7, 0, -1):
        assert len(unfinished(world)) == min(left, 3)
        end(world, unfinished(world)[0])
    assert len(created(world)) == 7 and len(world.names(CLUSTER)) == 2


def test_a_later_apply_waits_for_the_same_runs_through_their_retries(world):
    stack = world.stack(*diamond(cluster(), retries=2))
    stack.apply(detach=True)
    with reaper(world, fail={"left": 2}):
        result = stack.apply()
    assert {each.state for each in result.values()} == {"succeeded"}
    assert sorted(created(world)) == ["end", "left", "left", "left", "right", "top"]


def test_a_waiting_apply_starts_what_no_reaper_does_and_reports_a_failure(world):
    stack = world.stack(*chain())
    stack.apply(detach=True)
    world.outcome = JobState.FAILED
    with pytest.raises(JobFailedError) as raised:
        stack.apply()
    assert [each.state for each in raised.value.result.values()] == ["failed", "skipped"]
    assert created(world) == ["a"]


def test_what_an_attached_apply_waits_for_can_be_handed_over_meanwhile(world):
    stack = world.stack(*chain(cluster()))
    attached = threading.Thread(target=stack.apply)
    attached.start()
    while not created(world):
        attached.join(0.01)
    stack.apply(detach=True)
    with reaper(world):
        attached.join()
    assert created(world) == ["a", "b"] and set(states(stack).values()) == {"succeeded"}


def test_no_wait_leaves_waiting_runs_waiting(world):
    stack = world.stack(*chain())
    stack.apply(detach=True)
    assert [each.state for each in stack.apply(no_wait=True).values()] == ["waiting"] * 2
    assert created(world) == []


def test_cancel_keeps_a_waiting_job_and_its_dependents_from_starting(world):
    stack = world.stack(*diamond())
    stack.apply(detach=True)
    advance(world)
    assert stack.cancel("left").state == "stopped"
    end(world, "top")
    end(world, "right")
    assert created(world) == ["top", "right"]
    assert (states(stack)["left"], states(stack)["end"]) == ("stopped", "skipped")
    assert actions(stack.plan()) == {"job.left": "create", "job.end": "create"}


def test_a_job_that_is_deleted_by_hand_is_not_started_again(world):
    stack = world.stack(*chain())
    stack.apply(detach=True)
    advance(world)
    world.delete(world.list(JOB)[0])
    advance(world)
    assert created(world) == ["a"] and states(stack) == {"a": "stopped", "b": "skipped"}


def test_a_job_that_is_deleted_at_its_end_still_lets_the_next_one_start(world):
    first = job("a", on=cluster(), deletion=Deletion(on_success=[DeleteJob()]))
    world.stack(job("b", depends_on=[first])).apply(detach=True)
    advance(world)
    world.finish(world.names(JOB)[0])
    world.sweep()
    advance(world)
    assert created(world) == ["a", "b"]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"entrypoint": "new"}, "its entrypoint changed"),
        ({"timeout": "1h"}, "its declaration changed"),
        ({"labels": {"team": "ml"}}, "its declaration changed"),
        ({"depends_on": [config(data={"key": "new"})]}, "configmap.settings changes"),
    ],
)
def test_an_edit_overtakes_a_waiting_run_and_leaves_the_running_one(world, edit, reason):
    before = {"depends_on": [config()]}
    world.stack(*chain(**before)).apply(detach=True)
    advance(world)
    stack = world.stack(*chain(**{**before, **edit}))
    plan = stack.plan()
    [change] = [change for change in plan.changes if change.address.startswith("job.")]
    assert (change.address, change.busy) == ("job.b", ()) and reason in change.reason
    stack.apply(plan, detach=True)
    assert not stack.plan().has_changes
    end(world, "a")
    assert created(world) == ["a", "b"] and not stack.plan().has_changes


def test_a_targeted_change_cancels_the_waiting_runs_that_depend_on_it(world):
    world.stack(*chain(depends_on=[config()])).apply(detach=True)
    stack = world.stack(*chain(depends_on=[config(data={"key": "new"})]))
    assert "this cancels job.b" in str(stack.plan(target="configmap.settings"))
    stack.apply(target="configmap.settings")
    advance(world)
    end(world, "a")
    assert states(stack) == {"a": "succeeded", "b": "skipped"}


def test_a_destroy_cancels_what_waits_but_needs_force_for_what_runs(world):
    stack = world.stack(*chain(cluster()))
    stack.apply(detach=True)
    stack.destroy()
    advance(world)
    assert world.rows == {}

    stack.apply(detach=True)
    advance(world)
    with pytest.raises(BusyError):
        stack.destroy()
    assert states(stack) == {"a": "pending", "b": "waiting"}
    stack.destroy(force=True)
    advance(world)
    assert world.rows == {} and created(world) == ["a"]


def test_a_waiting_run_keeps_its_code_and_its_cluster_and_lets_them_go(world, tmp_path):
    (tmp_path / "run.py").write_text("pass")
    first = job("a")
    second = job("b", on=cluster(idle_ttl="1m"), working_dir=".", depends_on=[first])
    stack = world.stack(second, root=tmp_path)
    stack.apply(detach=True)
    advance(world)
    world.run(world.names(JOB)[0])
    for _ in range(5):
        advance(world)
        assert world.sweep(after=40_000) == []
    assert len(world.names(BUNDLE)) == 2
    stack.cancel("b")
    end(world, "a")
    world.sweep(after=600)
    assert world.names(BUNDLE) == world.names(CLUSTER) == []


def test_a_run_that_waits_for_anothers_cluster_makes_that_busy(world):
    owner = world.stack(cluster(), name="owner")
    owner.apply()
    world.stack(job(on=ExistingCluster("c"))).apply(detach=True)
    with pytest.raises(BusyError, match="stack demo holds it"):
        owner.destroy()


def test_what_a_waiting_run_of_another_stack_refers_to_is_busy(world):
    owner = world.stack(manifest("Secret", "token", {"stringData": {"key": "v"}}), name="owner")
    owner.apply()
    world.stack(job(env={"KEY": SecretRef("token", "key")})).apply(detach=True)
    with pytest.raises(BusyError, match=r"job\.j of stack demo uses it, and is waiting"):
        owner.destroy()


def test_a_waiting_job_has_no_log_and_cannot_be_forgotten(world):
    stack = world.stack(job())
    stack.apply(detach=True)
    assert json.loads(stack.plan().to_json())["resource_changes"][0]["state"] == "waiting"
    with pytest.raises(PlanError, match="it is waiting"):
        stack.logs("j")
    with pytest.raises(PlanError, match="has been handed over"):
        stack.forget("job.j")


def test_a_shared_cluster_that_has_expired_is_made_again(world):
    pool = SharedCluster("pool", spec(), idle_ttl="1m")
    first = job("a", on=pool)
    between = job("b", depends_on=[first])
    stack = world.stack(job("c", on=pool, depends_on=[between]))
    stack.apply(detach=True)
    advance(world)
    end(world, "a")
    world.lingering = True
    [shared] = world.names(CLUSTER)
    assert world.sweep(after=60) == [("delete", shared)]
    end(world, "b")
    assert unfinished(world) == []
    world.collect()
    advance(world)
    assert unfinished(world) == ["c"] and world.names(CLUSTER) == [shared]
    assert not stack.plan().has_changes


def test_a_refused_start_is_tried_again_shown_and_holds_no_secret(world):
    stack = world.stack(job(env={"TOKEN": "hunter2-hunter2"}), job("next", depends_on=["job.j"]))
    stack.apply(detach=True)

    def refuse(verb, kind, name):
        if (verb, kind) == ("create", JOB):
            raise Forbidden("exceeded quota: hunter2-hunter2")

    world.on_request = refuse
    [decision] = advance(world)
    assert decision.failed and advance(world) == []
    assert states(stack)["j"] == "waiting" and "exceeded quota" in str(stack.status())
    assert "hunter2" not in f"{decision}{[record.marks for record in world.list(RECORD)]}"
    world.clock.advance(1800)
    advance(world)
    advance(world)
    assert states(stack) == {"j": "failed", "next": "skipped"}


def test_a_template_that_was_tampered_with_starts_nothing(world):
    stack = world.stack(job())
    stack.apply(detach=True)
    [name] = world.names(BUNDLE)
    world.rows[BUNDLE, name].data = b"something else"
    advance(world)
    assert created(world) == [] and "is not what an apply stored" in str(stack.status())


def test_what_cannot_be_handed_over_is_refused_before_anything_is_written(world):
    stack = world.stack(config(depends_on=[job()]))
    with pytest.raises(PlanError, match=r"configmap\.settings waits for job\.j"):
        stack.apply(detach=True)
    with pytest.raises(RayInfraError, match="--no-wait"):
        world.stack(job()).apply(detach=True, no_wait=True)
    assert world.writes == []


def test_a_timeout_ends_an_own_cluster_that_the_reaper_may_not_ask(world):
    world.stack(job(timeout="1m", deletion=Deletion(on_failure=[]))).apply(detach=True)
    advance(world)
    world.run(*world.names(JOB))

    def no_token(*_):
        raise Forbidden("cannot get secrets")

    world.ask_ray = no_token
    world.sweep(after=60)
    assert len(world.names(CLUSTER)) == 1
    assert "error at" not in dict(world.sweep(after=1)) and world.names(CLUSTER) == []


def test_a_provider_without_templates_is_refused():
    class Older(MemoryBackend):
        create_from = None

    world = Older()
    with pytest.raises(ProviderError, match="cannot start jobs by itself"):
        world.stack(job()).apply(detach=True)
    assert world.writes == []


def test_the_jobs_that_a_failed_step_does_not_concern_are_handed_over(world):
    def refuse(verb, kind, name):
        if (verb, name) == ("create", "settings"):
            raise ProviderError("refused")

    world.on_request = refuse
    with pytest.raises(ApplyError) as raised:
        world.stack(job("a"), job("b", depends_on=[config()])).apply(detach=True)
    result = raised.value.result
    assert (result["job.a"].state, result["job.b"].state) == ("waiting", "skipped")


def test_a_batch_has_its_own_records_and_only_the_env_that_its_template_allows(world):
    stack = world.stack(*chain(cluster()))
    stack.apply(detach=True)
    templates = [name for name in world.names(BUNDLE) if name.startswith(TEMPLATE_PREFIX)]
    stack.cancel("a")
    advance(world)
    before = str(stack.plan())
    env = {"RAYINFRA_SCHEDULED_AT": "02:00 $(X) $$", "LD_PRELOAD": "evil.so"}
    for _ in range(2):
        batches.begin(world, "demo.tick", templates, env=env)
        advance(world)
    body = json.dumps(world.list(JOB)[0].body)
    assert "RAYINFRA_SCHEDULED_AT" in body and "evil.so" not in body
    end(world, "a")
    assert created(world) == ["a", "b"] and str(stack.plan()) == before
    assert batches.cancel(world, "demo.tick", "enough")
    assert world.waiting() == [] and unfinished(world) == []
