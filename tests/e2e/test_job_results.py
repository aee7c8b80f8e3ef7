"""How a job's outcome, outputs and log get back, whatever becomes of its submitter."""

import json
import shlex

import pytest

from rayinfra import BusyError, DeleteJob, Deletion, Job, JobFailedError, Submitter, reap, run
from rayinfra.lifecycle.live import JOB, SETTLED
from tests.local.machine import Machine
from tests.sandbox.pythons import RAY_RELEASE
from tests.sandbox.waiting import wait_for
from tests.support import cli, specs
from tests.support.targets import OPERATOR_HAS_TOKENS, printed, python

ODD = 'it\'s "quoted" \\ $HOME ${UNSET} $(id) $$ `id`\nžluťoučký 世界 🙂\n'
OUTPUTS = {"text": ODD, "data": {"loss": [0.5, None], "ok": True}}


def writing(content):
    return f'printf %s {shlex.quote(content)} > "$RAYINFRA_OUTPUT"'


def keeping(path, *names):
    code = f"json.dump([os.environ[name] for name in {names}], open({str(path)!r}, 'w'))"
    return python(f"import json, os; {code}")


def in_ray(target, job_id):
    return target.backend.ask_ray(target.cluster("warm"), f"/api/jobs/{job_id}")["status"]


def test_outputs_outlive_a_huge_log_a_lingering_sidecar_and_their_cluster(warm, tmp_path):
    forged = shlex.quote("outputs: " + json.dumps({"text": "forged", "data": 1}))
    entrypoint = f"{writing(json.dumps(OUTPUTS))}; seq -f %099.0f 2000000; echo {forged}"
    sidecar = {"name": "proxy", "image": specs.IMAGE, "command": ["sleep", "infinity"]}
    submitter = Submitter(pod_template={"spec": {"containers": [sidecar]}})
    first = Job("first", entrypoint, warm.spec(), outputs=list(OUTPUTS), submitter=submitter)
    env = {"TEXT": first.output("text"), "DATA": first.output("data")}
    second = Job("second", keeping(warm.scratch / "got", *env), warm.existing, env=env)
    stack = warm.stack(second)
    assert "env.TEXT" in str(stack.plan()) and "(known after apply)" in str(stack.plan())

    name = stack.apply(target=first)[first].name
    job = warm.backend.get(JOB, name)
    warm.until_gone(job.job.cluster)
    assert warm.is_local or "heard" in job.marks, "it did not wait for KubeRay's five minutes"
    assert warm.backend.outputs(job) == OUTPUTS
    result = stack.apply()

    assert (result[first].name, result[first].outputs) == (name, OUTPUTS)
    text, data = json.loads((warm.scratch / "got").read_text())
    assert (text, json.loads(data)) == (ODD, OUTPUTS["data"])
    assert not stack.plan().has_changes
    assert printed(result[first].log_tail)[-2:] == [f"{2000000:099}", shlex.split(forged)[0]]
    if not warm.is_local:
        *lines, _ = (line for line in stack.logs(first).splitlines() if line[:1] in "0[o")
        numbers = [int(line) if line.isdecimal() else None for line in lines]
        gaps = [(a, b) for a, b in zip([0, *numbers], numbers, strict=False) if b and a is not None]
        assert all(b == a + 1 for a, b in gaps), "a gap is marked, and no line is repeated"
        assert numbers[-1] == 2000000

    def output(*arguments, code=0):
        command = ("output", "first", "--stack", stack.name, *arguments, *warm.flags)
        return cli.rayinfra(*command, cwd=tmp_path, env=warm.env, code=code)

    assert json.loads(output().stdout) == OUTPUTS
    assert output("--key", "text").stdout == f"{ODD}\n"
    stack.destroy()


