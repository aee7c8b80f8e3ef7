"""What a service stores in format 1 opens whole, and a newer format is reported."""

import json
from pathlib import Path

import pytest

from rayinfra import PlanError
from rayinfra.kinds.service.progress import Progress
from rayinfra.lifecycle.live import SERVICE
from rayinfra.service_protocols import Release
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.rendering.services import RayServices
from rayinfra_kuberay.store.objects import to_live

STORED = (Path(__file__).parent / "v1" / "service_last_good.json").read_text()


def test_the_last_good_version_opens_and_goes_back_as_it_was():
    body, services = json.loads(STORED)["body"], RayServices(Features.of_version(None))
    parts = services.split(body)
    assert parts.release == Release("r1", "rayinfra-code-abc", 1200)
    assert "rayinfra-code" not in json.dumps(parts.cluster["spec"])
    assert services.join(body, parts)["spec"] == body["spec"]
    deployments = {"default": {"Model": {"num_replicas": 2}}}
    assert Progress.of(to_live(SERVICE, body)) == Progress(0, "", deployments)


def test_a_newer_rollout_mark_is_reported():
    body = json.loads(STORED.replace('\\"format\\":1', '\\"format\\":2'))["body"]
    with pytest.raises(PlanError, match="newer rayinfra"):
        Progress.of(to_live(SERVICE, body))
