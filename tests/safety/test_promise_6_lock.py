"""The stack's lock, and Ctrl-C."""

import getpass
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rayinfra import LockError
from tests.safety.declare import cluster, config, job
from tests.sandbox.waiting import wait_for
from tests.support.cli import Running

LOCK = "rayinfra-lock-demo"


def stall(proxy, write):
    """Hold up a write. Returns an event for its arrival, and one that lets it go on."""
    arrived, go_on = threading.Event(), threading.Event()

    def wait(request):
        arrived.set()
        go_on.wait(120)

    proxy.once(lambda request: str(request).startswith(write), wait)
    return arrived, go_on


def test_promise_6_the_lock_names_its_holder_and_holds_back_only_its_stack(stack, proxy, server):
    arrived, go_on = stall(proxy, "POST configmaps/settings")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(stack(config()).apply)
        assert arrived.wait(120)
        try:
            with pytest.raises(LockError, match=f"{getpass.getuser()}@.*process {os.getpid()}"):
                stack(config("late")).apply(lock_timeout=0)
            assert stack(config("late")).plan().has_changes
            stack(config("apart"), name="other").apply(lock_timeout=0)
        finally:
            go_on.set()
        first.result()
    assert not {LOCK, "late"} & set(server.names("configmaps"))


def test_promise_6_the_lock_of_another_machine_expires(stack, server):
    def holder(expires):
        data = {"format": 1, "token": "t", "holder": "ada@far", "pid": 1, "expires": expires}
        return {"data": {"data": json.dumps(data)}}

    server.create("configmaps", {"metadata": {"name": LOCK}, **holder(4_102_444_800)})
    with pytest.raises(LockError, match=r"ada@far.*expires at 2100-01-01T00:00:00Z"):
        stack(config()).apply(lock_timeout=0)
    server.patch("configmaps", LOCK, holder(1))
    stack(config()).apply(lock_timeout=0)
    assert server.get("configmaps", "settings") and not server.get("configmaps", LOCK)


def test_promise_6_the_lock_is_not_held_while_apply_waits(stack, proxy, server):
    proxy.finishes_jobs = False
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(stack(job()).apply)
        (name,) = wait_for(lambda: server.names("rayjobs"), "the job")
        try:
            wait_for(lambda: not server.get("configmaps", LOCK), "the lock to be given back", 20)
            stack(job(), config()).apply(no_wait=True, lock_timeout=0)
            assert not waiting.done()
        finally:
            server.finish_job(name)
        assert waiting.result()["job.j"].state == "succeeded"


def test_promise_5_applies_at_once_submit_once(stack, proxy):
    declared = job("second", depends_on=[job("first", on=cluster(depends_on=[config()]))])
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: stack(declared).apply(), range(3)))
    assert [result[declared].state for result in results] == ["succeeded"] * 3
    assert (len(proxy.created("rayjobs")), proxy.created("rayclusters")) == (2, ["c"])


def test_promise_6_ctrl_c_detaches_and_says_what_remains(stack, stack_file, proxy, server):
    proxy.finishes_jobs = False
    file = stack_file("[job('second', depends_on=[job('first')])]")
    with Running("apply", file, "--auto-approve") as running:
        running.until("submitted as")
        running.process.send_signal(signal.SIGINT)
        assert running.wait() == 130
    assert "Still under way: job.first" in running.output
    assert "Not started: job.second" in running.output
    assert not server.get("configmaps", LOCK)
    (name,) = server.names("rayjobs")
    proxy.finishes_jobs = True
    server.finish_job(name)
    stack(job("second", depends_on=[job("first")])).apply()
    assert len(proxy.created("rayjobs")) == 2


def test_promise_6_a_second_ctrl_c_leaves_at_once(stack_file, proxy):
    arrived, go_on = stall(proxy, "POST rayjobs")
    try:
        with Running("apply", stack_file("[job()]"), "--auto-approve") as running:
            assert arrived.wait(120)
            running.process.send_signal(signal.SIGINT)
            running.until("Ctrl-C again")
            assert running.process.poll() is None
            running.process.send_signal(signal.SIGINT)
            assert running.wait() == 130
        assert proxy.created("rayjobs") == []
    finally:
        go_on.set()
