"""Variables in a runtime env, written so that they arrive unchanged."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

# Ray expands $NAME in env values, and then drops each ${NAME} that is unset. After a dollar
# sign, this one hides it from both steps.
DOLLAR_GUARD = "${RAYINFRA_NEVER_SET}"
_INSTALLERS_OWN = re.compile(r"(PIP|UV)_.*|.*_PROXY", re.IGNORECASE)


def verbatim(env_value: str) -> str:
    """Write a value so that it comes out of Ray's variable expansion unchanged."""
    return env_value.replace("$", "$" + DOLLAR_GUARD)


def needs_guard(name: str, value: str | None, runtime_env: Mapping[str, Any]) -> bool:
    """Ray gives pip and uv the variables unexpanded, so what they read cannot have the guard."""
    packages = [runtime_env[key] for key in ("pip", "uv") if runtime_env.get(key)]
    if _INSTALLERS_OWN.fullmatch(name):
        # A task may yet install some, unless the value plainly would not survive.
        return not packages and bool(value and re.search(r"\$[{A-Z]", value))
    return f"${{{name}}}" not in json.dumps(packages)


def with_env(runtime_env: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
    added = {
        name: verbatim(value) if needs_guard(name, value, runtime_env) else value
        for name, value in env.items()
    }
    variables = {**(runtime_env.get("env_vars") or {}), **added}
    return {**runtime_env, "env_vars": variables} if variables else dict(runtime_env)
