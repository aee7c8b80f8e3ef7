"""A progress bar in a log is a few lines, and all other lines stay."""

import itertools

import pytest
from click.testing import CliRunner

from rayinfra.applying.progress_bars import without_ticks
from rayinfra.cli.commands.apply import apply
from rayinfra.cli.options import Where
from tests.planning.declare import job
from tests.planning.memory import MemoryBackend


def tqdm(done, total=200, title="train"):
    percent = round(100 * done / total)
    return (
        f"{title}: {percent:3}%|{'█' * (percent // 10):10}| {done}/{total} [00:01<00:02, 9.1it/s]"
    )


BARS = {
    "tqdm": tqdm,
    "tqdm in colour, nested": lambda n: f"\x1b[32m{tqdm(n)}\x1b[0m\x1b[A",
    "tqdm with no total": lambda n: f"{n}it [00:{n % 60:02}, 97.20it/s]",
    "a title that changes": lambda n: tqdm(n, title=f"loss {1 / (n + 1):.4f}"),
    "keras 2": lambda n: f"{n:3}/200 [{'=' * (n // 10) + '>':.<30}] - ETA: 3s - loss: 0.{n}",
    "keras 3": lambda n: f"{n:3}/200 {'━' * 20} 2s 10ms/step - loss: 0.{n}",
    "pip": lambda n: f"   {'━' * 40} {n}.0/200.0 MB 9.1 MB/s eta 0:00:01",
}


@pytest.mark.parametrize("bar", BARS.values(), ids=BARS)
def test_a_bar_leaves_its_first_and_last_state(bar):
    ticks = [line for n in (*range(201), 200) for line in (bar(n), "")]
    first, *shown, last = without_ticks(["before", *ticks, "after"], clock=lambda: 0)
    assert (first, last) == ("before", "after")
    assert [line.strip() in bar(n) for line, n in zip(shown, (0, 200), strict=True)] == [True] * 2


def test_a_slow_bar_is_shown_every_30_seconds_and_where_it_stopped():
    now = 0

    def each_second():
        nonlocal now
        for now in range(100):
            yield tqdm(now)

    assert list(without_ticks(each_second(), lambda: now)) == [tqdm(n) for n in (0, 30, 60, 90, 99)]


def test_each_epoch_keeps_its_end():
    epochs = [tqdm(n, title=f"Epoch {e}") for e, n in itertools.product(range(3), range(201))]
    ends = [tqdm(200, title=f"Epoch {e}") for e in range(3)]
    assert list(without_ticks(epochs, lambda: 0)) == [epochs[0], *ends]


def test_a_line_with_carriage_returns_is_its_last_part():
    assert list(without_ticks(["a 1\ra 2\ra 3\r"])) == ["a 3"]


def test_ordinary_lines_are_never_dropped():
    lines = [
        *(f"step {n}/100: loss 0.{n}, 50% done" for n in range(50)),
        *(f"| model {n} | {n}% | {n}%|" for n in range(5)),
        *(f"[12:0{n}:00, 3 workers] up" for n in range(5)),
        *(f"##### {n}/5 #####" for n in range(5)),
        *["", "", "same", "same", "x" * 100_000],
    ]
    assert list(without_ticks(lines, lambda: 0)) == lines


@pytest.mark.parametrize(("flags", "lines"), [([], 3), (["--quiet"], 0), (["-q", "--json"], 0)])
def test_apply_shows_a_log_without_its_ticks_or_not_at_all(flags, lines, monkeypatch):
    world = MemoryBackend()
    world.logs = lambda *_: iter(["train begins", *map(tqdm, range(201))])
    monkeypatch.setattr(Where, "stack", lambda _: world.stack(job()))
    done = CliRunner().invoke(apply, ["--auto-approve", *flags], catch_exceptions=False)
    assert (done.exit_code, done.output.count("train")) == (0, lines)
