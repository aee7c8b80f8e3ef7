import pytest

from rayinfra.lifecycle.live import JobState
from tests.planning.memory import MemoryBackend


@pytest.fixture(params=["kuberay", "local"])
def world(request):
    """Its jobs stay pending until a test moves them on."""
    return MemoryBackend(local=request.param == "local", outcome=JobState.PENDING)
