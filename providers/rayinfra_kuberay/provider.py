"""The value that users pass to a stack."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve, field, frozen

from rayinfra import DeclarationError
from rayinfra.provider import Backend, Body, Declared, Dialect, check, checks, optional

if TYPE_CHECKING:
    from rayinfra_kuberay.importing.stack_file import StackFile

_namespace = checks.matching(
    "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "at most 63 lower-case letters, digits and '-'"
)


def _pod_template(value: Any) -> Any:
    template = checks.document(value)
    if unknown := sorted(set(template) - {"metadata", "spec"}):
        raise ValueError(f'it takes "metadata" and "spec". Put {unknown[0]!r} below one of them.')
    return template


@frozen(kw_only=True)
class KubeRay(Declared):
    """Runs a stack on Kubernetes. What is omitted comes from the kubeconfig, or from the pod.

    With `reaper=False`, nothing is installed, and expiry is left to KubeRay and `rayinfra reap`.
    """

    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | os.PathLike[str] | None = None
    reaper: bool = True
    reaper_image: str | None = None
    reaper_pod_template: Body | None = field(default=None, hash=False, repr=False)

    def __attrs_post_init__(self) -> None:
        check(
            self,
            "KubeRay",
            namespace=optional(_namespace),
            context=optional(checks.text),
            kubeconfig=optional(checks.instance(str, os.PathLike)),
            reaper=checks.flag,
            reaper_image=optional(checks.word),
            reaper_pod_template=optional(_pod_template),
        )
        for setting in ("reaper_image", "reaper_pod_template"):
            if getattr(self, setting) and not self.reaper:
                raise DeclarationError(
                    f"KubeRay: {setting} has no effect with reaper=False. Keep one."
                )

    @property
    def name(self) -> str:
        return "kuberay"

    def with_options(self, **options: Any) -> KubeRay:
        return evolve(self, **options)

    def offline(self, version: str | None = None, exporting: bool = False) -> Dialect:
        from rayinfra_kuberay.dialect import KubeRayDialect
        from rayinfra_kuberay.features import Features

        features = Features.of_version(version)
        return KubeRayDialect.choose(features, self.namespace, self.reaper, exporting)

    def open(self) -> Backend:
        # Imported here, so that a stack file that is only validated need not load them.
        from rayinfra_kuberay.backend import KubeRayBackend
        from rayinfra_kuberay.client import Client

        client = Client(os.fspath(self.kubeconfig) if self.kubeconfig else None, self.context)
        return KubeRayBackend(
            client, self.namespace, self.reaper, self.reaper_image, self.reaper_pod_template
        )

    def import_files(
        self, files: Sequence[str], stack: str | None, version: str | None
    ) -> StackFile:
        from rayinfra_kuberay.importing.files import import_inputs, read_files

        return import_inputs(read_files(files), stack, self, version)

    def import_live(self, names: Sequence[str], stack: str | None) -> StackFile:
        from rayinfra_kuberay.importing.live import import_objects

        return import_objects(names, stack, self)

    def roles(self, objects: Mapping[str, Collection[str]] | None = None) -> Sequence[Body]:
        """The least that planning and applying need, also for these names of objects by kind."""
        from rayinfra_kuberay.rbac import stack_roles

        return stack_roles(self.namespace, objects or {})
