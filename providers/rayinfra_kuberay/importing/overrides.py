"""What typed arguments leave unsaid: the inverse of the renderer's merge."""

from __future__ import annotations

from typing import Any

from rayinfra.provider import DeclarationError
from rayinfra_kuberay.importing.python_source import Call
from rayinfra_kuberay.store.api import Object


def remainder(rendered: Object, wanted: Object) -> Object:
    """The patch that makes `rendered` into `wanted`.

    A merge cannot take items out of a list, so such a list is removed, for a later patch to add.
    """
    patch: Object = {}
    for key, value in wanted.items():
        below = rendered.get(key)
        if below == value:
            continue
        if isinstance(value, dict) and isinstance(below, dict):
            patch[key] = remainder(below, value)
        elif key == "containers" and below:
            own = remainder(below[0], value[0])
            patch[key] = [own, *value[1:]] if own else value[1:]
        elif key in ("env", "imagePullSecrets") and below:
            others = [item for item in value if item not in below]
            leading = key == "env" or value[: len(below)] == below
            patch[key] = others if leading else None
        else:
            patch[key] = value
    patch.update(dict.fromkeys(key for key in rendered if key not in wanted))
    return {
        key: value
        for key, value in patch.items()
        if value not in ({}, []) or not isinstance(rendered.get(key), dict | list)
    }


def accepting(call: Call, **keywords: Any) -> Call:
    """The call with each of these arguments that says something, and that its class takes."""
    for key, value in keywords.items():
        if value not in (None, {}, []) and is_valid(longer := call.plus(**{key: value})):
            call = longer
    return call


def is_valid(call: Call) -> bool:
    try:
        return call.value is not None
    except DeclarationError:
        return False
