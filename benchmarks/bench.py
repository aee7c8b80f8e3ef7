"""What every row is given."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from benchmarks import stacks
from tests.sandbox.kubectl import Kubectl
from tests.sandbox.waiting import wait_for


@dataclass(frozen=True)
class Bench:
    folder: Path
    runs: int
    quick: bool

    def size(self, full):
        return max(2, full // 20) if self.quick else full

    def new_path(self, suffix=""):
        return self.folder / f"f{secrets.token_hex(4)}{suffix}"

    def stack_file(self, builder, **arguments):
        path = self.new_path(".py")
        path.write_text(stacks.source(builder, **arguments))
        return path

    def new_namespace(self):
        """It goes with the sandbox: deleting a fleet would take CPU from the next measurement."""
        kubectl = Kubectl(f"bench-{secrets.token_hex(4)}")
        kubectl("create", "namespace", kubectl.namespace)
        wait_for(
            lambda: kubectl("get", "serviceaccount", "default", "--ignore-not-found"),
            "the default service account",
        )
        return kubectl
