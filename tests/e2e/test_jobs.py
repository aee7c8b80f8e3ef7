"""Jobs on a running cluster."""

import hashlib
import json
import os
import random
import re
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

import rayinfra
from rayinfra import (
    BusyError,
    DeleteJob,
    Deletion,
    Job,
    JobFailedError,
    Manifest,
    SecretRef,
)
from rayinfra.lifecycle.live import BUNDLE, JOB, RECORD
from tests.sandbox.pythons import OWN_RAY, RAY_RELEASE, RAY_VERSION
from tests.sandbox.waiting import wait_for
from tests.support import cli
from tests.support.targets import bearer, printed, python

# Each of the middle jobs ends only once the other has started.
MEET = "touch {0}/{1}; until [ -e {0}/{2} ]; do sleep 0.2; done"


def in_ray(target, job_id):
    return target.backend.ask_ray(target.cluster("warm"), f"/api/jobs/{job_id}")["status"]


def write_stack_file(folder, name, jobs):
    (folder / "infra.py").write_text(
        "from rayinfra import *\n"
        "warm = ExistingCluster('warm')\n"
        f"stack = Stack({name!r}, [{jobs}])\n"
    )


def test_promise_5_a_diamond_runs_once_and_only_edits_rerun(warm, tmp_path):
    ran = warm.scratch / "diamond"
    meetings = {"left": ("left", "right"), "right": ("right", "left")}
    for name in ("first", "left", "right", "last"):
        (folder := tmp_path / "one" / name).mkdir(parents=True)
        meet = MEET.format(warm.scratch, *meetings[name]) if name in meetings else ""
        (folder / "run.sh").write_text(f"{meet}\necho {name} >> {ran}\n")
        (folder / ".gitignore").write_text("*.log\n")

    def diamond(root):
        def job(name, *needs):
            return Job(name, "sh run.sh", cluster=warm.existing, working_dir=name, depends_on=needs)

        first = job("first")
        return warm.stack(job("last", job("left", first), job("right", first)), name="d", root=root)

    result = diamond(tmp_path / "one").apply()
    order = ran.read_text().split()
    assert (order[0], sorted(order[1:3]), order[3:]) == ("first", ["left", "right"], ["last"])
    assert result["job.last"].state == "succeeded"
    assert result["job.last"].cluster_name == "warm"
    assert in_ray(warm, result["job.last"].job_id) == "SUCCEEDED"

    elsewhere = shutil.copytree(tmp_path / "one", tmp_path / "two", copy_function=shutil.copy)
    (elsewhere / "left" / "debug.log").write_text("ignored")
    assert not diamond(elsewhere).plan().has_changes
    assert diamond(elsewhere).apply()["job.last"].name == result["job.last"].name

    with (elsewhere / "left" / "run.sh").open("a") as script:
        script.write("# edited\n")
    diamond(elsewhere).apply()
    assert ran.read_text().split()[4:] == ["left", "last"]
    assert len(warm.backend.list(BUNDLE, "d")) == 4, "the bundle of the old code is removed"
    assert not diamond(elsewhere).plan().has_changes

    diamond(elsewhere).destroy()
    assert [live for kind in (JOB, RECORD, BUNDLE) for live in warm.backend.list(kind, "d")] == []


def test_promise_6_after_a_kill_the_next_apply_waits_for_the_same_run(warm, tmp_path):
    gate = warm.gate()
    write_stack_file(tmp_path, "killed", f"Job('long', {'echo begun; ' + gate.command!r}, warm)")
    command = ("apply", "--auto-approve", *warm.flags)
    with cli.Running(*command, cwd=tmp_path, env=warm.env) as first:
        first.until("job.long | begun")
    with (
        cli.Running(*command, cwd=tmp_path, env=warm.env) as second,
        cli.Running("logs", "long", "--follow", *warm.flags, cwd=tmp_path, env=warm.env) as logs,
    ):
        second.until("apply waits for it")
        logs.until("begun\n")
        gate.open()
        assert (second.wait(), logs.wait()) == (0, 0), second.output + logs.output
    assert "job.long: succeeded" in second.output
    assert gate.starts == 1


