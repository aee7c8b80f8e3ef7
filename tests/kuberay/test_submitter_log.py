"""The submitter's copy of a log, of which it is only ever given the last lines."""

import random

import pytest

from rayinfra_kuberay.rendering import submitter_program as program
from rayinfra_kuberay.store.job_logs import without_counts


@pytest.fixture
def copy(monkeypatch, capsysbinary):
    """What a reader sees of a log that grows by these pieces, with one look after each."""
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")

    def copied(pieces):
        written = b""

        def chunks(method, path, timeout):
            lines = int(path.partition("lines=")[2].partition("&")[0])
            ended = written.endswith(b"\n")
            yield b"\n".join(written.split(b"\n")[-lines - ended :])

        monkeypatch.setattr(program, "chunks", chunks)
        log = program.Log({"submission_id": "j", "driver_node_id": "n"})
        for piece in pieces:
            written += piece
            log.copy()
        log.finish()
        return without_counts(capsysbinary.readouterr().out.decode(errors="replace"), whole=True)

    return copied


def test_ray_2_52_with_a_token_is_asked_on_the_drivers_node(monkeypatch):
    """The end-to-end tests show this on that Ray itself, which CI does not run."""
    asked = []

    def chunks(method, path, body=None, timeout=30, agent=""):
        asked.append((agent, path.partition("?")[0]))
        yield b"text"

    monkeypatch.setattr(program, "chunks", chunks)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token")
    info = {"submission_id": "j", "driver_node_id": "n", "driver_agent_http_address": "http://n:1"}
    for release, mode in [((2, 52), "token"), ((2, 52), "disabled"), ((2, 53), "token")]:
        monkeypatch.setattr(program, "ray_release", lambda release=release: release)
        monkeypatch.setenv("RAY_AUTH_MODE", mode)
        assert program.log_file(info, ".outputs") == (b"text", False)
    by_dashboard = ("", "/api/v0/logs/file")
    assert asked == [("http://n:1", "/logs/job-driver-j.log.outputs"), by_dashboard, by_dashboard]


def numbered(first, last):
    return b"".join(b"%099d\n" % number for number in range(first, last))


@pytest.mark.parametrize("seed", range(5))
def test_each_byte_is_copied_once_however_the_log_grows_or_repeats_itself(copy, seed):
    chance = random.Random(seed)
    pieces = []
    for n in range(12):
        fresh = [b"\xff%d\r" % n, b"x" * 500_000 + b"%d" % n, numbered(n * 5000, n * 5000 + 5000)]
        pieces.append(chance.choice([*fresh, b"", b"same\n" * 9000]))
    pieces.append(b"\n")
    assert copy(pieces).split("\n") == b"".join(pieces).decode(errors="replace").split("\n")


def test_a_long_log_is_whole_if_it_grows_slowly(copy):
    pieces = [numbered(first, first + 15_000) for first in range(0, 120_000, 15_000)]
    assert copy(pieces) == b"".join(pieces).decode()


def test_a_burst_leaves_one_marked_gap_and_the_copy_goes_on(copy):
    lines = copy([numbered(0, 2), numbered(2, 100_000), numbered(100_000, 100_005)]).splitlines()
    assert [int(line) for line in lines[:2]] == [0, 1]
    assert "Lines are missing here" in lines[2]
    assert [int(line) for line in lines[3:]] == list(range(int(lines[3]), 100_005))
