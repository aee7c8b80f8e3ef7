"""Whichever write an apply fails at, the next one finishes the work: no duplicate, no orphan."""

import functools
import gc
import json
import signal
import threading
from collections import Counter

import pytest

from rayinfra import RayInfraError, Stack
from rayinfra.applying import waiting
from rayinfra_kuberay import KubeRay
from tests.safety.declare import cluster, pipeline
from tests.safety.proxy import LOSE_RESPONSE, refusal
from tests.sandbox.waiting import wait_for
from tests.support.cli import Running

PHASES = ("create", "edit", "destroy")
LOCK = "rayinfra-lock-demo"


class Cycle:
    """Creates, edits and destroys one stack."""

    def __init__(self, stack, proxy, server, code):
        self._stack, self._proxy, self._server, self._code = stack, proxy, server, code

    def run(self, phase):
        stack = self._stack(*pipeline(self._code, edited=phase != "create"))
        (stack.destroy if phase == "destroy" else stack.apply)(parallelism=1)

    def end_state(self, phase):
        """What is live, and what was created on the way. The plan has to be empty."""
        stack = self._stack(*pipeline(self._code, edited=phase != "create"))
        plan = stack.plan(destroy=phase == "destroy")
        assert not plan.has_changes, str(plan)
        # The garbage collector takes the code of a bundle whose deletion was cut short.
        contents = wait_for(self._collected, "the garbage collector", interval=0.02)
        state = {key: _essence(item) for key, item in contents[0].items()}
        made = [sorted(self._proxy.created(kind)) for kind in ("rayclusters", "rayjobs")]
        self._proxy.requests.clear()
        self._proxy.cut_watches()
        if phase == "destroy":
            self._server.delete("rayclusters")
        return state, made

    def wipe(self):
        for plural in ("rayjobs", "rayclusters", "secrets", "configmaps"):
            self._server.delete(plural)

    def _collected(self):
        contents = self._server.contents()
        uids = {item["metadata"]["uid"] for item in contents.values()}
        owners = [o for i in contents.values() for o in i["metadata"].get("ownerReferences", ())]
        return [contents] if all(owner["uid"] in uids for owner in owners) else None

    @functools.cached_property
    def undisturbed(self):
        """By phase: the writes, and the end state."""
        found = {}
        for phase in PHASES:
            self.run(phase)
            found[phase] = landed_writes(self._proxy), self.end_state(phase)
        return found


def landed_writes(proxy):
    """Each as (request, how many like it came before)."""
    writes, seen = [], Counter()
    for request in filter(lambda r: r.landed, proxy.requests):
        # How often the lock is taken depends on how long the waits are.
        if request.name != LOCK or not (seen[str(request)] or request.method == "PATCH"):
            writes.append((str(request), seen[str(request)]))
        seen[str(request)] += 1
    return writes


def _essence(item):
    annotations = item["metadata"].get("annotations", {})
    claims = json.loads(annotations.get("rayinfra.io/claims", "{}")).get("claims", ())
    data = item.get("data")
    if item["metadata"]["name"].startswith("rayinfra-history-"):
        # When and why a run began does depend on where an apply was cut short.
        data = [(run["name"], run["state"]) for run in json.loads(data["data"])["entries"]]
    return annotations.get("rayinfra.io/stamp"), item.get("spec"), data, len(claims)


def differences(found, expected):
    """Only the parts that differ: pytest takes minutes to compare whole end states as text."""
    found, expected = ({**state, "created": [made]} for state, made in (found, expected))
    absent = ("absent",) * 4
    return "\n".join(
        f"{key}: {part} is not {wanted}"
        for key in found.keys() | expected.keys()
        for part, wanted in zip(found.get(key, absent), expected.get(key, absent), strict=True)
        if part != wanted
    )


@pytest.fixture
def cycle(stack, proxy, server, tmp_path, monkeypatch):
    monkeypatch.setattr(waiting.Tracker, "pause", lambda *_: None)  # there is no pod to wait for
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "run.py").write_text(f"print({folder!r})")
    gc.freeze()  # or each of the many applies searches all of pytest's objects for cycles
    yield Cycle(stack, proxy, server, tmp_path)
    gc.unfreeze()


