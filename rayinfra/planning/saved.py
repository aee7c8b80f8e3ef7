"""Saved plans. One holds no body and no secret: only how to plan again, and what was approved."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import asdict, frozen
from attrs.filters import exclude

from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.version import __version__
from rayinfra.planning import released_plans
from rayinfra.planning.context import Options
from rayinfra.planning.plan import Approval, Plan
from rayinfra.planning.secrets import Secrets
from rayinfra.resources.code import SAVED_PLAN_START
from rayinfra.resources.variables import Source, secrets_of

SAVED_PLAN_FORMAT = 1


@frozen
class SavedPlan:
    approval: Approval
    # None if the stack was not loaded from a file.
    stack_file: Path | None
    flags: Mapping[str, str]
    # None for a value that is withheld, because it is part of a secret.
    variables: Mapping[str, str | None]


def is_saved_plan(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(SAVED_PLAN_START)) == SAVED_PLAN_START
    except OSError:
        return False


def save(plan: Plan, path: Path, source: Source | None, secrets: Secrets) -> None:
    given = source.given if source else {}
    # Both paths, so that the plan works when it is moved alone, or with its checkout.
    files = (
        [os.path.relpath(source.path, path.resolve().parent), str(source.path)] if source else []
    )
    document = {
        "rayinfra_saved_plan": SAVED_PLAN_FORMAT,
        "rayinfra_version": __version__,
        "stack_file": files,
        "flags": dict(source.flags) if source else {},
        "variables": {
            name: None if name in secrets_of(source) or secrets.overlaps(str(value)) else value
            for name, value in given.items()
        },
        "approval": asdict(Approval.of(plan, uuid.uuid4().hex), filter=exclude("shown")),
        "plan": str(plan).splitlines(),
    }
    text = json.dumps(document, indent=2).replace("{\n  ", "{", 1)
    try:
        path.write_text(text + "\n", "utf-8")
    except OSError as error:
        raise PlanError(f"cannot save the plan to {path}: {error.strerror}.") from None


def read(path: Path) -> SavedPlan:
    try:
        document = json.loads(path.read_bytes())
        if document["rayinfra_saved_plan"] > SAVED_PLAN_FORMAT:
            raise PlanError(
                f"{path} was saved by rayinfra {document['rayinfra_version']}, which is newer. "
                "Upgrade rayinfra, or plan again."
            )
        approval = document["approval"]
        options: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in approval["options"].items()
        }
        if document["rayinfra_version"].startswith("0.1."):
            approval["shown"] = released_plans.blocks(document["plan"])
        files = [path.parent / name for name in document["stack_file"]]
        return SavedPlan(
            Approval(**{**approval, "options": Options(**options)}),
            next((file for file in files if file.is_file()), files[-1] if files else None),
            document["flags"],
            document["variables"],
        )
    except OSError as error:
        raise PlanError(f"cannot read the saved plan {path}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise PlanError(
            f"{path} is no saved plan, or is damaged. Plan again, with --out."
        ) from None
