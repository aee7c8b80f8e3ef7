"""The stamp: who owns an object, and the policies that outlive its declaration."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

STAMP_FORMAT = 1

WORKERS, OWN_CLUSTER, JOB_ITSELF = "workers", "cluster", "job"


def to_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(value: Any, length: int = 16) -> str:
    """A hash of JSON data. Stored names derive from it, so it can never change."""
    return hashlib.sha256(to_json(value).encode()).hexdigest()[:length]


class UnreadableStamp(ValueError):
    """The stamp is damaged, or comes from a newer rayinfra."""


@dataclass(frozen=True)
class Stage:
    """Delete `target` (WORKERS, OWN_CLUSTER or JOB_ITSELF) this many seconds after a job's end."""

    target: str
    after: int


@dataclass(frozen=True)
class Run:
    """One submission of a job.

    `serial` counts the job's distinct runs, and `attempt` the submissions of this run.
    `parts` holds a digest per part of the identity, so that a plan can say which one changed.
    """

    parts: dict[str, str]
    serial: int = 1
    attempt: int = 1
    retries_left: int = 0
    bundle: str = ""

    @property
    def key(self) -> str:
        """What dependent jobs take into their identity: the same for every attempt."""
        return digest([self.parts, self.serial])

    @property
    def order(self) -> tuple[int, int]:
        return self.serial, self.attempt


@dataclass(frozen=True)
class Stamp:
    """`kind` and `name` name the stamped object, because KubeRay copies marks to children."""

    # Empty on a shared cluster, which no stack owns.
    stack: str
    address: str
    kind: str
    name: str
    # Tells apart equal stack names in two namespaces, for objects that both can see.
    home: str = ""
    depends_on: tuple[str, ...] = ()
    prevent_destroy: bool = False
    ttl: int | None = None
    idle_ttl: int | None = None
    force_ttl: bool = False
    on_success: tuple[Stage, ...] = ()
    on_failure: tuple[Stage, ...] = ()
    timeout: int | None = None
    start_timeout: int | None = None
    # A job of `rayinfra.run`: nothing remembers it.
    ephemeral: bool = False
    run: Run | None = None
    # The declared fields as a tree of keys, without their values.
    fields: dict[str, Any] = field(default_factory=dict)

    @property
    def expires(self) -> bool:
        return self.ttl is not None or self.idle_ttl is not None

    def encode(self) -> str:
        data = {
            key: value
            for key, value in vars(self).items()
            if value is not None and value is not False and value not in ("", (), {})
        }
        for side in ("on_success", "on_failure"):
            if side in data:
                data[side] = [[stage.target, stage.after] for stage in data[side]]
        if self.run:
            data["run"] = vars(self.run)
        return to_json({"format": STAMP_FORMAT, "stack": self.stack, **data})

    @classmethod
    def decode(cls, text: str) -> Stamp:
        try:
            data = json.loads(text)
            version = data.pop("format")
            if version > STAMP_FORMAT:
                raise UnreadableStamp(
                    f"its stamp has format {version}, from a newer rayinfra; upgrade rayinfra"
                )
            for side in ("on_success", "on_failure"):
                data[side] = tuple(Stage(target, int(at)) for target, at in data.get(side, ()))
            data["depends_on"] = tuple(data.get("depends_on", ()))
            if "run" in data:
                data["run"] = Run(**data["run"])
            return cls(**data)
        except UnreadableStamp:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UnreadableStamp(
                "its stamp is damaged; remove the rayinfra.io/stamp annotation and adopt it again"
            ) from error
