"""A plan."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from attrs import field, frozen

from rayinfra.lifecycle.errors import BusyError, PlanError, StalePlanError
from rayinfra.lifecycle.stamps import digest
from rayinfra.planning import plan_json, plan_markdown, presenting, released_plans
from rayinfra.planning.assessment import Assessment
from rayinfra.planning.changes import REMOVES, Action, Change, Planned
from rayinfra.planning.context import Options
from rayinfra.planning.secrets import SecretVariables
from rayinfra.protocols import Target
from rayinfra.resources.base import arguments

_UNREAD = " (unread)"
HOLDS_DATA = "it holds data, which would be lost"


@frozen
class Basis:
    """What a plan was made from, and for."""

    target: Target
    options: Options
    # All changes, no-ops included.
    changes: Sequence[Planned]
    needs: Mapping[str, Sequence[str]]
    assessment: Assessment
    # The stack declares nothing, and this is no destroy.
    emptied: bool
    # An interrupted apply has left something behind that is no resource.
    untidy: bool
    # The starts of addresses at which someone else may do what a saved plan had to do.
    lapsing: tuple[str, ...]
    # About the target: that it is missing, or has nothing of a stack that is to be destroyed.
    remarks: Sequence[str]
    secrets: SecretVariables


@frozen
class Plan:
    """What apply would do. `str(plan)` is what `rayinfra plan` prints."""

    stack: str
    _basis: Basis = field(repr=False, alias="basis")

    @property
    def target(self) -> str:
        return self._basis.target.description

    @property
    def changes(self) -> list[Change]:
        """Without the resources that stay as they are."""
        return [
            change.shown() for change in self._basis.changes if change.action is not Action.NO_OP
        ]

    @property
    def has_changes(self) -> bool:
        return bool(self.changes)

    @property
    def files(self) -> dict[str, list[str]]:
        """The local files that each job or service ships, by its address."""
        code = self._basis.assessment.context.code
        return {address: [file.name for file in each.files] for address, each in code.items()}

    def __str__(self) -> str:
        return "\n".join(line.text for line in lines_of(self))

    def to_json(self) -> str:
        """A JSON document in Terraform's shape."""
        document = plan_json.document(self.stack, self.target, self._basis.assessment)
        for entry in document["resource_changes"]:
            for side in ("before", "after"):
                entry["change"][side] = self._basis.secrets.hide(entry["change"][side])
        return json.dumps({**document, "warnings": list(self._basis.remarks)}, indent=2)

    def to_markdown(self) -> str:
        """For a comment on a pull request."""
        return plan_markdown.markdown(self.stack, _page(self))


def basis_of(plan: Plan) -> Basis:
    return plan._basis


def lines_of(plan: Plan, fold: bool = True) -> list[presenting.Line]:
    return _page(plan, fold).lines()


def _page(plan: Plan, fold: bool = True) -> presenting.Page:
    basis = basis_of(plan)
    warnings = list(basis.remarks)
    if basis.emptied:
        warnings.append("The stack declares nothing, so apply refuses this without --force.")
    if basis.options.target:
        warnings.append("This plan covers only what --target names, so it may leave changes out.")
    return presenting.page(plan.stack, plan.target, basis.assessment, warnings, fold)


def refuse_unforced(plan: Plan) -> None:
    """Raise if the plan needs `force`."""
    if basis_of(plan).emptied:
        raise BusyError(
            f"stack {plan.stack} declares nothing, so this would delete all that it has. If that "
            "is what you want, run `rayinfra destroy`, or pass --force."
        )
    busy = [change for change in plan.changes if change.busy]
    if busy:
        raise busy_error({change.address: change.busy for change in busy})


class FitError(PlanError):
    """Something in `plan` cannot start, and `require_fit` was given."""

    plan: Plan


def refuse_misfits(plan: Plan) -> Plan:
    found = [misfit for misfit in basis_of(plan).assessment.misfits if misfit.cannot_start]
    if not found:
        return plan
    listing = "".join(f"\n  {misfit.message}" for misfit in found[:10])
    error = FitError(
        f"stack {plan.stack} does not fit, and nothing was written:{listing}\nAsk for less, free "
        "some room, or leave out --require-fit to have it wait for room."
    )
    error.plan = plan
    raise error


def busy_error(work: Mapping[str, Sequence[str]]) -> BusyError:
    listing = "".join(f"\n  {address}: {item}" for address, items in work.items() for item in items)
    if any(HOLDS_DATA in items for items in work.values()):
        return BusyError(f"this would lose data:{listing}\nKeep it as it is, or pass --force.")
    return BusyError(
        f"this would end running work:{listing}\nWait for it to finish, or pass --force to end it."
    )


def _declaration(plan: Plan, address: str, salt: str) -> str:
    resource = basis_of(plan).assessment.context.graph.resources.get(address)
    return digest([salt, resource and arguments(resource)], 24)


@frozen
class Approval:
    """What was agreed to: digests that hold no secret, by which a later plan is recognised."""

    stack: str
    target: str
    options: Options
    salt: str
    digests: Mapping[str, str]
    # By address, the text of a plan that version 0.1 saved.
    shown: Mapping[str, Sequence[str]] | None = None

    @classmethod
    def of(cls, plan: Plan, salt: str = "") -> Approval:
        basis = basis_of(plan)
        digests = {}
        for change in basis.changes:
            if facts := change.fingerprint():
                removal = f" ({change.action} {change.name})" if change.action in REMOVES else ""
                digests[change.address + removal] = digest([salt, facts], 24)
        for _, name in basis.assessment.context.snapshot.unread:
            digests[f"secret.{name}{_UNREAD}"] = _declaration(plan, f"secret.{name}", salt)
        awaited = [c.name for c in basis.changes if c.is_run and c.wait]
        options = Options(
            basis.options.target, basis.options.replace, basis.options.destroy, tuple(awaited)
        )
        return cls(plan.stack, basis.target.identity, options, salt, digests)

    def verify(self, fresh: Plan) -> None:
        now = Approval.of(fresh, self.salt)
        if (now.stack, now.target) != (self.stack, self.target):
            raise StalePlanError(
                f"the plan is for stack {self.stack} on {self.target}, but the target is now stack "
                f"{now.stack} on {now.target}. Plan again."
            )
        done = basis_of(fresh).lapsing
        # Of a Secret that could not be read, only the declaration was approved.
        unread = {key.removesuffix(_UNREAD) for key in self.digests if key.endswith(_UNREAD)}
        digests = {k: v for k, v in now.digests.items() if k.partition(" ")[0] not in unread}
        digests |= {a + _UNREAD: _declaration(fresh, a, self.salt) for a in unread}
        changed = [key for key, value in digests.items() if self.digests.get(key) != value]
        if self.shown is not None:
            runs = (c for c in basis_of(fresh).changes if c.is_run and c.address in self.digests)
            same = {run.address for run in runs if released_plans.shows(self.shown, run)}
            changed = [key for key in changed if key not in same]
        changed += [key for key in self.digests if key not in digests and not key.startswith(done)]
        if changed:
            more = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
            raise StalePlanError(
                f"the plan is stale: the declaration, the code or the live object of "
                f"{', '.join(changed[:5])}{more} has changed since it was made. Plan again."
            )