def test_entrypoints_env_and_files_arrive_unchanged(warm, tmp_path):
    values = {
        "QUOTES": 'it\'s "quoted" \\ \\n',
        "SHELL_ISH": "$HOME ${HOME} ${UNSET} $(id) $$ `id` a && b | c; d",
        "LINES": "one\ntwo\n",
        "WORLD": "žluťoučký 世界 🙂",
        "EMPTY": "",
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "odd"}}
    secret = Manifest({**secret, "stringData": {"key": values["SHELL_ISH"]}})
    folder = tmp_path / "my code"
    (folder / "sub dir").mkdir(parents=True)
    (folder / "sub dir" / "ü file.txt").write_text("inside\n")
    (folder / "link.txt").symlink_to("sub dir/ü file.txt")
    (folder / "linked dir").symlink_to("sub dir")
    (folder / "run me.sh").write_text("#!/bin/sh\necho executed\n")
    (folder / "run me.sh").chmod(0o755)
    large = random.Random(0).randbytes(16 * 2**20)
    (folder / "large.bin").write_bytes(large)
    show = (
        f"import json, os; print(json.dumps({{k: os.environ[k] for k in {[*values, 'HIDDEN']}}}))"
    )
    entrypoint = "\n".join(
        [
            "true && './run me.sh' | tr a-z A-Z",
            "cat link.txt 'linked dir/ü file.txt'",
            '[ "$HOME" = "`printenv HOME`" ] && echo \'$HOME\' "$(echo "a  b")" 世界',
            "sha256sum large.bin",
            python(show),
        ]
    )
    env = {**values, "HIDDEN": SecretRef("odd", "key")}
    job = Job("odd", entrypoint, cluster=warm.existing, working_dir=folder, env=env)
    stack = warm.stack(job, secret)
    result = stack.apply()

    echo = f"Running entrypoint for job {result[job].job_id}: {entrypoint}\n"
    *lines, printed_env = printed(stack.logs(job).replace(echo, ""))
    digest = hashlib.sha256(large).hexdigest()
    assert lines == ["EXECUTED", "inside", "inside", "$HOME a  b 世界", f"{digest}  large.bin"]
    assert json.loads(printed_env) == {**values, "HIDDEN": values["SHELL_ISH"]}
    stack.destroy()


def test_a_failing_job_shows_its_log_skips_dependents_and_lets_the_rest_finish(warm, tmp_path):
    crash = python("raise ValueError('the loss is ' + 'NaN')")
    jobs = f"bad := Job('bad', {crash!r}, warm), Job('after', 'true', warm, depends_on=[bad]), "
    write_stack_file(tmp_path, "failing", jobs + "Job('apart', 'true', warm)")

    def run(*arguments, code=0):
        return cli.rayinfra(*arguments, *warm.flags, cwd=tmp_path, env=warm.env, code=code)

    done = run("apply", "--auto-approve", code=1)
    assert "Error: job.bad: failing-bad-" in done.stderr
    assert "| ValueError: the loss is NaN" in done.stderr
    assert "job.after: skipped" in done.stdout
    assert "job.apart: succeeded" in done.stdout
    assert "its last run failed" in run("plan", "--detailed-exitcode", code=2).stdout
    states = {
        r["address"]: r["state"] for r in json.loads(run("status", "--json").stdout)["resources"]
    }
    states.pop("reaper.rayinfra-reaper", None)
    assert states == {
        "cluster.warm": "ready",
        "job.bad": "failed",
        "job.after": "not_started",
        "job.apart": "succeeded",
    }


def test_retries_timeouts_and_cancel_work_on_anothers_cluster(warm):
    mark, gate = warm.scratch / "tried", warm.gate()
    flaky = Job("flaky", f"echo >> {mark}; [ $(wc -l < {mark}) = 2 ]", warm.existing, retries=3)
    slow = Job("slow", "sleep 1000", warm.existing, timeout="50s", retries=3)
    unwanted = Job("unwanted", gate.command, warm.existing, retries=3)
    stack = warm.stack(flaky, slow, unwanted)
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(stack.apply)
        gate.until_started()
        with pytest.raises(BusyError, match=r"job.unwanted: job \S+ is (running|pending)"):
            stack.destroy()
        assert stack.cancel(unwanted).state == "stopped"
        with pytest.raises(JobFailedError) as failure:
            applying.result()

    result = failure.value.result
    assert [result[job].state for job in (flaky, slow, unwanted)] == [
        "succeeded",
        "failed",
        "stopped",
    ]
    assert [result[job].name[-2:] for job in (flaky, slow, unwanted)] == ["-2", "-1", "-1"]
    assert in_ray(warm, result[slow].job_id) == in_ray(warm, result[unwanted].job_id) == "STOPPED"
    assert gate.starts == 1
    stack.destroy()


def test_promise_8_with_no_apply_a_timeout_stops_and_a_deleted_job_is_remembered(warm):
    gate = warm.gate()
    late = Job("late", gate.command, warm.existing, timeout="1h")
    brief = Job(
        "brief", "echo last words", warm.existing, deletion=Deletion(on_success=[DeleteJob()])
    )
    stack = warm.stack(late, brief)
    started = stack.apply(no_wait=True)
    gate.until_started()
    warm.until_gone(started[brief].name, JOB)
    stack = warm.stack(evolve(late, timeout="1s"), brief, name=stack.name)
    stack.apply(no_wait=True, force=True)  # that timeout is overdue

    assert printed(stack.logs(brief)) == ["last words"]
    assert stack.status()[brief].state == "succeeded"
    wait_for(lambda: stack.status()[late].state == "failed", "the timeout")
    wait_for(lambda: in_ray(warm, stack.status()[late].job_id) == "STOPPED", "the stop in Ray")
    assert [change.address for change in stack.plan().changes] == ["job.late"]
    stack.destroy()


