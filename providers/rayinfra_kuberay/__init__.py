"""rayinfra's provider for Kubernetes with the KubeRay operator."""

from importlib import import_module
from typing import TYPE_CHECKING

from rayinfra_kuberay.provider import KubeRay

__all__ = ["KubeRay", "StackFile", "import_files", "import_live", "import_text"]

if TYPE_CHECKING:
    from rayinfra_kuberay.import_functions import StackFile, import_files, import_live, import_text
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use: every stack file imports this package, and none needs these.
        if name in __all__:
            return getattr(import_module("rayinfra_kuberay.import_functions"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
