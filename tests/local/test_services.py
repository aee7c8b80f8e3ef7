"""A local service, with no supervisor to run it."""

import pytest

from rayinfra import BusyError, ClusterSpec, Manifest, Service, Stack
from rayinfra.lifecycle.live import CLUSTER, SERVICE
from rayinfra_local import Local, launcher, services
from rayinfra_local.backend import LocalBackend
from rayinfra_local.database import Row
from rayinfra_local.statuses import insert_cluster

SERVE = {"is_detached": True, "ray_namespace": "serve", "name": "SERVE_CONTROLLER_ACTOR"}
ANSWERS = {
    "/api/jobs/": [],
    "/api/v0/actors": {"data": {"result": {"result": [SERVE]}}},
    "/api/serve/applications/": {"applications": {"default": {}}},
}


@pytest.fixture
def serving(tmp_path, monkeypatch):
    """A provider on which the stack "demo" has the service "api", whose cluster serves."""
    monkeypatch.setattr(launcher, "summon", lambda database: False)
    monkeypatch.setattr(services, "_SERVE_PACKAGES", ())
    monkeypatch.setattr(LocalBackend, "ask_ray", lambda _, live, path: ANSWERS[path.split("?")[0]])
    provider = Local(home=tmp_path)
    Stack("demo", [Service("api", "app:build", ClusterSpec())], provider).apply(no_wait=True)
    backend = provider.open()
    service = backend.get(SERVICE, "api")
    body = {**service.body["cluster"], "release": service.body["release"]}
    insert_cluster(backend.database, Row(CLUSTER, "api-0", controller=service.uid, body=body), {})
    backend.close()
    return provider


@pytest.mark.parametrize("spec", [{}, {"serveConfigV2": "applications: []"}])
def test_a_manifest_takes_the_place_of_a_service_that_serves_only_by_force(serving, spec):
    body = {"apiVersion": "ray.io/v1", "kind": "RayService", "metadata": {"name": "api"}}
    stack = Stack("demo", [Manifest({**body, "spec": spec})], serving)
    assert [change.action for change in stack.plan().changes] == ["replace"]
    with pytest.raises(BusyError, match="Serve application default is deployed"):
        stack.apply()
