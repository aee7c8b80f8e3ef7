"""Which keys of a job's env, runtime env and triggers differ from its last run's.

A stamp has one digest for each of those parts, and version 0.1 refuses further keys in it.
So a run's record has a mark beside the stamp, with a short digest of each value.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rayinfra.lifecycle.live import Live
from rayinfra.lifecycle.records import run_of
from rayinfra.lifecycle.stamps import Run, Stamp, digest, to_json
from rayinfra.planning.diff import SENSITIVE, FieldChange
from rayinfra.planning.hashing import env_identity
from rayinfra.resources.jobs import Job

INPUTS, INPUTS_FORMAT = "inputs", 1
_PARTS = ("env", "runtime_env", "triggers")
_LONGEST_MARK = 16_000


def _values(job: Job) -> Iterator[tuple[str, Any]]:
    yield from ((f"env.{key}", value) for key, value in env_identity(job.env).items())
    for key, value in job.runtime_env.items():
        if key == "env_vars" and value:
            yield from ((f"runtime_env.env_vars.{name}", text) for name, text in value.items())
        elif key not in ("working_dir", "excludes"):
            yield f"runtime_env.{key}", value
    if isinstance(job.triggers, Mapping):
        yield from ((f"triggers.{key}", value) for key, value in job.triggers.items())
    elif isinstance(job.triggers, list | tuple):
        yield from ((f"triggers.{index}", value) for index, value in enumerate(job.triggers))


def _digests(stack: str, job: Job) -> dict[str, str]:
    return {name: digest([stack, job.name, name, value], 6) for name, value in _values(job)}


def marks(stamp: Stamp, job: Job) -> dict[str, str]:
    """It names its run, since version 0.1 leaves it on the record of a later one."""
    assert stamp.run
    keys = _digests(stamp.stack, job)
    text = to_json({"format": INPUTS_FORMAT, "run": stamp.run.key, "keys": keys})
    return {INPUTS: text} if len(text) <= _LONGEST_MARK else {}


def changed(stack: str, job: Job, run: Run, record: Live | None) -> tuple[FieldChange, ...]:
    """Nothing, if the last run left no mark that can be read."""
    if record is None:
        return ()
    previous = run_of(record)
    try:
        mark = json.loads(record.marks[INPUTS])
        old = dict(mark["keys"])
        if (mark["format"], mark["run"]) != (INPUTS_FORMAT, previous.key):
            return ()
    except (ValueError, TypeError, KeyError):
        return ()
    new = _digests(stack, job)
    parts = [part for part in _PARTS if run.parts.get(part) != previous.parts.get(part)]
    return tuple(
        FieldChange(name, SENSITIVE if name in old else None, SENSITIVE if name in new else None)
        for name in sorted({*old, *new})
        if name.partition(".")[0] in parts and old.get(name) != new.get(name)
    )
