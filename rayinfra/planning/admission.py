"""How a stored object differs from its declaration, and how much of that the server did itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from rayinfra.lifecycle.live import WORKLOADS, Live
from rayinfra.lifecycle.stamps import digest
from rayinfra.planning import body_trees
from rayinfra.planning.admitted import (
    ADMITTED,
    Admitted,
    fingerprint,
    path_digest,
    rearranged_lists,
)
from rayinfra.planning.body_trees import Difference, Keys
from rayinfra.protocols import Body, Dialect, Effect, Field, Rendered
from rayinfra.resources.units import amount


class Declared:
    """A rendered resource, to hold stored bodies against."""

    def __init__(self, dialect: Dialect, rendered: Rendered) -> None:
        self._dialect, self._kind, self._rendered = dialect, rendered.kind, rendered.body
        self.body = dialect.comparable(rendered.kind, rendered.body)

    def differences(
        self, stored: Body, stamped: Keys, admitted: Admitted
    ) -> Iterator[tuple[Difference, Field]]:
        """Those that mean something, and that the server did not make."""
        equivalent = getattr(self._dialect, "equivalent", None)
        for each, known in self._unexcused(stored, stamped, admitted):
            if not (equivalent and equivalent(stored, each.path, each.before, each.declared)):
                yield each, known

    def _unexcused(
        self, stored: Body, stamped: Keys, admitted: Admitted
    ) -> Iterator[tuple[Difference, Field]]:
        present = admitted.as_sent(self._dialect.comparable(self._kind, stored))
        found = body_trees.differences(self.body, present, stamped)
        if hasattr(self._dialect, "equivalent"):
            found += [
                each
                for each in body_trees.empty_differences(self.body, present)
                if each.before is None or admitted.declared_empty(each.path)
            ]
        for each in found:
            known = self._dialect.field(self._kind, each.path, stored)
            # Servers leave out a false or a zero in kinds whose defaults are not known here.
            zero = each.before is None and each.after in (False, 0)
            omitted = zero and self._kind not in WORKLOADS and body_trees.holds(stamped, each.path)
            if not (omitted or _same(each, known) or admitted.excuses(each)):
                yield each, known

    def to_write(self, known: Admitted | None) -> Admitted:
        """What goes into the write itself: an update keeps what is `known`."""
        if not hasattr(self._dialect, "equivalent"):
            return known or Admitted()
        empty = frozenset(path_digest(path) for path, _ in body_trees.empties(self.body))
        return evolve(known or Admitted(created_as=self._spec_digest()), empty=empty)

    def _spec_digest(self) -> str:
        return digest(self.body["spec"], 12) if "spec" in self.body else ""

    def learn(self, sent: Body, stored: Body, known: Admitted) -> Admitted:
        """What differed already in `sent`, such as an ignored hand edit, is not the server's."""
        before, after = (self._dialect.comparable(self._kind, body) for body in (sent, stored))
        moved = {each.path for each in known.lists}
        lists = tuple(
            each
            for each in rearranged_lists(self.body, after)
            if each.path in moved
            or body_trees.at(before, each.path) != body_trees.at(after, each.path)
        )
        learnt = evolve(known, lists=lists, changes=frozenset())
        keys = body_trees.keys_of(self.body)
        changes = {
            fingerprint(each)
            for each, field in self._unexcused(stored, keys, learnt)
            if field.effect is not Effect.IGNORED
        }
        others = {fingerprint(each) for each, _ in self._unexcused(sent, keys, known)}
        return evolve(learnt, changes=frozenset(changes - others))

    def inferred(self, live: Live, known: Admitted, as_created: bool) -> Admitted:
        """For a creation that nobody was left to remember. A spec of generation 1 is unedited.

        `as_created`: the object's name shows that it was created as it is now declared.
        """
        if live.generation != 1 or live.stamp is None or "spec" not in self.body:
            return known
        # Its labels may have been edited, so they count as sent.
        sent = {**live.body, "spec": self._rendered["spec"]}
        if as_created or known.created_as == self._spec_digest():
            return self.learn(sent, live.body, known)
        same_keys = live.stamp.fields.get("spec") == body_trees.keys_of(self.body).get("spec")
        if ADMITTED in live.marks or not same_keys:
            return known
        # An older rayinfra made it. Its stamp shows only which items were never declared.
        lists = self.learn(sent, live.body, known).lists
        return evolve(known, lists=tuple(e for e in lists if list(e.places) == sorted(e.places)))

    def describe(self, stored: Body, known: Admitted, learnt: Admitted) -> list[str]:
        """In words and without values, what would have been drift but for what was learnt."""
        keys, words = body_trees.keys_of(self.body), []
        paths = [each.path for each, _ in self.differences(stored, keys, known)]
        for each in learnt.lists:
            if each not in known.lists and any(p[: len(each.path)] == each.path for p in paths):
                name = ".".join(self._dialect.field(self._kind, each.path, stored).name)
                verb = "added to" if each.length > len(each.places) else "reordered"
                words.append(f"{verb} {name}")
        for found, field in self.differences(stored, keys, evolve(known, lists=learnt.lists)):
            if learnt.excuses(found):
                verb = "dropped" if found.before is None else "changed"
                words.append(f"{verb} {'.'.join(field.name)}")
        return words


def marks_after(dialect: Dialect, rendered: Rendered, stored: Body) -> Mapping[str, str]:
    """The marks to create an object with, if a dry run has shown how it will be stored."""
    declared = Declared(dialect, rendered)
    known = evolve(declared.to_write(None), created_as="")
    return declared.learn(rendered.body, stored, known).marks()


def marks_after_marking(dialect: Dialect, before: Live, after: Live) -> Mapping[str, str]:
    """The marks to add, if admission has changed the body during a write of marks alone."""
    if dialect.comparable(before.kind, before.body) == dialect.comparable(after.kind, after.body):
        return {}
    known = Admitted.of(after)
    # Wherever it was as declared, a difference from it is one from the declaration.
    sent = known.as_sent(before.body)
    declared = Declared(dialect, Rendered(before.kind, before.name, sent))
    learnt = declared.learn(sent, after.body, evolve(known, lists=()))
    return evolve(learnt, changes=learnt.changes | known.changes).marks()


def _same(difference: Difference, known: Field) -> bool:
    values: list[Any] = [difference.before, difference.after]
    before, after = (known.default if value is None else value for value in values)
    if known.quantity and before is not None and after is not None:
        with suppress(ValueError):
            return amount(before) == amount(after)
    return bool(before == after)
