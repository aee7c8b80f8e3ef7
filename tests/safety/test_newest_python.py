"""The client's tests again, on a Python whose rules for TLS are stricter."""

import os
import subprocess

from tests.sandbox.layout import CHECKOUT
from tests.sandbox.pythons import NEWEST_CLIENT


def test_the_clients_tests_pass_on_the_newest_python(kubernetes, tmp_path):
    files = sorted(CHECKOUT.glob("tests/*/test_client*.py"))
    assert files
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/inner"]
    done = subprocess.run(
        [NEWEST_CLIENT.python, "-m", "pytest", *options, *files],
        cwd=CHECKOUT,
        env={**os.environ, "CI": "true", "PYTHONPATH": f"{CHECKOUT}:{CHECKOUT}/providers"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
