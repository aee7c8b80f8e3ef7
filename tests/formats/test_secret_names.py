"""The names of a stack's Secrets, as its inventory stores them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from rayinfra import PlanError
from rayinfra.applying import secret_names
from rayinfra.planning.snapshot import inventory_marks

STORED = (Path(__file__).parent / "v1" / "secret_names.json").read_text()
NAMES = {"v1/Secret": {"hub", "token"}, "v1/Secret@shared": {"pull"}}


def inventory(text):
    return SimpleNamespace(name="i", marks={**inventory_marks("s", NAMES), "secret-names": text})


def test_the_first_format_is_read_and_written():
    assert secret_names.stored(inventory(STORED)) == NAMES
    assert json.loads(secret_names.marks(NAMES)["secret-names"]) == json.loads(STORED)


def test_a_newer_format_is_reported():
    with pytest.raises(PlanError, match="newer rayinfra"):
        secret_names.stored(inventory(STORED.replace('"format":1', '"format":2')))
