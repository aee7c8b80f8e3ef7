"""A suggested command aims at the same stack and target as the one that printed it."""

import shlex

import pytest

from rayinfra.cli import hints, rayinfra
from rayinfra.cli.options import Where
from rayinfra.cli.output import say

STACK_FILE = """
from rayinfra import *
from rayinfra_kuberay import KubeRay
var("title", "")
spec = ClusterSpec(image="ray:" + var("tag", "1"), env={"TOKEN": var("hf-token", "")})
stack = Stack("demo", [Cluster("c", spec)], KubeRay(namespace="ml"))
"""


class Loaded(Exception):
    pass


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    """What becomes of a message, once a command has loaded its stack."""
    (tmp_path / "my ml").mkdir()
    for file in ("infra.py", "my ml/infra.py"):
        (tmp_path / file).write_text(STACK_FILE)
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hints, "_current", None)
    load = Where.stack

    def load_and_stop(where):
        try:
            load(where)
        finally:
            raise Loaded

    monkeypatch.setattr(Where, "stack", load_and_stop)

    def after(command, message):
        with pytest.raises(Loaded):
            rayinfra.main(shlex.split(command), standalone_mode=False)
        say(message)
        return capsys.readouterr().out.rstrip("\n")

    return after


@pytest.mark.parametrize(
    ("command", "hint", "expected"),
    [
        ("apply", "status", "status"),
        ("apply 'my ml' -n x", "logs train", "logs train 'my ml' --namespace x"),
        ("plan --var 'title=a b' --context c", "apply", "apply --context c --var 'title=a b'"),
        ("plan --var hf-token=hunter2hunter2", "apply", 'apply --var hf-token="${HF_TOKEN:?}"'),
        ("plan broken.py --var tag=2", "graph", 'graph broken.py --var tag="${TAG:?}"'),
        (
            "plan 'my ml' --var tag=2",
            "import --live",
            "import --live --namespace ml",
        ),
        (
            "plan 'my ml' --var tag=2",
            "forget cluster.c --stack other",
            "forget cluster.c --stack other --provider kuberay --namespace ml",
        ),
        (
            "destroy --stack demo --provider kuberay -n x",
            "status",
            "status --stack demo --provider kuberay --namespace x",
        ),
        ("status --stack demo", "apply", "apply FILE --provider local"),
        ("plan -n x", "init", "init"),
        ("plan -n x", "status -n y", "status -n y"),
        ("plan -n x", "logs 'unclosed", "logs 'unclosed"),
    ],
)
def test_a_hint_carries_what_the_user_gave(printed, command, hint, expected):
    assert printed(command, f"See `rayinfra {hint}`.") == f"See `rayinfra {expected}`."


def test_a_line_of_a_log_stays_as_it_is(printed):
    message = "job.a | try `rayinfra status`\n  | try `rayinfra status`"
    assert printed("plan -n x", message) == message


def test_kubectl_is_sent_to_the_same_place(printed):
    assert printed("plan --context c", "See `kubectl logs head`.") == (
        "See `kubectl logs head --namespace ml --context c`."
    )
