"""Overrides of the wrong type, with no server whose schema would say so."""

import json

import pytest

from rayinfra import Cluster, ClusterSpec, DeclarationError, Job, Service, Stack, WorkerGroup
from rayinfra_kuberay import KubeRay, import_text
from tests.importing.samples import cluster_spec, manifest
from tests.support.specs import IMAGE


def cluster(overrides):
    return Cluster("main", ClusterSpec(IMAGE, overrides=overrides))


def group(overrides):
    return Cluster("main", ClusterSpec(IMAGE, workers=[WorkerGroup("cpu", overrides=overrides)]))


def job(overrides):
    return Job("train", "true", ClusterSpec(IMAGE), overrides=overrides)


def service(overrides):
    return Service("api", "app:build", ClusterSpec(IMAGE), overrides=overrides)


@pytest.mark.parametrize(
    ("declare", "overrides", "problem"),
    [
        (cluster, {"authOptions": "token"}, "authOptions must be a mapping, not text"),
        (cluster, {"workerGroupSpecs": {"cpu": {}}}, "workerGroupSpecs must be a list"),
        (group, {"minReplicas": "1"}, "minReplicas must be a whole number"),
        (job, {"backoffLimit": "2"}, "backoffLimit must be a whole number"),
        (job, {"deletionStrategy": {"deletionRules": ["x"]}}, "deletionRules[0] must be a mapping"),
        (service, {"upgradeStrategy": "NewCluster"}, "upgradeStrategy must be a mapping"),
    ],
)
def test_they_are_refused_by_field(declare, overrides, problem):
    with pytest.raises(DeclarationError) as refusal:
        Stack("demo", [declare(overrides)], KubeRay()).validate()
    assert problem in str(refusal.value)


@pytest.mark.parametrize("key", ["upgradeStrategy", "rayClusterDeletionDelaySeconds"])
def test_import_refuses_them_in_a_service_too(key):
    body = manifest("RayService", {"rayClusterConfig": cluster_spec(), key: "None"})
    with pytest.raises(DeclarationError, match=f"spec.{key} must be a"):
        import_text(json.dumps(body))
