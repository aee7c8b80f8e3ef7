"""rayinfra's provider for Kubernetes with the KubeRay operator."""

from rayinfra_kuberay.provider import KubeRay

__all__ = ["KubeRay"]
