"""Templates: jobs and shared clusters as an apply has rendered them, for a later start.

Whoever can write one can run pods. So they are kept as bundles, which cannot be edited, under a
name that is the hash of their content.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from rayinfra.lifecycle.errors import Gone, RayInfraError
from rayinfra.lifecycle.stamps import to_json
from rayinfra.lifecycle.store import Launcher

TEMPLATE_FORMAT = 1
TEMPLATE_PREFIX = "rayinfra-template-"
SCHEDULED_AT = "RAYINFRA_SCHEDULED_AT"


@dataclass(frozen=True)
class Pool:
    """The clusters that a `SharedCluster` may use, and its stack's claim on them."""

    claim: Mapping[str, Any]
    # Each has a "name", the "marks" to create it with, and the provider's "template".
    slots: Sequence[Mapping[str, Any]] = field(repr=False)


@dataclass(frozen=True)
class JobTemplate:
    address: str
    stamp: str
    # In the provider's own form.
    template: Mapping[str, Any] = field(repr=False)
    # The jobs that have to succeed first.
    needs: Sequence[str] = ()
    # By the name of a variable: the address of a job, and the key of its output.
    inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The name of the cluster that it runs on, or else the address of a pool. Neither if its own.
    cluster: str = ""
    pool: str = ""
    refers: Sequence[Sequence[str]] = ()
    # Values to keep out of a refusal that quotes them.
    secrets: Sequence[str] = field(default=(), repr=False)
    marks: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Templates:
    # Each comes after those that it needs.
    jobs: Sequence[JobTemplate]
    pools: Mapping[str, Pool]

    def job(self, address: str) -> JobTemplate:
        for job in self.jobs:
            if job.address == address:
                return job
        raise Gone(f"no template of {address} is stored")

    def pack(self) -> tuple[str, bytes]:
        """The name of the bundle, and its content."""
        text = to_json({"format": TEMPLATE_FORMAT, **asdict(self)}).encode()
        return _name(text), zlib.compress(text)

    @classmethod
    def unpack(cls, name: str, data: bytes) -> Templates:
        try:
            text = zlib.decompress(data)
        except zlib.error:
            text = b""
        if _name(text) != name:
            raise Gone(f"{name} is not what an apply stored")
        content = json.loads(text)
        if content["format"] > TEMPLATE_FORMAT:
            raise RayInfraError(f"{name} comes from a newer rayinfra. Upgrade rayinfra.")
        pools = {address: Pool(**pool) for address, pool in content["pools"].items()}
        return cls([JobTemplate(**job) for job in content["jobs"]], pools)

    @classmethod
    def load(cls, store: Launcher, name: str) -> Templates:
        return cls.unpack(name, store.read_bundle(name))


def _name(text: bytes) -> str:
    return TEMPLATE_PREFIX + hashlib.sha256(text).hexdigest()[:32]
