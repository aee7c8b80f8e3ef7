"""What the hashes behind live names have in common. They can never change."""

from collections.abc import Mapping
from typing import Any

from rayinfra.lifecycle.stamps import digest
from rayinfra.resources.code import Code
from rayinfra.resources.outputs import Output
from rayinfra.resources.pods import SecretRef


def said(**entries: Any) -> dict[str, Any]:
    """Without what is empty, so that an argument added later changes no existing hash."""
    return {key: value for key, value in entries.items() if value not in (None, "", {}, [], ())}


def env_identity(env: Mapping[str, str | SecretRef | Output]) -> dict[str, Any]:
    def identity(value: str | SecretRef | Output) -> Any:
        if isinstance(value, Output):
            return {"job": value.address, "output": value.key}
        return [value.name, value.key] if isinstance(value, SecretRef) else value

    return {name: identity(value) for name, value in env.items()}


def bundle_name(stack: str, code: Code) -> str:
    return f"rayinfra-code-{digest([stack, code.digest], 20)}"
