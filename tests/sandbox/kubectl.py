"""kubectl, bound to one namespace."""

import json
import secrets
from contextlib import contextmanager
from dataclasses import dataclass

from tests.sandbox.shell import run
from tests.sandbox.waiting import wait_for


@dataclass(frozen=True)
class Kubectl:
    namespace: str

    @classmethod
    @contextmanager
    def in_new_namespace(cls):
        """A namespace that is ready for pods, and is deleted afterwards."""
        kubectl = cls(f"test-{secrets.token_hex(4)}")
        kubectl("create", "namespace", kubectl.namespace)
        try:
            wait_for(
                lambda: kubectl("get", "serviceaccount", "default", "--ignore-not-found"),
                f"the default service account of {kubectl.namespace}",
            )
            yield kubectl
        finally:
            kubectl("delete", "namespace", kubectl.namespace, "--wait=false", "--ignore-not-found")

    def __call__(self, *arguments, input=None, check=True):
        """Return kubectl's standard output. `input` is text, or a manifest as a dict."""
        text = json.dumps(input) if isinstance(input, dict) else input
        return run("kubectl", f"--namespace={self.namespace}", *arguments, input=text, check=check)

    def json(self, *arguments, input=None, check=True):
        """Return the parsed output, or None if there was none."""
        output = self(*arguments, "--output=json", input=input, check=check)
        return json.loads(output) if output else None
