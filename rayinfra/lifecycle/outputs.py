"""The values that a job hands on. They are kept in a mark of its record."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import Live, reading
from rayinfra.lifecycle.stamps import to_json

OUTPUTS = "outputs"
OUTPUTS_FORMAT = 1

Values = Mapping[str, Any]


def declares_outputs(live: Live) -> bool:
    """Of a job or its record."""
    return bool(live.stamp and live.stamp.run and OUTPUTS in live.stamp.run.parts)


def encode(run_name: str, values: Values | None) -> str:
    """The mark names its run, as it stays while later ones fail. None stands for lost values."""
    return to_json({"format": OUTPUTS_FORMAT, "name": run_name, "values": values})


def decode(record: Live) -> tuple[str, Values | None]:
    """The name of the latest successful run that declared outputs, and their values."""
    if OUTPUTS not in record.marks:
        return "", None
    what = f"the outputs in record {record.name}"
    remedy = "delete the record, which makes its job run again"
    with reading(record, OUTPUTS, OUTPUTS_FORMAT, what, remedy, plural=True) as data:
        return data["name"], data["values"]


def latest(record: Live | None) -> Values | None:
    return decode(record)[1] if record else None


def as_env(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def value_of(address: str, key: str, known: Mapping[str, Values | None]) -> Any:
    values = known.get(address) or {}
    if key not in values:
        raise RayInfraError(
            f"the output {key} of {address} is not recorded: its pods were removed before it "
            f"could be read. Run that job again, with `--replace {address}`."
        )
    return values[key]


def env_of(
    inputs: Mapping[str, tuple[str, str]], known: Mapping[str, Values | None]
) -> dict[str, str]:
    """Fill variables, each given as a job's address and a key, from the outputs by address."""
    return {name: as_env(value_of(address, key, known)) for name, (address, key) in inputs.items()}
