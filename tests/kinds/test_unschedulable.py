"""Ray's complaint about a task is passed on only if no group can ever run it."""

import pytest

from rayinfra import Cluster, ClusterSpec, WorkerGroup
from rayinfra.kinds.job.unschedulable import Unschedulable
from rayinfra.provider import Unanswered

HEAD, GPU_NODE = {"CPU": 2.0}, {"CPU": 4.0, "GPU": 1.0}
COMPLAINT = "(autoscaler +2s) No available node types can fulfill "
GPUS = WorkerGroup("gpu", gpu=1)


class Scene:
    """A cluster of these groups, in which Ray knows `nodes`, and has complained of `requests`."""

    def __init__(self, world, groups, nodes, requests):
        self.nodes, self.time, self.asked = list(nodes), 0, 0
        cluster = Cluster("c", ClusterSpec("rayproject/ray:2.61.0", workers=groups))
        world.create(world.dialect.render_cluster(cluster, "c", None), {})
        world.now, world.ask_ray = lambda: self.time, self._answer
        self.judge = Unschedulable(world)
        self.line = f"{COMPLAINT}resource requests {requests}. Add suitable node types"

    def _answer(self, cluster, path):
        self.asked += 1
        if not self.nodes:
            raise Unanswered("it is silent")
        return {"data": {"result": {"result": [{"resources_total": n} for n in self.nodes]}}}

    def lacking(self, after=10):
        assert self.judge.read(self.line) == []
        self.time += after
        return [said.partition("no group has ")[2] for said in self.judge.judge("c")]


@pytest.mark.parametrize(
    ("requests", "lacking"),
    [
        ("{'CPU': 1.0}*10", []),
        ("{'CPU': 4.0, 'GPU': 1.0}*3", []),
        ("{'CPU': 1.0}*10, {'GPU': 2.0}*1", ["{'GPU': 2.0}"]),
        ("{'CPU': 5.0}*1", ["{'CPU': 5.0}"]),
        ("{'TPU': 1.0}*1", ["{'TPU': 1.0}"]),
        ("{'a': 'b'}, {'a'}, {'a': [1]}, {'a': 1" + "0" * 400 + "}", []),
    ],
)
def test_only_what_no_node_has_is_said_and_only_once(world, requests, lacking):
    scene = Scene(world, [GPUS], [HEAD, GPU_NODE], requests)
    assert [scene.lacking(), scene.lacking(), scene.lacking()] == [lacking, [], []]
    assert scene.asked <= 1


@pytest.mark.parametrize(("gpus", "lacking"), [(1.0, []), (2.0, ["{'GPU': 2.0}"])])
def test_a_worker_that_is_on_its_way_is_waited_for_beside_many_hosts(world, gpus, lacking):
    groups = [GPUS, WorkerGroup("wide", num_hosts=4)]
    scene = Scene(world, groups, [HEAD] * 5, f"{{'GPU': {gpus}}}*9")
    assert scene.lacking() == []
    scene.nodes.append(GPU_NODE)
    assert scene.lacking() == lacking
    scene.nodes = [HEAD] * 6
    assert scene.lacking(after=600) == []


def test_a_silent_head_is_asked_again_ever_more_seldom(world):
    scene = Scene(world, [], [], "{'GPU': 1.0}*1")
    assert [said for _ in range(3600) for said in scene.lacking(after=1)] == []
    assert 10 < scene.asked < 20
    scene.nodes = [HEAD]
    assert scene.lacking(after=300) == ["{'GPU': 1.0}"]


def test_a_placement_group_is_said_to_lack_room_and_not_a_group(world):
    scene = Scene(world, [], [HEAD], "")
    line = f"{COMPLAINT}placement group requests (detail=1:PACK|PENDING): {{'GPU': 1.0}}*9. Add"
    said = "its cluster has no room for a placement group of {'GPU': 1.0}*9"
    assert [scene.judge.read(line), scene.judge.read(line)] == [[said], []]
    assert scene.lacking() == []
