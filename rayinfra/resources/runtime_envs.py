"""What a job's and a service's runtime env have in common."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from rayinfra.resources import checks

_URI = re.compile(r"[a-z][a-z0-9+.-]*://")


def path(value: Any) -> str:
    return checks.text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def is_uri(value: object) -> bool:
    return bool(_URI.match(str(value)))


def env_problem(runtime_env: Mapping[str, Any], env: Collection[str]) -> str:
    env_vars = runtime_env.get("env_vars") or {}
    if not isinstance(env_vars, dict) or not all(isinstance(v, str) for v in env_vars.values()):
        return 'runtime_env: env_vars must map names to text. Put numbers in "quotes".'
    if twice := sorted(set(env_vars) & set(env)):
        return f"{twice[0]} is set both in env and in runtime_env. Keep one."
    return ""


def local_file_problem(runtime_env: Mapping[str, Any]) -> str:
    if not all(map(is_uri, runtime_env.get("py_modules") or ())):
        return "runtime_env: py_modules takes only URIs. Give local packages as py_modules=[...]."
    for key in ("pip", "uv", "conda"):
        value = runtime_env.get(key)
        if isinstance(value, str) and value.endswith((".txt", ".yml", ".yaml")):
            return (
                f"runtime_env: {key} names a file, which the cluster cannot read. Give its "
                "contents instead, like Path('requirements.txt').read_text().splitlines()."
            )
    return ""
