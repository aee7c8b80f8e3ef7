"""A schedule of every minute, on real Ray, with no client."""

import json
import re
from datetime import datetime
from itertools import pairwise

import psutil

from rayinfra.lifecycle.live import JOB
from tests.e2e.test_least_privilege import as_user
from tests.sandbox.images import OLDEST_PYTHON_IMAGE
from tests.sandbox.waiting import wait_for
from tests.support import cli

# The first tick fails. Each job notes that it ran, and for when.
STACK = """
from rayinfra import ExistingCluster, Job, Schedule, Stack, var
from rayinfra_kuberay import KubeRay

on, env = ExistingCluster("warm"), {"NOTES": var("notes")}
first = Job("first", "sh first.sh", on, working_dir="code", env=env, outputs=["for"])
then = Job("then", "sh then.sh", on, working_dir="code", env={**env, "FOR": first.output("for")})
minutely = Schedule(
    "minutely",
    "* * * * *",
    [then],
    timezone="Asia/Kathmandu",
    overlap="allow",
    paused=var("paused", False),
)
stack = Stack("ticking", [minutely], KubeRay(reaper_image=var("image")))
"""
FIRST = """
echo "first $RAYINFRA_SCHEDULED_AT" >> "$NOTES"
echo "{\\"for\\": \\"$RAYINFRA_SCHEDULED_AT\\"}" > "$RAYINFRA_OUTPUT"
"""
THEN = """
echo "then $FOR" >> "$NOTES"
if mkdir "$NOTES.failed" 2> /dev/null; then echo "the table is locked"; exit 3; fi
"""


def restart_what_ticks(target):
    if not target.is_local:
        target.kubectl("delete", "pod", "--selector=app.kubernetes.io/name=rayinfra-reaper")
        return
    lock = target.backend.folder.supervisor_lock
    killed = lock.read_text()
    psutil.Process(int(killed)).kill()

    def revived():
        target.backend.revive()  # which does nothing until the last thread has let go of the lock
        return lock.read_text() not in ("", killed)

    wait_for(revived, "another supervisor")


def test_three_ticks_run_once_each_and_a_failure_is_there_afterwards(warm, tmp_path):
    notes, code = warm.scratch / "notes", tmp_path / "code"
    code.mkdir()
    (code / "first.sh").write_text(FIRST)
    (code / "then.sh").write_text(THEN)
    (tmp_path / "infra.py").write_text(STACK)
    flags = [f"--var=notes={notes}", f"--var=image={OLDEST_PYTHON_IMAGE}"]
    flags += warm.flags or ["--provider=local"]
    if not warm.is_local:
        warm.kubectl("apply", "--filename=-", input=cli.rayinfra("roles").stdout)
        flags.append(f"--kubeconfig={as_user(warm.kubectl, 'rayinfra-apply', tmp_path).kubeconfig}")

    def run(*arguments, **options):
        return cli.rayinfra(*arguments, *flags, cwd=tmp_path, env=warm.env, **options).stdout

    def noted():
        return notes.read_text().splitlines() if notes.exists() else []

    def ticks():
        return list(warm.stack(name="ticking").history("schedule.minutely"))[::-1]

    run("apply", "--auto-approve")
    wait_for(noted, "the first tick's first job", timeout=180)
    restart_what_ticks(warm)
    wait_for(lambda: len(noted()) >= 2, "its second job", timeout=120)
    wait_for(lambda: len(ticks()) >= 3, "the third tick", timeout=180, interval=2)
    run("apply", "--auto-approve", "--var=paused=true")
    wait_for(lambda: all(tick.ended_at for tick in ticks()), "its end", timeout=180, interval=2)

    times = [tick.scheduled_at for tick in ticks()]
    moments = [datetime.fromisoformat(time).timestamp() for time in times]
    assert {later - earlier for earlier, later in pairwise(moments)} == {60}
    assert all(time.endswith(":00+05:45") for time in times)
    assert sorted(noted()) == [f"{job} {time}" for job in ("first", "then") for time in times]
    assert all(noted().index(f"first {time}") < noted().index(f"then {time}") for time in times)
    assert "No changes." in run("plan", "--var=paused=true")

    history = json.loads(run("history", "--json"))["runs"]
    job, tick = sorted((r for r in history if r["state"] == "failed"), key=lambda r: r["address"])
    assert (job["address"], job["tick"]) == ("job.then", tick["name"])
    assert "job.then failed" in tick["message"] and "exit code 3" in job["message"]
    wait_for(lambda: not warm.backend.get(JOB, job["name"]), "the failed job to go")
    assert "the table is locked" in run("logs", "then", "--run", job["name"])
    assert run("output", "first", "--key", "for").strip() == times[-1]

    assert "succeeded" in run("trigger", "minutely", "--at", tick["scheduled_at"])
    assert noted()[2 * len(times) :] == [f"then {tick['scheduled_at']}"]

    run("destroy", "--auto-approve")
    ours = re.compile("rayinfra-(run|history|schedule|template|code|stack)-")
    wait_for(lambda: not any(map(ours.search, warm.leftovers())), "its last object to go")
    assert not warm.backend.list(JOB)
