"""Reading the outputs that jobs have recorded."""

from typing import Any

from rayinfra.lifecycle.live import RECORD
from rayinfra.lifecycle.outputs import Values
from rayinfra.lifecycle.records import Outcome, record_name
from rayinfra.lifecycle.store import Store
from rayinfra.resources.outputs import filled, references


def with_outputs(store: Store, stack: str, tree: Any, text: bool = True) -> Any:
    """An env, or other data, with the values of the runs that it has waited for."""
    known: dict[str, Values | None] = {}
    for address in {output.address for output in references(tree)}:
        record = store.get(RECORD, record_name(stack, address))
        known[address] = Outcome.of_record(record).outputs if record else None
    return filled(tree, known, text)
