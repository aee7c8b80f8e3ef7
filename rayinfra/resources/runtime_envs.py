"""What a job's and a service's runtime env have in common."""

import os
import re
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from rayinfra.resources import checks

_URI = re.compile(r"[a-z][a-z0-9+.-]*://")


def path(value: Any) -> str:
    return checks.text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def module_path(value: Any) -> str:
    """Like Ray, it also takes a module that has been imported."""
    if isinstance(value, ModuleType):
        value = next(iter(getattr(value, "__path__", ())), getattr(value, "__file__", None))
    return path(value)


def local_module(value: Any) -> str:
    if is_uri(found := module_path(value)):
        raise ValueError('it takes local paths. Give a URI in runtime_env={"py_modules": [...]}.')
    return found


def document(value: Any) -> dict[str, Any]:
    given = checks.mapping(checks.text, lambda item: item)(value)
    for key, item in given.items():
        if key == "py_modules" and item is not None:
            given[key] = checks.sequence(module_path)(item)
        elif key == "excludes" and item is not None:
            given[key] = checks.sequence(checks.text)(item)
        elif isinstance(item, os.PathLike):
            given[key] = path(item)
    return dict(checks.document(given))


def is_uri(value: object) -> bool:
    return bool(_URI.match(str(value)))


def env_problem(runtime_env: Mapping[str, Any], env: Collection[str]) -> str:
    env_vars = runtime_env.get("env_vars") or {}
    if not isinstance(env_vars, dict) or not all(isinstance(v, str) for v in env_vars.values()):
        return 'runtime_env: env_vars must map names to text. Put numbers in "quotes".'
    if twice := sorted(set(env_vars) & set(env)):
        return f"{twice[0]} is set both in env and in runtime_env. Keep one."
    return ""
