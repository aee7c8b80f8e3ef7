"""Environment variables, as Ray's runtime env has to hold them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# Ray expands $NAME in env values, and then drops each ${NAME} that is unset. After a dollar
# sign, this one hides it from both steps.
DOLLAR_GUARD = "${RAYINFRA_NEVER_SET}"


def verbatim(env_value: str) -> str:
    """Write a value so that it comes out of Ray's variable expansion unchanged."""
    return env_value.replace("$", "$" + DOLLAR_GUARD)


def with_env(runtime_env: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
    added = {name: verbatim(value) for name, value in env.items()}
    variables = {**(runtime_env.get("env_vars") or {}), **added}
    return {**runtime_env, "env_vars": variables} if added else dict(runtime_env)
