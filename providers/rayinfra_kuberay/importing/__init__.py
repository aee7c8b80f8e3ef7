"""Stack files from manifests and from live objects."""

from rayinfra_kuberay.importing.files import import_files, import_text
from rayinfra_kuberay.importing.live import import_live
from rayinfra_kuberay.importing.stack_file import StackFile

__all__ = ["StackFile", "import_files", "import_live", "import_text"]
