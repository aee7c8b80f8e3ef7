import secrets
from contextlib import closing

import pytest

from rayinfra import Stack
from rayinfra_kuberay import KubeRay
from tests.safety.proxy import Proxy
from tests.safety.server import NAMESPACES, Server


@pytest.fixture
def server(kubernetes):
    """With a new namespace. These tests start no pod, so they wait for no service account."""
    with closing(Server(f"test-{secrets.token_hex(4)}")) as server:
        server.call("POST", NAMESPACES, {"metadata": {"name": server.namespace}})
        yield server
        server.call("DELETE", f"{NAMESPACES}/{server.namespace}")


@pytest.fixture
def proxy(server, tmp_path):
    with closing(Proxy(server, tmp_path / "kubeconfig")) as proxy:
        yield proxy


@pytest.fixture
def stack(proxy):
    """Builds stacks that go through the proxy."""

    def build(*resources, name="demo"):
        return Stack(name, resources, KubeRay(kubeconfig=proxy.kubeconfig, reaper=False))

    return build


@pytest.fixture
def stack_file(proxy, tmp_path):
    """Writes a stack file that lists the resources in a Python expression."""

    def write(resources):
        path = tmp_path / "infra.py"
        path.write_text(
            "from rayinfra import *\n"
            "from rayinfra_kuberay import KubeRay\n"
            "from tests.safety.declare import *\n"
            f"provider = KubeRay(kubeconfig={str(proxy.kubeconfig)!r}, reaper=False)\n"
            f"stack = Stack('demo', {resources}, provider)\n"
        )
        return path

    return write
