"""Outputs: how they are declared, checked, recorded and handed on."""

import json
import os
import subprocess

import pytest

from rayinfra import ClusterSpec, DeclarationError, PlanError, RayInfraError, Stack, Submitter
from rayinfra.lifecycle.live import JOB, JobState
from rayinfra.lifecycle.messages import cause
from rayinfra.lifecycle.ray_env import verbatim, with_env
from rayinfra.resources.outputs import collecting, with_collector
from rayinfra_kuberay import KubeRay
from tests.planning.declare import actions, cluster, job

TRAIN = job("train", on=cluster(), outputs=["model"])
SCORE = job("score", on=cluster(), env={"MODEL": TRAIN.output("model")})


def collect(tmp_path, content, ending=""):
    """The exit code, the reason as rayinfra would give it, and what is kept."""
    (tmp_path / "json.py").write_text("raise SystemExit('a file of the job was imported')")
    if content is not None:
        (tmp_path / "content").write_bytes(content)
    entrypoint = f'[ ! -e content ] || cp content "$RAYINFRA_OUTPUT"; {ending}'
    kept, keys = tmp_path / "kept", ["a", "b"]
    env = {**os.environ, **with_collector({}, keys)["env_vars"], "RAYINFRA_COLLECT_TO": str(kept)}
    done = subprocess.run(
        collecting(entrypoint, keys), shell=True, cwd=tmp_path, env=env, capture_output=True
    )
    said = f"failed with exit code {done.returncode}, last available logs:\n{done.stdout.decode()}"
    return done.returncode, cause(said), json.loads(kept.read_bytes()) if kept.exists() else None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_declared_keys_are_kept_up_to_the_limit(tmp_path, encoding):
    values = {"a": "世" * 1328, "b": [1]}
    assert len(json.dumps(values, ensure_ascii=False, separators=(",", ":")).encode()) == 4000
    content = json.dumps({**values, "c": "x" * 9000}, indent=2).encode(encoding)
    assert collect(tmp_path, content)[::2] == (0, values)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "are missing: it wrote nothing"),
        (b"", "are not valid JSON"),
        (b"{'a': 1}", "are not valid JSON"),
        (b"[1]", "expected an object"),
        (b"[" * 100000, "are not valid JSON"),
        (b'{"a": NaN, "b": 1}', "are not valid JSON"),
        (b'{"a": "\xff", "b": 1}', "are not valid JSON"),
        (b'{"a": "\\ud800", "b": 1}', "are not valid JSON"),
        (b'{"a": 1}', "are missing the key b"),
        (b'{"a": "\\u0000", "b": 1}', "have a NUL character in a"),
        (b'{"a": "%s", "b": 1}' % (b"x" * 3987), "too large: 4001 bytes, and the limit is 4000"),
        (b" " * 2**21, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_outputs_fail_the_job_with_the_reason(tmp_path, content, reason):
    code, message, kept = collect(tmp_path, content, "printf 'no newline'")
    assert code and kept is None
    assert message.startswith("its outputs ") and reason in message


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("kill -9 $$", 137)])
def test_a_failure_keeps_its_exit_code_and_gives_no_outputs(tmp_path, ending, code):
    got = collect(tmp_path, b'{"a": 1, "b": 2}', ending)
    assert got == (code, f"failed with exit code {code}", None)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: TRAIN.output("modle"), "job.train has no output 'modle'. It declares model."),
        (lambda: job(outputs="model"), "outputs: expected a list"),
        (lambda: job(outputs=["a,b"]), "'a,b' is not valid"),
        (lambda: job(entrypoint=f"run {TRAIN.output('model')}"), "cannot be part of a text"),
        (lambda: ClusterSpec(env={"M": TRAIN.output("model")}), "but not of a pod"),
        (
            lambda: Stack(
                "s", [job(outputs=["a"], submitter=Submitter(native=True))], KubeRay()
            ).validate(),
            "outputs are collected by rayinfra's submitter",
        ),
    ],
)
def test_what_cannot_work_is_refused(declare, message):
    with pytest.raises(DeclarationError, match=message):
        declare()


def test_render_says_that_yaml_cannot_hold_an_output():
    text = Stack("s", [SCORE], KubeRay()).render()
    assert "# job.score lacks MODEL, as plain YAML cannot hold the output of job.train." in text


def run_train(world, state=JobState.SUCCEEDED, outputs=None, **options):
    name = world.stack(TRAIN).apply(no_wait=True, **options)[TRAIN].name
    world.finish(name, state, outputs=outputs)
    return name


def test_an_output_is_handed_on_and_is_that_of_the_latest_success(world):
    stack = world.stack(SCORE)
    assert "(known after apply)" in str(stack.plan())
    run_train(world, outputs={"model": "s3://first"})
    assert stack.output(TRAIN, "model") == "s3://first", "even before it is recorded"
    result = stack.apply(no_wait=True)
    assert result[TRAIN].outputs == {"model": "s3://first"}
    assert "s3://first" in str(world.body(JOB, result[SCORE].name))
    world.finish(result[SCORE].name)
    assert world.apply(SCORE)[TRAIN].outputs == {"model": "s3://first"}

    run_train(world, JobState.FAILED, replace=TRAIN)
    world.sweep()
    assert stack.output("train") == {"model": "s3://first"}
    with pytest.raises(PlanError, match=r"has no output 'loss'\. It has model\."):
        stack.output(TRAIN, "loss")


def test_outputs_are_part_of_the_identity_in_any_order(world):
    world.outcome = JobState.SUCCEEDED
    world.apply(job(outputs=["a", "b"]))
    assert actions(world.plan(job(outputs=["b", "a"]))) == {}
    assert "its outputs changed" in str(world.plan(job(outputs=["a"])))


def test_lost_outputs_start_no_dependent_and_rerun_nothing_unasked(world):
    run_train(world, outputs={"model": "s3://first"})
    world.sweep()
    name = run_train(world, outputs=None, replace=TRAIN)
    for asking in (world.stack(SCORE).apply, lambda: world.stack(SCORE).output(TRAIN)):
        with pytest.raises(RayInfraError, match=r"with `--replace job\.train`"):
            asking()
    assert world.names(JOB) == [name]


@pytest.mark.parametrize(
    ("name", "value", "runtime_env", "guarded"),
    [
        ("PIP_INDEX_URL", "https://u:pa$Word@host", {"pip": ["x"]}, False),
        ("UV_INDEX_URL", "https://u:pa$word@host", {"uv": ["x"]}, False),
        ("PIP_INDEX_URL", "https://u:pa$word@host", {}, False),
        ("TOKEN", "a$b", {"pip": {"packages": ["x @ https://${TOKEN}@host"]}}, False),
        ("PIP_CACHE_DIR", "$HOME", {}, True),
        ("OTHER", "a$b", {"pip": ["x"]}, True),
    ],
)
def test_what_pip_reads_is_not_guarded_against_expansion(name, value, runtime_env, guarded):
    got = with_env(runtime_env, {name: value})["env_vars"][name]
    assert got == (verbatim(value) if guarded else value)


def test_a_long_message_keeps_its_cause_and_no_secret():
    lines = ["setup failed", *["a frame"] * 1000, "no hunter2hunter2 at https://me:pw@host/simple"]
    message = cause("\n".join(lines), ["hunter2hunter2", "1"])
    assert message.startswith("setup failed\n...\na frame\n") and len(message) <= 2000
    assert message.endswith("no (sensitive) at https://(sensitive)@host/simple")
    assert cause(message) == message
