"""`rayinfra import`, for programs."""

from rayinfra_kuberay.importing.files import File, import_inputs, read_files
from rayinfra_kuberay.importing.live import import_objects
from rayinfra_kuberay.importing.stack_file import StackFile
from rayinfra_kuberay.provider import KubeRay

__all__ = ["StackFile", "import_files", "import_live", "import_text"]


def import_files(
    *files: File,
    stack: str | None = None,
    provider: KubeRay | None = None,
    kuberay_version: str | None = None,
) -> StackFile:
    """A stack file for the manifests in files or folders. "-" is standard input."""
    return import_inputs(read_files(files), stack, provider or KubeRay(), kuberay_version)


def import_text(
    text: str | bytes,
    *,
    stack: str | None = None,
    provider: KubeRay | None = None,
    kuberay_version: str | None = None,
) -> StackFile:
    """A stack file for manifests in YAML or JSON."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return import_inputs([("the text", data)], stack, provider or KubeRay(), kuberay_version)


def import_live(
    *names: str, stack: str | None = None, provider: KubeRay | None = None
) -> StackFile:
    """A stack file that adopts the RayClusters and RayServices that nothing owns. It only reads.

    A name is NAME or KIND/NAME. A RayJob cannot be adopted, so it is imported only if named.
    """
    return import_objects(names, stack, provider or KubeRay())
