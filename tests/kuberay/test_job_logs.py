"""Reading a submitter's pod: the right container, and a log that the kubelet has rotated."""

import pytest

from rayinfra_kuberay.store.job_logs import outputs_left, submitter_container, without_counts


def meshed(message):
    containers = [{"name": "proxy"}, {"name": "own", "env": [{"name": "RAY_JOB_SUBMISSION_ID"}]}]
    statuses = [
        {"name": "proxy", "state": {"terminated": {"message": 'outputs: {"a": "not its own"}'}}},
        {"name": "own", "state": {"terminated": {"message": message}}},
    ]
    return {"spec": {"containers": containers}, "status": {"containerStatuses": statuses}}


def test_a_container_that_a_mesh_has_put_first_is_passed_over():
    assert submitter_container(meshed("")) == "own"
    assert outputs_left([meshed(""), meshed('outputs: {"a": 1}')]) == {"a": 1}
    assert outputs_left([meshed('outputs: {"a": "cut sh')]) is None


@pytest.mark.parametrize(
    ("kept", "shown"),
    [
        ("a b 2 c d 4 2 c d", "a b c d"),
        ("b 2 c d 4 2 c d", "b gap c d"),
        ("b c d 4 2 c d", "b c d gap"),
        ("4 2 c d", "gap c d"),
        ("a b 2 2 y z", "a b y z"),
    ],
)
def test_a_gap_is_marked_and_the_end_is_shown_once(kept, shown):
    count = "[rayinfra] lines so far: "
    text = "".join(f"{count * word.isdecimal()}{word}\n" for word in kept.split())
    lines = without_counts(text, whole=True).splitlines()
    assert ["gap" if "lines are missing" in line else line for line in lines] == shown.split()
