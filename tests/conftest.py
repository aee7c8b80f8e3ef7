import os

import pytest

from tests.sandbox import pythons
from tests.sandbox.kubectl import Kubectl
from tests.sandbox.layout import Mode, Sandbox
from tests.sandbox.network import routes_out
from tests.sandbox.tools import KUEUE_VERSION
from tests.support.released import released  # noqa: F401
from tests.support.targets import make_target, on_both

collect_ignore = [] if KUEUE_VERSION else ["kueue"]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only tests that need no sandbox")


def pytest_collection_modifyitems(items):
    """The long tests go first, so that no worker is left with two of them at the end."""
    longest = ["services", "project", "detach", "schedules", "job_results", "volumes"]
    order = [*(f"e2e/test_{name}.py" for name in longest), "safety/", "e2e/", ""]
    items.sort(key=lambda item: next(n for n, part in enumerate(order) if part in item.nodeid))


def _unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def sandbox(request):
    """Whatever needs root, Kubernetes or Ray asks for this, and so is left out by --quick."""
    if request.config.getoption("--quick"):
        pytest.skip("not quick")
    return Sandbox.current()


@pytest.fixture(scope="session")
def isolated(sandbox):
    """The test may start Ray, because nothing that it sends can leave the sandbox."""
    if sandbox is None:
        _unavailable("starts Ray, so needs the sandbox: run scripts/test on Linux")
    if routes := routes_out():
        pytest.fail(f"not in the sandbox at {sandbox.folder}: found routes {routes}", pytrace=False)
    return sandbox


@pytest.fixture(scope="session")
def kubernetes(request, sandbox):
    """The sandbox's Kubernetes, with a node and the KubeRay operator."""
    if sandbox is None or sandbox.mode is not Mode.FULL:
        _unavailable("needs the sandbox's Kubernetes: run scripts/test as root on Linux")
    return request.getfixturevalue("isolated")


@pytest.fixture(scope="module")
def local_serve(kubernetes):
    """Local clusters that this module starts, also through the command, have Serve's packages."""
    with pytest.MonkeyPatch.context() as patch:
        path = [os.environ.get("PYTHONPATH"), str(pythons.SERVE.packages)]
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, path)))
        yield


@pytest.fixture
def namespace(kubernetes):
    """The name of a new namespace that is ready for pods."""
    with Kubectl.in_new_namespace() as kubectl:
        yield kubectl.namespace


@pytest.fixture
def kubectl(namespace):
    return Kubectl(namespace)


@pytest.fixture(params=on_both())
def target(request):
    """An empty namespace, and an empty local folder."""
    with make_target(request, request.param) as target:
        yield target


@pytest.fixture
def kuberay(request):
    with make_target(request, "kuberay") as target:
        yield target
