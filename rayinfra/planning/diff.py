"""What differs between a declaration and its live object, and what it takes to change that."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from attrs import evolve, field, frozen

from rayinfra.lifecycle.clock import format_duration
from rayinfra.lifecycle.live import Live, Shape
from rayinfra.lifecycle.stamps import Stamp, digest
from rayinfra.planning import body_trees
from rayinfra.planning.admission import Declared
from rayinfra.planning.admitted import Admitted
from rayinfra.planning.body_trees import Difference
from rayinfra.planning.expiry_rules import SIDES, describe_stages
from rayinfra.planning.ignore_changes import Ignored
from rayinfra.protocols import Body, Dialect, Effect, Field, Path, Rendered

SENSITIVE = "(sensitive value)"
_SIZES = {"replicas": "replicas", "min_replicas": "minimum", "max_replicas": "maximum"}
_POLICIES = (
    *("depends_on", "prevent_destroy", "ttl", "idle_ttl", "force_ttl"),
    *(*SIDES, "timeout", "start_timeout"),
)


@frozen
class FieldChange:
    """One field. None means absent, and a secret is replaced by "(sensitive value)"."""

    name: str
    before: Any
    after: Any
    effect: Effect = Effect.IN_PLACE

    @property
    def forces_replacement(self) -> bool:
        return self.effect is Effect.RESTART


@frozen
class Diff:
    fields: tuple[FieldChange, ...] = ()
    # What to copy from the rendered body into the live one, and a digest of both sides of each.
    edits: Mapping[Path, str] = field(factory=dict, repr=False)
    # The cluster's shape afterwards, if it is changed in place.
    shape: Shape | None = None
    # What the server made of the object's creation, if that has yet to be remembered.
    inferred: Admitted | None = field(default=None, repr=False)

    @property
    def restarts(self) -> list[str]:
        return [change.name for change in self.fields if change.forces_replacement]


def changed_fields(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[FieldChange, ...]:
    """Between two flat sets of values that are fit to show."""
    sides = ((name, before.get(name), after.get(name)) for name in {**before, **after})
    return tuple(FieldChange(name, old, new) for name, old, new in sides if old != new)


def shown(value: Any, known: Field) -> Any:
    if value in ({}, []):
        return str(value)
    nested = isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value))
    # Nothing says what is inside a value of an unexpected form.
    return SENSITIVE if value is not None and (known.sensitive or nested) else value


def flat_fields(dialect: Dialect, kind: str, body: Body) -> dict[str, Any]:
    """A body's fields by name, with secrets masked."""
    named = [
        (dialect.field(kind, path, body), value)
        for path, value in body_trees.leaves(dialect.comparable(kind, body))
    ]
    return {".".join(known.name): shown(value, known) for known, value in named}


def declared_keys(dialect: Dialect, rendered: Rendered) -> body_trees.Keys:
    return body_trees.keys_of(dialect.comparable(rendered.kind, rendered.body))


def compare(
    dialect: Dialect, rendered: Rendered, live: Live, ignored: Ignored, as_created: bool = False
) -> Diff:
    """What the server made of earlier writes is no difference. See `Declared.inferred`."""
    declared, admitted = Declared(dialect, rendered), Admitted.of(live)
    stamped = live.stamp.fields if live.stamp else {}

    def given(admitted: Admitted) -> Diff:
        found = declared.differences(live.body, stamped, admitted)
        return _diff(dialect, rendered, live, ignored, found)

    diff = given(admitted)
    if diff.edits and (inferred := declared.inferred(live, admitted, as_created)) != admitted:
        rest = given(inferred)
        return diff if rest == diff else evolve(rest, inferred=inferred)
    return diff


def _diff(
    dialect: Dialect,
    rendered: Rendered,
    live: Live,
    ignored: Ignored,
    found: Iterable[tuple[Difference, Field]],
) -> Diff:
    changes: list[tuple[Path, FieldChange]] = []
    edits: dict[Path, str] = {}
    for (path, before, after, root, _), known in found:
        effect = _effect(dialect, known, root, rendered, live)
        if effect is Effect.IGNORED or ignored.covers(known.name, path):
            continue
        bound = _is_worker_field(known.name, live) and is_size(known.name) and root == path
        fixed = bound and not live.cluster.shape.autoscaling
        if fixed and ignored.covers((*known.name[:2], "replicas")):
            continue  # a fixed group's bounds only repeat its replicas
        change = FieldChange(
            ".".join(known.name), shown(before, known), shown(after, known), effect
        )
        changes.append((known.name, change))
        # What a group holds when it goes does not matter, and the autoscaler may yet change it.
        goes = _is_worker_field(known.name, live) and known.name[1] not in _groups(rendered)
        edits[root] = "removed" if goes else digest([edits.get(root), path, before, after])
    names = {name for name, _ in changes}
    shape = _shape_after(live, rendered.shape, names) if live.cluster_status else None
    return Diff(tuple(change for _, change in changes), edits, shape)


