"""Checking and rendering a stack without a target."""

from __future__ import annotations

from rayinfra.kinds.table import PLANNING
from rayinfra.planner import read_code
from rayinfra.planning.changes import Action, Planned
from rayinfra.planning.context import Context, Options
from rayinfra.planning.graph import Graph
from rayinfra.planning.snapshot import Snapshot
from rayinfra.planning.walk import plan_changes
from rayinfra.protocols import Dialect
from rayinfra.resources.code import CodeReader
from rayinfra.yaml_text import to_yaml


def first_plan(stack: str, graph: Graph, dialect: Dialect, reader: CodeReader) -> list[Planned]:
    """The plan for a target where nothing exists yet, which runs every check."""
    code = read_code(graph, Options(), reader)
    context = Context(stack, graph, Snapshot(0), dialect, Options(), code, offline=True)
    return plan_changes(context, PLANNING)


def render(changes: list[Planned], dialect: Dialect) -> str:
    """YAML, after comments on what kubectl alone would not do."""
    comments = [
        f"# {change.address} {gap}.\n" for change in changes for gap in change.left_undone()
    ]
    sizes: dict[str, int] = {}
    new = (change for change in changes if change.action is Action.CREATE)
    return "".join(comments) + to_yaml(body for c in new for body in c.documents(dialect, sizes))
