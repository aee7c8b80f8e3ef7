"""The engine knows no kind, and no kind lacks a part."""

import ast
import re
from pathlib import Path

import grimp
import networkx as nx
import pytest

import rayinfra
from rayinfra.kinds.table import KINDS, STEPS
from rayinfra.planning.changes import Planned
from rayinfra.resources import contents
from rayinfra.resources.base import Resource

CORE = Path(rayinfra.__file__).parent
ENGINE = [
    *CORE.glob("planning/*.py"),
    *CORE.glob("applying/*.py"),
    CORE / "planner.py",
    CORE / "status.py",
]
RESOURCES = {kind.planning.resource for kind in KINDS}


def subclasses(base):
    return {each for child in base.__subclasses__() for each in (child, *subclasses(child))}


@pytest.mark.parametrize("file", ENGINE, ids=lambda file: str(file.relative_to(CORE)))
def test_no_file_of_the_engine_names_a_kind(file):
    classes = {resource.__name__ for resource in RESOURCES}
    names = classes | {name.upper() for name in classes}
    prefix = re.compile(r"(job|cluster|shared_cluster|schedule|rayservice|reaper)\.")
    for node in ast.walk(ast.parse(file.read_text())):
        assert not (isinstance(node, ast.Name) and node.id in names)
        assert not (isinstance(node, ast.alias) and node.name in names)
        assert not (isinstance(node, ast.Constant) and prefix.match(str(node.value))), node.value


def test_every_public_resource_is_a_kind_with_contents():
    exported = [getattr(rayinfra, name) for name in rayinfra.__all__]
    assert {e for e in exported if isinstance(e, type) and issubclass(e, Resource)} == RESOURCES
    cases = ast.walk(ast.parse(Path(contents.__file__).read_text()))
    matched = {
        ast.unparse(n.cls).rpartition(".")[2] for n in cases if isinstance(n, ast.MatchClass)
    }
    assert matched == {resource.__name__ for resource in RESOURCES}


def test_every_change_has_steps():
    handled = {change for steps in STEPS for change in steps.handles}
    leaves = {change for change in subclasses(Planned) if not change.__subclasses__()}
    # By name, as attrs leaves behind each class that it has made anew with slots.
    assert {c.__name__ for c in leaves} - {
        c.__name__ for c in subclasses(Planned) if c.__subclasses__()
    } <= {c.__name__ for c in handled}


def test_no_modules_import_each_other():
    modules = grimp.build_graph("rayinfra", "rayinfra_kuberay", "rayinfra_local", cache_dir=None)
    edges = [
        (m, other)
        for m in modules.modules
        for other in modules.find_modules_directly_imported_by(m)
    ]
    assert [c for c in nx.strongly_connected_components(nx.DiGraph(edges)) if len(c) > 1] == []
