import pytest

from tests.local.machine import Machine


@pytest.fixture
def machine(tmp_path):
    """An empty folder. A test that starts Ray in it also asks for `isolated`."""
    machine = Machine(tmp_path / "home")
    yield machine
    machine.clear()