def _groups(rendered: Rendered) -> Collection[str]:
    return rendered.shape.workers if rendered.shape else ()


def _is_worker_field(name: Path, live: Live) -> bool:
    return live.cluster_status is not None and name[0] == "workers"


def is_size(name: Path) -> bool:
    return len(name) == 3 and name[0] == "workers" and name[2] in _SIZES


def _effect(dialect: Dialect, known: Field, root: Path, rendered: Rendered, live: Live) -> Effect:
    if not _is_worker_field(known.name, live) or rendered.shape is None:
        return known.effect
    shape, group = live.cluster.shape, known.name[1]
    if group not in shape.workers or group not in rendered.shape.workers:
        whole = dialect.field(live.kind, root, live.body).effect
        return known.effect if known.effect is Effect.IGNORED else whole
    if known.name[2:] == ("replicas",) and (shape.autoscaling and rendered.shape.autoscaling):
        return Effect.IGNORED
    return known.effect


def _shape_after(live: Live, desired: Shape | None, changed: set[Path]) -> Shape:
    shape = live.cluster.shape
    if desired is None or not changed:
        return shape
    workers = dict(shape.workers)
    for name in sorted(changed, key=lambda name: name[-1] == "suspend"):
        group = name[1] if name[0] == "workers" else None
        if group is None:
            continue
        if group not in desired.workers:
            workers.pop(group, None)
        elif group not in shape.workers or name[2:] == ("suspend",):
            workers[group] = desired.workers[group]
        elif is_size(name):
            size, wanted = _SIZES[name[2]], desired.workers[group]
            workers[group] = replace(workers[group], **{size: getattr(wanted, size)})
    suspended = desired.suspended if ("suspend",) in changed else shape.suspended
    return replace(shape, workers=workers, suspended=suspended)


def shrinks(before: Shape, after: Shape) -> bool:
    """Whether a node that runs now would have to end."""
    return not before.suspended and (
        after.suspended
        or any(
            group.size > (after.workers[name].size if name in after.workers else 0)
            for name, group in before.workers.items()
        )
    )


def with_policies(
    diff: Diff, stamp: Stamp, old: Stamp, ignored: Ignored, only: Sequence[str] = _POLICIES
) -> tuple[Diff, Stamp]:
    """Add the changes of the stamp itself, and keep in it what is to be ignored."""
    changes = {}
    for policy in only:
        name = f"deletion.{policy}" if policy in SIDES else policy
        before, after = getattr(old, policy), getattr(stamp, policy)
        if before == after:
            continue
        if policy != "prevent_destroy" and ignored.covers(name.split(".")):
            stamp = replace(stamp, **{policy: before})
        else:
            changes[name] = FieldChange(name, _policy(policy, before), _policy(policy, after))
    if changes:
        others = [change for change in diff.fields if change.name not in changes]
        diff = evolve(diff, fields=(*others, *changes.values()))
    return diff, stamp


def _policy(policy: str, value: Any) -> Any:
    if policy in SIDES:
        return describe_stages(value)
    if isinstance(value, tuple):
        return list(value)
    return value if value is None or isinstance(value, bool) else format_duration(value)


def newly_declared(dialect: Dialect, rendered: Rendered, live: Live) -> Iterator[FieldChange]:
    """Fields that are live as declared but not yet stamped, so their removal would go unseen."""
    stamped = live.stamp.fields if live.stamp else {}
    present = body_trees.keys_of(dialect.comparable(live.kind, live.body))
    for path, value in body_trees.leaves(dialect.comparable(live.kind, rendered.body)):
        if not body_trees.holds(stamped, path) and body_trees.holds(present, path):
            known = dialect.field(live.kind, path, live.body)
            if value != known.default and known.effect is not Effect.IGNORED:
                yield FieldChange(".".join(known.name), shown(value, known), shown(value, known))
