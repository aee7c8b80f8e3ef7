import pytest

from rayinfra import Manifest
from rayinfra_kuberay import KubeRay


@pytest.mark.parametrize(
    ("version", "kind", "counted"),
    [
        ("v1", "Endpoints", "endpoints"),
        ("kuma.io/v1", "Mesh", "meshes.kuma.io"),
        ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies.networking.k8s.io"),
    ],
)
def test_a_manifest_counts_against_the_quota_of_its_plural(version, kind, counted):
    dialect = KubeRay().offline()
    manifest = Manifest({"apiVersion": version, "kind": kind, "metadata": {"name": "one"}})
    assert dialect.demand(dialect.render_manifest(manifest)).objects == {f"count/{counted}": 1}
