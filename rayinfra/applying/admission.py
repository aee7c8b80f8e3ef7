"""Writing an object, and remembering what the server made of it."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Collection, Mapping

from rayinfra.applying.events import EventKind
from rayinfra.applying.holders import author
from rayinfra.applying.step import Step
from rayinfra.lifecycle.errors import Conflict, Gone, ProviderError
from rayinfra.lifecycle.live import APPLIED_BY, SIGNED, Live
from rayinfra.lifecycle.store import refreshed, retry_conflicts
from rayinfra.planning import body_trees
from rayinfra.planning.admission import Declared
from rayinfra.planning.admitted import ADMITTED, Admitted
from rayinfra.planning.diff import Diff
from rayinfra.protocols import Backend, Body, Path, Rendered

_NAMED = 6


def create(step: Step, rendered: Rendered, marks: Mapping[str, str]) -> Live:
    declared = Declared(step.backend.dialect, rendered)
    known = declared.to_write(None)
    live = step.backend.create(rendered, {**marks, **known.marks(), **signature(step, rendered)})
    return _remember(step, declared, rendered.body, live)


def signature(step: Step, rendered: Rendered) -> dict[str, str]:
    return {APPLIED_BY: author(step.backend)} if rendered.kind in SIGNED else {}


def created(step: Step, rendered: Rendered, live: Live) -> Live:
    """For an object that the caller has just created, with no mark of this."""
    step.tracker.add(live)
    return _remember(step, Declared(step.backend.dialect, rendered), rendered.body, live)


def recover(step: Step, rendered: Rendered, live: Live) -> Live:
    """For an object that was created with no answer to learn from, perhaps by another apply."""
    declared = Declared(step.backend.dialect, rendered)
    known = Admitted.of(live)
    return _store(step, declared, live, known, declared.inferred(live, known, as_created=False))


def update(
    step: Step, rendered: Rendered, live: Live, diff: Diff, marks: Mapping[str, str]
) -> Live:
    """Carry the diff's edits into the live body; with none, only set the marks."""
    backend, declared = step.backend, Declared(step.backend.dialect, rendered)
    known = declared.to_write(diff.inferred or Admitted.of(live))
    marks = {**marks, **known.marks(replacing=live)}
    if live.job_status is None:  # a run stays that of whoever started it
        marks.update(signature(step, rendered))
    if diff.edits:
        sent = known.carried(live.body, declared.body, diff.edits)
        written = _put(backend, live, sent, marks, declared.body, diff.edits)
    else:
        sent, written = live.body, backend.annotate(live, marks)
    if diff.inferred:
        _tell(step, declared.describe(live.body, Admitted.of(live), known))
    return _remember(step, declared, sent, written)


def _put(
    backend: Backend,
    live: Live,
    body: Body,
    marks: Mapping[str, str],
    desired: Body,
    roots: Collection[Path],
) -> Live:
    """A default can rule out what is now declared beside it, as rollingUpdate does Recreate."""
    try:
        return backend.update(live, body, marks)
    except (Conflict, Gone):
        raise
    except ProviderError as refusal:
        lean = copy.deepcopy(dict(body))
        for parent in {root[:-1] for root in roots if len(root) > 1}:
            present, wanted = body_trees.at(lean, parent), body_trees.at(desired, parent)
            if type(present) is dict and type(wanted) is dict:
                for key in present.keys() - wanted.keys():
                    if re.search(rf"\.{re.escape(key)}[.:\[]", str(refusal)):
                        del present[key]
        if lean == body:
            raise
    return backend.update(live, lean, marks)


def _remember(step: Step, declared: Declared, sent: Body, written: Live) -> Live:
    """`written` is the server's answer to that very write, so no later edit is taken in."""
    known = Admitted.of(written)
    return _store(step, declared, written, known, declared.learn(sent, written.body, known))


def _store(
    step: Step, declared: Declared, written: Live, known: Admitted, learnt: Admitted
) -> Live:
    if learnt == known:
        return written
    _tell(step, declared.describe(written.body, known, learnt))
    unread = [written]

    def attempt() -> Live:
        live = unread.pop() if unread else refreshed(step.backend, written)
        if live is None:
            return written
        # Another write has come between, and has remembered its own outcome.
        if live.marks.get(ADMITTED) != written.marks.get(ADMITTED):
            return live
        return step.backend.annotate(live, learnt.marks(replacing=live))

    with contextlib.suppress(Gone):
        return retry_conflicts(attempt)
    return written


def _tell(step: Step, words: list[str]) -> None:
    if words:
        more = f", and {len(words) - _NAMED} more" if len(words) > _NAMED else ""
        message = (
            f"the server {', '.join(words[:_NAMED])}{more}; plans will not count that as drift"
        )
        step.emit(EventKind.PROGRESS, message)
