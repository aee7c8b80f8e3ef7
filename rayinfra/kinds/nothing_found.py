"""What to say when a stack has nothing on its target: most often, that is the wrong target."""

import contextlib
import difflib

from rayinfra.lifecycle import abilities
from rayinfra.lifecycle.claims import Claims
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.live import CLUSTER, RECORD
from rayinfra.planning.context import Context
from rayinfra.protocols import Backend

_MOST_NAMED = 20


def why_nothing_is_found(backend: Backend, context: Context) -> list[str]:
    names = set()
    for live in (*context.snapshot.all(CLUSTER), *backend.list(RECORD)):
        if live.stamp:
            with contextlib.suppress(RayInfraError):
                names |= {live.stamp.stack, *(claim.stack for claim in Claims.of(live).claims)}
    # A name with a dot is that of a schedule's tick.
    others = [name for name in names if name not in ("", context.stack) and "." not in name]
    nearest = difflib.get_close_matches(context.stack, others, _MOST_NAMED, cutoff=0)
    more = f", and {len(others) - len(nearest)} more" if len(others) > len(nearest) else ""
    there = f"The stacks there are: {', '.join(nearest)}{more}." if others else "No stack is there."
    flags = "--namespace and --context" if backend.target.home else "--provider"
    return [
        f"Nothing of stack {context.stack} was found on {backend.target.description}.",
        *(abilities.troubles(backend) or [f"{there} Check its name, and {flags}."]),
    ]
