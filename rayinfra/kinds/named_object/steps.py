"""Creating, updating and deleting one object, safely beside other writers."""

from collections.abc import Callable, Mapping

from rayinfra.applying import admission, bookkeeping
from rayinfra.applying.results import ResourceResult, changed_meanwhile
from rayinfra.applying.step import Step
from rayinfra.kinds import in_use
from rayinfra.kinds.busy_check import require_idle
from rayinfra.kinds.named_object.planning import Editable, ObjectChange, ObjectRemoval, clusters_of
from rayinfra.lifecycle.errors import Conflict
from rayinfra.lifecycle.live import CLUSTER, JOB, STAMP, JobState, Live
from rayinfra.lifecycle.records import stamp_of
from rayinfra.lifecycle.store import refreshed, retry_conflicts, write_if_there
from rayinfra.planning.changes import Action
from rayinfra.planning.diff import Diff, compare, shrinks
from rayinfra.planning.snapshot import is_inventoried


def create(step: Step, change: ObjectChange, more: Callable[[], Mapping[str, str]] = dict) -> Live:
    """`more` gives the marks to write beside the stamp."""
    backend, rendered, stamp = step.backend, change.rendered, change.stamp.encode()
    while True:
        with step.writing():
            if is_inventoried(rendered.kind):
                bookkeeping.note_kind(step, rendered.kind, rendered.name)
            try:
                return admission.create(step, rendered, {STAMP: stamp, **more()})
            except Conflict:
                live = backend.get(rendered.kind, rendered.name)
        if live and live.deleting:
            step.until_gone(live)
        elif live and live.marks.get(STAMP) != stamp:
            raise changed_meanwhile("someone else created it")
        elif live and compare(backend.dialect, rendered, live, change.ignored).fields:
            raise changed_meanwhile("another apply created it")  # a stamp holds no values
        elif live:  # made by a request whose response was lost, or by an equal apply
            return admission.recover(step, rendered, live)


def still_to_do(step: Step, change: Editable, planned: Live) -> tuple[Live, Diff]:
    """The object as it is now, and its diff, which has to be the plan's and end no work."""
    live = refreshed(step.backend, planned)
    if live is None or live.deleting:
        raise changed_meanwhile("it was deleted")
    if live.marks.get(STAMP) not in (planned.marks.get(STAMP), change.stamp.encode()):
        raise changed_meanwhile("another apply changed it")
    # Without a new shape, it is a rule of the new stamp that would end the cluster.
    if change.guards and not (change.diff.shape and shrinks(live.cluster.shape, change.diff.shape)):
        require_idle(step, change.guards)
    if not change.diff.edits:
        return live, Diff(inferred=change.diff.inferred)
    diff = compare(step.backend.dialect, change.rendered, live, change.ignored)
    if any(change.diff.edits.get(root) != edit for root, edit in diff.edits.items()):
        raise changed_meanwhile("it was edited")
    if diff.shape and shrinks(live.cluster.shape, diff.shape):
        require_idle(step, live)
    return live, diff


def update(step: Step, change: Editable, planned: Live) -> Live:
    def attempt() -> Live:
        live, diff = still_to_do(step, change, planned)
        return admission.update(step, change.rendered, live, diff, {STAMP: change.stamp.encode()})

    with step.writing():
        if is_inventoried(planned.kind):
            bookkeeping.note_kind(step, planned.kind, planned.name)
        return retry_conflicts(attempt)


def delete(step: Step, planned: Live) -> None:
    """Delete that very object, if it is still this stack's and, for a cluster, idle."""

    def checked_delete(live: Live) -> None:
        if live.deleting:
            return
        if live.stamp is None or live.stamp.stack != step.stack:
            raise changed_meanwhile("it was given up")
        # The plan has judged the protection that it saw: a protected job's failed run does go.
        if live.stamp.prevent_destroy and not stamp_of(planned).prevent_destroy:
            raise changed_meanwhile("it was protected")
        if live.kind == CLUSTER:
            require_idle(step, live)
        elif live.service_status or (live.kind != JOB and "spec" in live.body):
            for cluster in clusters_of(live, step.backend.list(CLUSTER)):
                require_idle(step, cluster)
        in_use.require_unused(step, planned, live)
        step.backend.delete(live)

    with step.writing():
        write_if_there(step.backend, planned.kind, planned.name, checked_delete, planned.uid)


def tear_down(step: Step, change: ObjectChange | ObjectRemoval) -> None:
    if change.live:
        in_use.unmount(step, change.live)
        delete(step, change.live)
        if not see_gone(step, change.live) and change.action is Action.DELETE:
            step.report(
                ResourceResult(step.address, JobState.PENDING, change.name, "being deleted")
            )


def see_gone(step: Step, deleted: Live) -> bool:
    """Most objects go at once, which one read shows sooner than a wait would."""
    if live := refreshed(step.backend, deleted):
        if step.settings.no_wait:
            return False
        step.until_gone(live)
    return True
