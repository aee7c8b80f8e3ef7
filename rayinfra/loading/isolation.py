"""Keeping each run of a stack file apart from the others in its process."""

from __future__ import annotations

import importlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import ModuleType

from rayinfra.resources.variables import modules_with_values

_turn = threading.RLock()


@contextmanager
def own_modules(folder: str) -> Iterator[None]:
    """Inside, the project's modules are imported anew. Afterwards the process has its own again."""
    with _turn:
        path, writes_no_bytecode = list(sys.path), sys.dont_write_bytecode
        names = {name.removesuffix(".py") for name in os.listdir(folder)}
        hidden = _take(
            name
            for name, module in list(sys.modules.items())
            if name in modules_with_values or (_package(name) in names and _is_users(name, module))
        )
        before = set(sys.modules)
        sys.path.insert(0, folder)
        # Bytecode is taken for current after an edit of the same length within a second.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            added = [folder, *(entry for entry in sys.path if entry not in path)]
            _take(_of_project(set(sys.modules) - before, added))
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = path, writes_no_bytecode


def is_users(file: str) -> bool:
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    own = os.path.dirname(os.path.dirname(__file__))
    return not file.startswith(tuple(os.path.join(place, "") for place in (*installed, own)))


def _of_project(new: Collection[str], folders: Collection[str]) -> Iterator[str]:
    """Libraries stay, as some cannot be imported twice, unless they hold a variable's value."""
    places = tuple(os.path.join(os.path.abspath(folder), "") for folder in folders)
    with_values = {_package(name) for name in new if name in modules_with_values}
    for name in new:
        module = sys.modules[name]
        nearby = bool(with_values) or os.path.abspath(_place(module)).startswith(places)
        if _package(name) in with_values or (nearby and _is_users(name, module)):
            yield name


def _take(names: Iterator[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(names)}


def _package(name: str) -> str:
    return name.partition(".")[0]


def _place(module: ModuleType) -> str:
    # Not by getattr, which makes a lazy module load.
    known = getattr(module, "__dict__", {})
    return str(known.get("__file__") or next(iter(known.get("__path__") or ()), ""))


def _is_users(name: str, module: ModuleType) -> bool:
    place, ours = _place(module), name == "__main__" or name.startswith("rayinfra")
    return bool(place) and is_users(place) and not ours
