"""Ray's complaint about a task is passed on only if no group can ever run it."""

import pytest

from rayinfra.kinds.job.unschedulable import Unschedulable
from rayinfra.provider import CLUSTER, ClusterStatus, Group, Live, Shape, Unanswered

HEAD, GPU_NODE = {"CPU": 2.0}, {"CPU": 4.0, "GPU": 1.0}


class Target:
    """A cluster whose spec asks for `workers`, and in which Ray knows `nodes`."""

    def __init__(self, workers, *nodes):
        self.workers, self.nodes, self.time, self.asked = workers, list(nodes), 0, 0

    def now(self):
        return self.time

    def get(self, kind, name):
        shape = Shape(Group(1, 1, 1), {"gpu": Group(self.workers, 0, 1)}, autoscaling=True)
        return Live(CLUSTER, name, "", "", 0, cluster_status=ClusterStatus(shape))

    def ask_ray(self, cluster, path):
        self.asked += 1
        if not self.nodes:
            raise Unanswered("it is silent")
        return {"data": {"result": {"result": [{"resources_total": n} for n in self.nodes]}}}


def complained(target, requests):
    judge = Unschedulable(target)
    line = f"(autoscaler +2s) No available node types can fulfill resource requests {requests}. Add"

    def later():
        judge.read(line)
        target.time += 5
        return judge.newly_certain("c")

    return later


@pytest.mark.parametrize(
    ("requests", "certain"),
    [
        ("{'CPU': 1.0}*10", []),
        ("{'CPU': 4.0, 'GPU': 1.0}*3", []),
        ("{'CPU': 1.0}*10, {'GPU': 2.0}*1", ["{'GPU': 2.0}"]),
        ("{'CPU': 5.0}*1", ["{'CPU': 5.0}"]),
        ("{'TPU': 1.0}*1", ["{'TPU': 1.0}"]),
        ("{'a': 'b'}, {'a'}, {'a': [1]}, {'a': 1" + "0" * 400 + "}", []),
    ],
)
def test_only_what_no_node_has_is_said_and_only_once(requests, certain):
    target = Target(1, HEAD, GPU_NODE)
    later = complained(target, requests)
    assert [later(), later(), later()] == [certain, [], []]
    assert target.asked <= 1


@pytest.mark.parametrize(("gpus", "certain"), [(1.0, []), (2.0, ["{'GPU': 2.0}"])])
def test_a_worker_that_is_on_its_way_is_waited_for(gpus, certain):
    target = Target(1, HEAD)
    later = complained(target, f"{{'GPU': {gpus}}}*9")
    assert later() == []
    target.nodes.append(GPU_NODE)
    assert later() == certain
    target.workers, target.nodes = 0, [HEAD]
    assert later() == []


def test_a_silent_head_is_asked_again():
    target = Target(0)
    later = complained(target, "{'GPU': 1.0}*1")
    assert later() == []
    target.nodes = [HEAD]
    assert later() == ["{'GPU': 1.0}"]
