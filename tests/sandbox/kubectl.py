"""kubectl, bound to one namespace."""

import json
from dataclasses import dataclass

from tests.sandbox.shell import run


@dataclass(frozen=True)
class Kubectl:
    namespace: str

    def __call__(self, *arguments, input=None, check=True):
        """Return kubectl's standard output. `input` is text, or a manifest as a dict."""
        text = json.dumps(input) if isinstance(input, dict) else input
        return run("kubectl", f"--namespace={self.namespace}", *arguments, input=text, check=check)

    def json(self, *arguments, input=None, check=True):
        """Return the parsed output, or None if there was none."""
        output = self(*arguments, "--output=json", input=input, check=check)
        return json.loads(output) if output else None
