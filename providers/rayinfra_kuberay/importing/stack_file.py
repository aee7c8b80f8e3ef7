"""The stack file: its namespace, its variables and their order."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Sequence
from typing import Protocol

from attrs import frozen

from rayinfra import ClusterSpec, DeclarationError, ExistingCluster, Stack
from rayinfra.provider import NAMED_KINDS, Provider, checks
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.importing.converting import Converter, distinct
from rayinfra_kuberay.importing.objects import (
    RAY_CLUSTER,
    RAY_CRON_JOB,
    RAY_JOB,
    RAY_SERVICE,
    Found,
    title,
)
from rayinfra_kuberay.importing.python_source import Call, Printer, comment

_KEYWORD_ORDER = (
    *("timezone", "overlap", "paused"),
    *("cluster", "working_dir", "runtime_env", "env", "submitter", "deletion", "retries"),
    *("timeout", "start_timeout", "suspend", "rollout", "serve_options"),
    *("labels", "annotations", "overrides", "depends_on"),
    "adopt",
)


class Place(Provider, Protocol):
    """A `KubeRay`, which imports this package."""

    @property
    def namespace(self) -> str | None: ...
    @property
    def context(self) -> str | None: ...


@frozen
class StackFile:
    """What import made. Each note is also a comment in the text."""

    text: str
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text


def write(
    objects: list[Found],
    notes: Sequence[str],
    features: Features,
    stack: str | None,
    provider: Place,
) -> StackFile:
    home = _namespace(objects)
    namespace = provider.namespace or home
    objects = sorted(distinct(objects), key=_rank)
    converter = Converter(features, home or namespace)
    calls = [converter.convert(found) for found in objects]
    notes = [*notes, *_on_namespaces(objects, home)]
    target = {"namespace": namespace, "context": provider.context}
    place = Call(type(provider), (), {key: value for key, value in target.items() if value})
    whole = Call(Stack, (stack or _stack_name(objects), calls), {"provider": place})
    assert whole.value

    printer, variables = Printer(), _Variables()
    blocks = [comment(f"Note: {note}") for note in notes]
    existing: set[Call] = set()
    for found, call in zip(objects, calls, strict=True):
        variable = variables.new(found.name, found.kind)
        jobs = call.arguments[2] if found.ray_kind == RAY_CRON_JOB else []
        for part in [p for c in (*jobs, call) for p in (*c.arguments, *c.keywords.values())]:
            function = part.function if isinstance(part, Call) else None
            if function is ClusterSpec:
                blocks.append(printer.assignment(variables.new(f"{variable}_spec", ""), part))
            elif function is ExistingCluster and part not in existing:
                existing.add(part)
                blocks.append(printer.assignment(variables.new(part.value.name, "cluster"), part))
        for each in (*jobs, call):
            ordered = sorted(each.keywords.items(), key=lambda item: _KEYWORD_ORDER.index(item[0]))
            each.keywords.clear()
            each.keywords.update(ordered)
        blocks += [printer.assignment(variables.new(f"{variable}_job", ""), job) for job in jobs]
        remarks = [comment(f"Note: {note}") for note in found.notes]
        blocks.append("\n".join([*remarks, printer.assignment(variable, call)]))
        notes += [f"{title(found.body)}: {note}" for note in found.notes]
    blocks.append(printer.assignment("stack", whole))
    imports = [
        printer.imports("rayinfra", sorted(printer.used - {"KubeRay"}, key=str.lower)),
        printer.imports("rayinfra_kuberay", ["KubeRay"]),
    ]
    return StackFile("\n\n".join(["\n".join(imports), *blocks]) + "\n", tuple(notes))


def _rank(found: Found) -> int:
    if found.kind in NAMED_KINDS:
        return 0
    return {RAY_CLUSTER: 2, RAY_JOB: 3, RAY_CRON_JOB: 4}.get(found.ray_kind or "", 1)


def _namespace(objects: list[Found]) -> str | None:
    """That of the clusters and jobs. A `Manifest` can name another."""
    typed = [found for found in objects if found.ray_kind in (RAY_CLUSTER, RAY_JOB, RAY_CRON_JOB)]
    spaces = sorted({found.namespace for found in typed if found.namespace})
    if len(spaces) > 1:
        raise DeclarationError(
            f"metadata.namespace: the clusters and jobs are in several ({', '.join(spaces)}), but "
            "a stack has one. Import each namespace as a stack of its own."
        )
    if typed:
        return spaces[0] if spaces else None
    serving = [found for found in objects if found.ray_kind == RAY_SERVICE and found.namespace]
    others = {found.namespace for found in serving or objects}
    return others.pop() if len(others) == 1 else None


def _on_namespaces(objects: list[Found], home: str | None) -> list[str]:
    loose = [
        title(found.body)
        for found in objects
        if not found.namespace and (found.ray_kind or found.kind in ("ConfigMap", "Secret"))
    ]
    if not (home and loose):
        return []
    return [f"with no namespace of their own, these go to the stack's: {', '.join(loose)}."]


def _stack_name(objects: list[Found]) -> str:
    for found in sorted(objects, key=lambda found: (not found.ray_kind, -_rank(found))):
        try:
            return str(checks.name(63)(found.name))
        except ValueError:
            continue
    return "imported"


class _Variables:
    def __init__(self) -> None:
        self._taken = {"stack", *keyword.kwlist, *dir(builtins)}

    def new(self, name: str, kind: str) -> str:
        """Of lower-case ASCII only, so it can be none of rayinfra's names."""
        suffix = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.removeprefix("Ray"))
        base, suffix = (
            re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_") for text in (name, suffix)
        )
        variable = base = base[:60] if base[:1].isalpha() else f"object_{base[:50]}"
        if variable in self._taken and suffix:
            variable = base = f"{base[:50]}_{suffix[:24]}"
        number = 1
        while variable in self._taken:
            variable = f"{base}_{(number := number + 1)}"
        self._taken.add(variable)
        return variable