def test_the_cause_of_a_failure_is_shown(warm):
    noise = r"printf 'a\n\377\376\n'; head -c 5000000 /dev/zero | tr '\0' x; echo"
    jobs = [
        Job("noisy", f"{noise}; sleep 1; python -c '1/0'", warm.existing),
        Job("forgetful", writing('{"other": 1}'), warm.existing, outputs=["model"]),
        Job(
            "uninstallable",
            "true",
            warm.existing,
            runtime_env={"pip": ["${PACKAGE}"]},
            env={"PACKAGE": "hunter2hunter2", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/a$b"},
        ),
    ]
    stack, events = warm.stack(*jobs), []
    with pytest.raises(JobFailedError) as failure:
        stack.apply(on_event=events.append)

    noisy, forgetful, uninstallable = (failure.value.result[job] for job in jobs)
    streamed = "\n".join(e.message for e in events if (e.kind, e.address) == ("log", "job.noisy"))
    for log in (streamed, stack.logs("noisy")):
        assert printed(log)[:3] == ["a", "��", "x" * 5000000]
        assert printed(log)[-1] == "ZeroDivisionError: division by zero"
    assert noisy.log_tail.endswith("ZeroDivisionError: division by zero\n")
    assert forgetful.message == "its outputs are missing the key model."
    assert "No matching distribution found for (sensitive)" in uninstallable.message
    assert "Looking in links: /a$b\n" in uninstallable.message
    assert "hunter2" not in str(failure.value) + str(stack.status())
    stack.destroy()


def test_promise_5_a_job_that_nobody_followed_to_its_success_does_not_run_again(warm):
    """On Kubernetes it loses its submitters. Locally it loses the supervisor, past its timeout."""
    gate = warm.gate()
    entrypoint = f"{gate.command}; echo done; {writing(json.dumps(OUTPUTS))}"
    job = Job("orphan", entrypoint, warm.existing, outputs=list(OUTPUTS))
    stack = warm.stack(job)
    name = stack.apply(no_wait=True)[job].name
    gate.until_started()
    job_id = warm.backend.get(JOB, name).job.job_id

    def given_up():
        pods = ("pods", f"--selector=job-name={name}")
        warm.kubectl("delete", *pods, "--wait=false")
        return warm.kubectl.json("get", "rayjob", name)["status"]["jobDeploymentStatus"] == "Failed"

    if warm.is_local:
        Machine(warm.provider.home).supervisor().kill()
    else:
        wait_for(given_up, "KubeRay to give up on it", interval=1)
        assert stack.status()[job].state == "running"
        assert not stack.plan().has_changes
        with pytest.raises(BusyError, match="is running"):
            stack.apply(replace=job)
    gate.open()
    wait_for(lambda: in_ray(warm, job_id) == "SUCCEEDED", "its end in Ray")
    if warm.is_local:
        database = warm.backend.database
        with database.editing(JOB, name, warm.backend.get(JOB, name).uid) as row:
            row.marks["stamp"] = json.dumps({**json.loads(row.marks["stamp"]), "timeout": 1})
        assert stack.status()[job].state == "succeeded"

    result = stack.apply()[job]
    assert (result.name, result.state) == (name, "succeeded")
    if not warm.is_local and OPERATOR_HAS_TOKENS and RAY_RELEASE[:2] == (2, 52):
        assert not result.outputs, "this Ray gives its files to the submitter alone"
    else:
        assert result.outputs == OUTPUTS
        assert "done" in printed(stack.logs(job))
    assert not stack.plan().has_changes
    assert gate.starts == 1
    stack.destroy()


def test_an_apply_that_slept_through_the_retries_gives_their_last_outcome(warm):
    tries = warm.scratch / "slept-through"
    flaky = Job("flaky", f"echo >> {tries}; [ $(wc -l < {tries}) = 3 ]", warm.existing, retries=2)
    stack = warm.stack(flaky)

    def sleep_through(event):
        if event.message.startswith("submitted as"):
            stack.apply(detach=True)
            wait_for(lambda: stack.status()[flaky].state == "succeeded", "the retries", 300, 1)

    result = stack.apply(on_event=sleep_through)[flaky]
    assert (result.state, result.name[-2:], tries.read_text()) == ("succeeded", "-3", "\n" * 3)
    stack.destroy()


def test_run_gets_the_outputs_of_a_job_that_goes_at_once_though_a_sweep_comes_first(warm):
    at_once = Deletion(on_success=[DeleteJob()])
    job = Job("step", writing('{"n": 1}'), warm.existing, outputs=["n"], deletion=at_once)

    def is_swept(name):
        reap(provider=warm.provider)
        live = warm.backend.get(JOB, name)
        return live is None or (SETTLED in live.marks and not live.deleting)

    def sleep_through(event):
        if event.message.startswith("submitted as"):
            wait_for(lambda: is_swept(event.message.split()[-1]), "a sweep", 300, 1)

    result = run(job, provider=warm.provider, on_event=sleep_through)
    assert result.outputs == {"n": 1} and warm.backend.get(JOB, result.name) is None