def fail_at(proxy, write, lands, command):
    """Refuse that write alone; or let it land, and then nothing more, as if apply had died."""
    hit = threading.Event()

    def fault(request):
        if hit.is_set():
            return refusal(400) if lands else None
        earlier = sum(r.landed and str(r) == write[0] for r in proxy.requests)
        if (str(request), earlier) == write:
            hit.set()
            return LOSE_RESPONSE if lands else refusal(400)
        return None

    proxy.fault = fault
    try:
        command()
    except RayInfraError as error:
        assert "unexpected" not in str(error)
    assert hit.is_set(), (command, write)
    proxy.heal()


@pytest.mark.parametrize("lands", [False, True], ids=["before it lands", "response lost"])
def test_promise_6_each_write_fails_in_turn(cycle, proxy, lands):
    counts = {phase: len(writes) for phase, (writes, _) in cycle.undisturbed.items()}
    print(f"writes: {counts}")
    for turn in range(max(counts.values())):
        for phase, (writes, expected) in cycle.undisturbed.items():
            write = writes[turn] if turn < len(writes) else None
            if write:
                fail_at(proxy, write, lands, functools.partial(cycle.run, phase))
            elif phase == "destroy":
                cycle.wipe()
                continue
            cycle.run(phase)
            assert not differences(cycle.end_state(phase), expected), (phase, write)


@pytest.mark.parametrize("lands", [False, True], ids=["before it lands", "response lost"])
def test_promise_6_each_write_of_the_reapers_installation_fails_in_turn(server, proxy, lands):
    # With this image the reaper's pod never starts.
    provider = KubeRay(kubeconfig=proxy.kubeconfig, reaper_image="localhost/absent")
    stack = Stack("demo", [cluster(idle_ttl="1h")], provider)
    kinds = ("rayclusters", "deployments", "rolebindings", "roles", "serviceaccounts", "configmaps")

    def apply_and_wipe():
        stack.apply(no_wait=True)
        assert not stack.plan().has_changes
        made = {
            (kind, item["metadata"]["name"]): item.get("rules")
            for kind in kinds
            for item in server.list(kind)
            if item["metadata"]["name"] not in ("default", "kube-root-ca.crt")
        }
        for kind, name in made:
            server.delete(kind, name)
        return made

    expected = apply_and_wipe()
    assert {kind for kind, _ in expected} == set(kinds)
    for write in landed_writes(proxy):
        proxy.requests.clear()
        fail_at(proxy, write, lands, lambda: stack.apply(no_wait=True))
        # Nobody may apply again, and a cluster without its reaper would never go.
        assert server.names("deployments") or not server.names("rayclusters"), write
        assert apply_and_wipe() == expected, write


def test_promise_6_one_apply_gets_through_when_every_write_loses_a_response(cycle, proxy):
    for phase, (writes, expected) in cycle.undisturbed.items():
        lost = set()

        def lose_first(request, lost=lost):
            if request.is_write and str(request) not in lost:
                lost.add(str(request))
                return LOSE_RESPONSE
            return None

        proxy.fault = lose_first
        cycle.run(phase)
        # When a bundle's index turns out to be gone, its parts are left to the garbage collector.
        assert lost >= {r for r, _ in writes if not r.startswith("DELETE secrets/rayinfra-code")}
        assert not differences(cycle.end_state(phase), expected), phase


KILLS = {"create": "POST rayjobs", "edit": "DELETE rayclusters", "destroy": "DELETE rayjobs"}


def test_promise_6_apply_is_killed(cycle, proxy, server, stack_file, tmp_path):
    for phase, (_, expected) in cycle.undisturbed.items():
        file = stack_file(f"pipeline({str(tmp_path)!r}, edited={phase != 'create'})")
        command = "destroy" if phase == "destroy" else "apply"
        started = []

        def kill(request, started=started):
            started[0].process.kill()
            return LOSE_RESPONSE

        proxy.once(lambda request, at=KILLS[phase]: str(request).startswith(at), kill)
        with Running(command, file, "--auto-approve") as running:
            started.append(running)
            assert running.wait() == -signal.SIGKILL, running.output
        assert server.get("configmaps", LOCK)
        wait_for(lambda: all(r.status for r in proxy.writes()), "the writes under way to land")
        cycle.run(phase)
        assert not differences(cycle.end_state(phase), expected), phase
