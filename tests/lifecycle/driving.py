"""Playing the operator and the reaper for the in-memory backend. Jobs go by their own names."""

import contextlib
import threading
from collections import Counter

from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.live import JOB, JobState


def short(live):
    return live.stamp.address.removeprefix("job.")


def created(world):
    return [short(live) for verb, live in world.writes if (verb, live.kind) == ("create", JOB)]


def unfinished(world):
    return sorted(short(live) for live in world.list(JOB) if not live.job.state.finished)


def states(stack):
    jobs = (each for each in stack.status().resources if each.address.startswith("job."))
    return {each.address.removeprefix("job."): each.state for each in jobs}


def end(world, *names, state=JobState.SUCCEEDED):
    """End these jobs, which have to be under way, and advance."""
    under_way = {short(live): live for live in world.list(JOB) if not live.job.state.finished}
    for name in names:
        world.finish(under_way[name].name, state)
    assert not [decision for decision in advance(world) if decision.failed]


@contextlib.contextmanager
def reaper(world, fail=None):
    """Meanwhile, jobs are started and ended. `fail` says how often each fails first."""
    stop, failures = threading.Event(), Counter(fail)

    def work():
        while not stop.wait(0.01):
            advance(world)
            for name in unfinished(world):
                failures[name] -= 1
                end(
                    world,
                    name,
                    state=JobState.FAILED if failures[name] >= 0 else JobState.SUCCEEDED,
                )

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
