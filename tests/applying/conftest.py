import pytest

from rayinfra.applying import lock
from tests.planning.conftest import kuberay, no_pauses, world  # noqa: F401


@pytest.fixture
def quick_handover(monkeypatch):
    monkeypatch.setattr(lock, "_LINGER_SECONDS", 0.01)
