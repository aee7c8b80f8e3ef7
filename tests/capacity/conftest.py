from dataclasses import dataclass, field

import pytest

from rayinfra.capacity.room import Room
from tests.planning.conftest import no_pauses
from tests.planning.memory import MemoryBackend

__all__ = ["no_pauses"]


@dataclass
class Surveyor:
    """Says what a test has set."""

    limits: Room = field(default_factory=Room)
    nodes: list = field(default_factory=list)

    def room(self):
        return self.limits

    def machines(self):
        return self.nodes


@pytest.fixture
def world():
    backend = MemoryBackend()
    backend.surveyor = Surveyor()
    return backend