def test_parallelism_caps_running_jobs_and_replace_reruns(warm):
    room = warm.scratch / "room"
    jobs = [Job(name, f"mkdir {room} && sleep 2 && rmdir {room}", warm.existing) for name in "ab"]
    stack = warm.stack(*jobs)
    first = stack.apply(parallelism=1)
    second = stack.apply(replace=jobs[0])
    assert [second[job].name == first[job].name for job in jobs] == [False, True]
    assert second[jobs[0]].state == "succeeded"


def test_apply_says_when_tasks_ask_for_resources_that_no_group_has(warm):
    code = "import ray; ray.get(ray.remote(resources={'TPU9': 1})(lambda: 1).remote())"
    job = Job("greedy", python(code), warm.existing)
    stack, events = warm.stack(job), []
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(stack.apply, on_event=events.append)
        try:
            reasons = wait_for(
                lambda: [e.message for e in events if e.kind == "waiting" and "TPU9" in e.message],
                "the reason",
            )
        finally:
            stack.cancel(job)
    assert "resources that no group has" in reasons[0]
    assert isinstance(applying.exception(), JobFailedError)


def test_tasks_that_only_wait_their_turn_are_not_said_to_lack_a_group(warm):
    """One job has both kinds, so the word on the one shows that the other has been judged."""
    if not warm.is_local and RAY_RELEASE < (2, 52):
        pytest.skip("the older autoscaler does not complain of such tasks")
    code = (
        "import ray, time; f = ray.remote(lambda: time.sleep(600));"
        " group = ray.util.placement_group([{'CPU': 1}] * 99);"
        " ray.get([f.remote() for _ in range(40)] + [f.options(num_gpus=9).remote()])"
    )
    job = Job("crowded", python(code), warm.existing)
    stack, events = warm.stack(job), []

    def said(kind, part):
        return [e.message for e in events if e.kind == kind and part in e.message]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(stack.apply, on_event=events.append)
        try:
            wait_for(lambda: said("log", "resource requests {"), "Ray's complaint")
            wait_for(lambda: said("waiting", "placement group of {'CPU': 1.0}*99"), "the group")
            wait_for(lambda: said("waiting", "'GPU': 9.0"), "the reason")
        finally:
            stack.cancel(job)
    assert [line for line in said("log", "resource requests {") if "{'CPU': 1.0}*" in line]
    assert [m for m in said("waiting", "no group has") if "{'CPU': 1.0}" in m or "{" not in m] == []


def test_run_takes_no_lock_and_leaves_nothing(warm, tmp_path):
    (tmp_path / "step.sh").write_text('echo "step $CODE"; exit $CODE\n')

    def step(code):
        job = Job("step", "sh step.sh", warm.owned, working_dir=tmp_path, env={"CODE": code})
        return rayinfra.run(job, provider=warm.provider)

    with ThreadPoolExecutor(2) as pool:
        good, bad = pool.submit(step, "0"), pool.submit(step, "3")
    assert (good.result().state, printed(good.result().log_tail)) == ("succeeded", ["step 0"])
    assert isinstance(bad.exception(), JobFailedError)
    left = [live for kind in (JOB, RECORD, BUNDLE) for live in warm.backend.list(kind)]
    assert [live.name for live in left if live.stamp.stack.startswith("run-")] == []


def test_connect_runs_a_task_from_this_process(warm):
    if not warm.is_local and RAY_VERSION != OWN_RAY:
        pytest.skip("Ray Client needs the same version of Ray on both sides")
    import ray

    with warm.owner.connect(warm.owned) as cluster:
        ray.init(cluster.address, log_to_driver=False)
        try:
            assert ray.get(ray.remote(lambda: 6 * 7).remote()) == 42
            assert any("driver" in work for work in warm.owner.status()[warm.owned].busy)
        finally:
            ray.shutdown()
    assert "RAY_AUTH_TOKEN" not in os.environ


def test_promise_4_work_submitted_straight_to_ray_saves_its_cluster(warm, tmp_path):
    gate = warm.gate()
    (tmp_path / "infra.py").write_text(
        "from rayinfra import *\nstack = Stack('viewer', [ExistingCluster('warm')])\n"
    )
    with cli.Running(
        "dashboard", "warm", "--show-token", *warm.flags, cwd=tmp_path, env=warm.env
    ) as tunnel:
        tunnel.until("Ctrl-C")
        url = tunnel.output.splitlines()[0].split()[-1]
        token = "".join(re.findall(r"Token: (\S+)", tunnel.output))
        request = urllib.request.Request(
            f"{url}/api/jobs/",
            json.dumps({"entrypoint": gate.command, "submission_id": "by-hand"}).encode(),
            {**bearer(token), "Content-Type": "application/json"},
        )
        urllib.request.urlopen(request).close()
    gate.until_started()
    try:
        assert "Ray job by-hand is running" in str(warm.owner.plan(destroy=True))
        with pytest.raises(BusyError, match="Ray job by-hand is running"):
            warm.owner.destroy()
        with pytest.raises(BusyError, match="Ray job by-hand is running"):
            warm.owner.apply(replace=warm.owned)
    finally:
        gate.open()
    assert warm.cluster("warm").cluster.ready
