"""The planner: it walks the graph, and has each kind plan its own."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Generic, TypeVar

from attrs import frozen

from rayinfra.lifecycle.errors import DeclarationError, PlanError, about
from rayinfra.lifecycle.records import stamp_of
from rayinfra.planning.changes import Planned
from rayinfra.planning.context import Context
from rayinfra.planning.graph import reachable, suggest
from rayinfra.resources.base import Resource
from rayinfra.resources.manifests import SECRET_KIND
from rayinfra.resources.pods import SecretRef

R = TypeVar("R", bound=Resource)
C = TypeVar("C", bound=Planned)
D = TypeVar("D", bound=Planned)


@frozen
class Planning(Generic[R, C, D]):
    resource: type[R]
    plan: Callable[[Context, R], C]
    # What is live at an address, is of this kind, and is not what the address now stands for.
    plan_removals: Callable[[Context, str], Iterable[D]]
    # A later round sees the changes of the earlier ones. Within one, the graph gives the order.
    round: int = 0
    replaceable: bool = True


Kinds = Sequence[Planning[Any, Any, Any]]


def plan_changes(context: Context, kinds: Kinds) -> list[Planned]:
    """A change for each resource, no-ops included: the declared ones in order, then removals."""
    options, graph = context.options, context.graph
    live = {*context.owned, *context.claims}
    _check_addresses(context, kinds, {*graph.resources, *live})
    wanted = options.wanted(graph)
    _plan_declared(context, kinds, wanted)
    leaving = live if options.destroy else live - (set(graph.resources) - graph.dormant)
    if options.target:
        leaving &= _with_dependents(context, [a for a in options.target if a not in wanted])
    removals = [
        change
        for address in sorted(live)
        if address in leaving or address in wanted
        for kind in kinds
        for change in kind.plan_removals(context, address)
    ]
    return [*(context.planned[a] for a in graph.resources if a in wanted), *removals]


def _check_addresses(context: Context, kinds: Kinds, known: Collection[str]) -> None:
    options = context.options
    for flag, addresses in (("--target", options.target), ("--replace", options.replace)):
        for address in addresses:
            if address not in known:
                raise PlanError(
                    f"{flag} {address}: there is no such resource. {suggest(address, known)}"
                )
            if address in context.graph.dormant and address not in context.owned:
                owner = next(a for a, work in context.graph.deferred.items() if address in work)
                raise PlanError(
                    f"{flag} {address}: it runs only at the ticks of {owner}. Give that address "
                    f"instead; or to run it now, use `rayinfra trigger {owner.partition('.')[2]}`."
                )
    replaceable = tuple(kind.resource for kind in kinds if kind.replaceable)
    targeted = context.graph.with_dependencies(options.target) if options.replace else set()
    for address in options.replace:
        if options.destroy:
            problem = "a destroy creates nothing"
        elif not isinstance(context.graph.resources.get(address), replaceable):
            *others, last = sorted(each.__name__ for each in replaceable)
            problem = f"only a declared {', '.join(others)} or {last} can be replaced"
        elif options.target and address not in targeted:
            problem = "--target leaves it out"
        else:
            continue
        raise PlanError(f"--replace {address} would have no effect: {problem}.")


def _plan_declared(context: Context, kinds: Kinds, wanted: Collection[str]) -> None:
    pairs = [
        (kind, resource)
        for address, resource in context.graph.resources.items()
        for kind in kinds
        if address in wanted and isinstance(resource, kind.resource)
    ]
    for kind, resource in sorted(pairs, key=lambda pair: pair[0].round):
        with about(address := resource.address):
            if not context.dialect.resolves_secrets_itself:
                for each in (address, *context.graph.deferred.get(address, ())):
                    _require_secrets(context, each)
            context.planned[address] = kind.plan(context, resource)


def _require_secrets(context: Context, address: str) -> None:
    for value in context.graph.contents[address].env_values():
        if isinstance(value, SecretRef) and f"secret.{value.name}" not in context.graph.resources:
            live = context.snapshot.find(SECRET_KIND, value.name)
            if not context.offline and (live is None or context.owns(live)):
                raise DeclarationError(
                    f"it reads the Secret {value.name}, which no stack declares here. Add it to "
                    "the stack as a Manifest."
                )


def _with_dependents(context: Context, addresses: list[str]) -> set[str]:
    dependents = defaultdict(list)
    for address, objects in context.owned.items():
        for need in (need for live in objects for need in stamp_of(live).depends_on):
            dependents[need].append(address)
    for address, claims in context.claims.items():
        for need in (need for _, claim in claims for need in claim.depends_on):
            dependents[need].append(address)
    return set(reachable(addresses, dependents.__getitem__))
