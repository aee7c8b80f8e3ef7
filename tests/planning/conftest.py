import pytest

from rayinfra.applying.waiting import Tracker
from tests.planning.memory import MemoryBackend


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    """Nothing in memory takes time."""
    monkeypatch.setattr(Tracker, "pause", lambda *_: None)


@pytest.fixture
def kuberay():
    return MemoryBackend()


@pytest.fixture(params=["kuberay", "local"])
def world(request):
    return MemoryBackend(local=request.param == "local")
