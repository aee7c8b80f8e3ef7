"""The kinds of sandbox, and the files in a sandbox's folder."""

import enum
import json
import os
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SANDBOX_VARIABLE = "RAYINFRA_TEST_SANDBOX"


class Mode(enum.Enum):
    NO_KUBERNETES = "no-kubernetes"
    CONTROL_PLANE_ONLY = "control-plane-only"
    FULL = "full"


@dataclass(frozen=True)
class Sandbox:
    folder: Path

    @classmethod
    def current(cls):
        """The sandbox that this process is in, or None."""
        folder = os.environ.get(SANDBOX_VARIABLE)
        return cls(Path(folder)) if folder else None

    @property
    def mode(self):
        return Mode((self.folder / "mode").read_text())

    @property
    def kubeconfig(self):
        return self.folder / "kubeconfig"

    @property
    def components_kubeconfig(self):
        """Kubernetes and the operator have their own user, which the audit log leaves out."""
        return self.state / "components.kubeconfig"

    @property
    def logs(self):
        return self.folder / "logs"

    @property
    def audit_log(self):
        return self.logs / "audit.jsonl"

    @property
    def state(self):
        return self.folder / "state"

    @property
    def ready_marker(self):
        return self.state / "ready"

    def write(self, name, content):
        """Write a state file, as JSON unless `content` is text, and return its path."""
        path = self.state / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def read_json(self, name):
        return json.loads((self.state / name).read_text())
