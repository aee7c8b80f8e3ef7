"""What counts as busy, for each answer that Ray's dashboard can give."""

import pytest

from rayinfra.lifecycle.activity import activity
from rayinfra.lifecycle.errors import Forbidden, NoHead, Unanswered
from rayinfra.lifecycle.live import CLUSTER
from tests.planning.declare import cluster

CONTROLLER = {"ray_namespace": "serve", "name": "SERVE_CONTROLLER_ACTOR"}


def answers(jobs=(), actors=(), applications=()):
    actors = [{"is_detached": True, "class_name": "Cache", **actor} for actor in actors]
    return {
        "/api/jobs/": list(jobs),
        "/api/v0/actors": {"data": {"result": {"result": actors}}},
        "/api/serve/applications/": {"applications": {name: {} for name in applications}},
    }


@pytest.fixture
def seen(kuberay):
    kuberay.apply(cluster())

    def given(said):
        def ask_ray(_, path):
            if isinstance(said, Exception):
                raise said
            return said.get(path.partition("?")[0])

        kuberay.ask_ray = ask_ray
        return activity(kuberay, kuberay.list(CLUSTER)[0], [])

    return given


@pytest.mark.parametrize(
    ("said", "work"),
    [
        (answers(), None),
        (answers([{"submission_id": "x", "status": "SUCCEEDED"}]), None),
        (answers([{"submission_id": "x", "status": "PENDING"}]), "Ray job x is pending"),
        (answers([{"job_id": "02", "status": "RUNNING"}]), "driver 02 is connected"),
        (answers(actors=[{"name": "cache"}]), "detached actor cache is alive"),
        (answers(actors=[{"name": None}]), "detached actor Cache is alive"),
        (answers(actors=[{"is_detached": False}]), None),
        (answers(actors=[{"ray_namespace": "_dataset_stats_actor"}]), None),
        (answers(actors=[{"class_name": "Info", "name": "info_default"}]), None),
        (answers(actors=[{"class_name": "Info", "name": "mine"}]), "detached actor mine is alive"),
        (answers(actors=[{"class_name": "NCCLUniqueIDStore", "name": "5f2c"}]), None),
        (answers(actors=[{"class_name": "WorkflowManagementActor"}]), None),
        (answers(actors=[{"class_name": "PrefixTreeActor", "name": "LlmPrefixTreeActor"}]), None),
        (answers(actors=[CONTROLLER]), None),
        (answers(actors=[CONTROLLER], applications=["api"]), "Serve application api is deployed"),
        (answers(actors=[{**CONTROLLER, "name": "mine"}]), "detached actor mine is alive"),
        (NoHead("it has no pod"), None),
    ],
)
def test_promise_4_what_is_work(seen, said, work):
    assert seen(said).work == ((work,) if work else ())


@pytest.mark.parametrize(
    "said",
    [
        Unanswered("timed out"),
        Forbidden("pods/proxy"),
        {},
        {**answers(), "/api/jobs/": [{}]},
        {**answers(), "/api/v0/actors": {"data": None}},
        {**answers(actors=[CONTROLLER]), "/api/serve/applications/": None},
    ],
)
def test_promise_4_a_cluster_that_cannot_be_read_is_not_idle(seen, said):
    assert seen(said).busy


def test_the_idle_clock_starts_at_the_end_of_the_last_job(seen, kuberay):
    kuberay.clock.advance(3600)
    ends = [kuberay.now() - 60, kuberay.now() - 5]
    jobs = [{"status": "FAILED", "end_time": end * 1000} for end in ends]
    assert seen(answers(jobs)).last_active == ends[1]
