"""Each name that a release has exported is still exported, and still there."""

from importlib import import_module
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("public_names.txt").read_text().split()


@pytest.mark.parametrize("name", ["rayinfra", "rayinfra.provider"])
def test_released_names_stay(name):
    module = import_module(name)
    released = {own for home, _, own in (n.rpartition(".") for n in RELEASED) if home == name}
    assert released
    assert released - set(module.__all__) == set()
    assert [each for each in module.__all__ if not hasattr(module, each)] == []
