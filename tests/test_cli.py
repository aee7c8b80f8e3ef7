"""The command line: bad input gets one clear message, exit code 1, and writes nothing."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support import cli

SPEC = 'ClusterSpec(image="rayproject/ray:2.61.0")'


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, **options):
        if source:
            (tmp_path / "infra.py").write_text(f"from rayinfra import *\n{source}\n")
        env = {"RAYINFRA_HOME": str(tmp_path / "home"), **options.pop("env", {})}
        done = cli.rayinfra(*arguments, cwd=tmp_path, env=env, **options)
        assert not (tmp_path / "home").exists(), "something was written"
        return done

    return run


def stack_of(resources):
    return f'stack = Stack("s", [{resources}])'


CLUSTER = stack_of(f'Cluster("c", {SPEC})')


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (
            'WorkerGroup("g", memory="16GB")',
            "line 2: WorkerGroup('g'): memory: '16GB' is not a quantity",
        ),
        (f'Cluster("c", {SPEC}, ttl="soon")', "cluster.c: ttl: 'soon' is not a duration"),
        (f'Cluster("My_Cluster", {SPEC})', "name: 'My_Cluster' is not valid"),
        (stack_of(f'Cluster("c", {SPEC}), Cluster("c", {SPEC})'), "cluster.c is declared twice"),
        (
            f'a = Job("a", "x", {SPEC}, depends_on=["job.b"])\n'
            + stack_of(f'a, Job("b", "x", {SPEC}, depends_on=[a])'),
            "dependency cycle: job.a -> job.b -> job.a",
        ),
        (
            "x = 1\nsize = x / 0",
            "infra.py, line 3: ZeroDivisionError: division by zero\n    size = x / 0",
        ),
        ("stack = (", "infra.py, line 2: SyntaxError"),
        ("import sys; sys.exit(0)", "infra.py, line 2: SystemExit"),
        ("x = 1", "infra.py declares no stack"),
        ('var("size")', "variable size has no value. Pass --var size=VALUE"),
        (stack_of(f'Job("j", "x", {SPEC}, working_dir="nope")'), "job.j: working_dir: "),
    ],
)
def test_a_bad_stack_file(run, source, said):
    done = run(source, "apply", "--auto-approve", code=1)
    assert said in done.stderr
    assert [line[:7] for line in done.stderr.splitlines() if line[0] != " "] == ["Error: "]
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["plan", "absent.py"], "there is no stack file absent.py"),
        (["plan", "--no-such-flag"], "No such option"),
        (["plan", "--var", "unused=1"], "--var unused is never read"),
        (["plan", "--namespace", "ml"], "--provider kuberay"),
        (["plan", "--provider", "aws"], "Use one of: kuberay, local"),
        (["plan", "--target", "c"], "Did you mean cluster.c?"),
        (["plan", "--provider", "kuberay", "--kubeconfig", "absent"], "there is no kubeconfig at"),
        (["apply"], "With nobody to ask, pass --auto-approve"),
        (["apply", "--auto-approve", "--parallelism", "0"], "parallelism: expected a whole number"),
        (["logs", "nope"], "job.nope has not been submitted"),
        (["dashboard", "c"], "cluster.c has no running cluster"),
        (["forget", "cluster.c"], "owns nothing at cluster.c"),
        (["init"], "cannot write infra.py: File exists"),
    ],
)
def test_a_bad_command(run, arguments, said):
    assert said in run(CLUSTER, *arguments, code=1).stderr


def test_only_yes_approves(run):
    assert "was not approved" in run(CLUSTER, "apply", input="y\n", code=1).stderr


def test_an_unreachable_server(run, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unused.getsockname()[1]}"
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        flags = ("--provider=kuberay", "--kubeconfig=config")
        assert f"{server} does not answer" in run(CLUSTER, "plan", *flags, code=1).stderr
        assert (
            "has no context d. It has: c" in run("", "plan", *flags, "--context=d", code=1).stderr
        )


def test_the_line_of_an_error_shows_no_secret(run):
    said = run('Head(cpu="lots", env={"KEY": "hunter2-hunter2"})', "validate", code=1).stderr
    assert 'Head(cpu="lots", env=' in said
    assert "hunter2" not in said


def test_init_gives_a_stack_that_validates_renders_and_graphs(run):
    run("", "init")
    assert "is valid" in run("", "validate", "--kuberay-version=1.4").stdout
    kinds = [d["kind"] for d in yaml.safe_load_all(run("", "render").stdout)]
    assert kinds == ["ConfigMap", "Secret", "RayJob"]  # its code, and the job
    assert '"job.hello"' in run("", "graph").stdout
    assert run("", "graph", "--format=dot").stdout.startswith("digraph")


def test_variables_come_from_the_flag_then_the_environment(run):
    source = 'print("noise")\n' + stack_of(f'Cluster(var("name", "default"), {SPEC})')

    def address(*arguments, **env):
        plan = json.loads(run(source, "plan", "--json", *arguments, env=env).stdout)
        return plan["resource_changes"][0]["address"]

    assert address() == "cluster.default"
    assert address(RAYINFRA_VAR_name="env") == "cluster.env"
    assert address("--var=name=flag", RAYINFRA_VAR_name="env") == "cluster.flag"


def test_a_plan_has_colour_only_on_a_terminal_and_users_text_stays_text(run, tmp_path):
    def on_a_terminal(**env):
        ours, theirs = pty.openpty()
        env = {**os.environ, "TERM": "xterm", "RAYINFRA_HOME": str(tmp_path / "home"), **env}
        command = [sys.executable, "-m", "rayinfra", "plan"]
        subprocess.run(command, cwd=tmp_path, env=env, stdout=theirs, check=True)
        with open(ours, "rb", buffering=0) as screen, open(theirs):
            return screen.read(2**16).decode()

    plain = run(stack_of(f'Job("j", "echo \\x1b[2J", {SPEC})'), "plan").stdout
    assert "echo \\x1b[2J" in plain
    assert "\x1b" not in plain + on_a_terminal(NO_COLOR="1")
    assert "\x1b[32m  + job.j" in on_a_terminal(NO_COLOR="")


def test_version_and_completion(run):
    assert run("", "--version").stdout.startswith("rayinfra 0.")
    assert "_RAYINFRA_COMPLETE" in run("", "completion", "zsh").stdout
    env = {"_RAYINFRA_COMPLETE": "bash_complete", "COMP_WORDS": "rayinfra de", "COMP_CWORD": "1"}
    assert run("", env=env).stdout == "plain,destroy\n"


@pytest.mark.parametrize("arguments", [["-c", "import rayinfra"], ["-m", "rayinfra", "--help"]])
def test_starting_loads_neither_ray_nor_kubernetes_nor_networkx(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rayinfra.stack" in loaded
    assert not loaded & {"ray", "kubernetes", "networkx"}
