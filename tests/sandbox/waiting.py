"""Waiting on a condition."""

import time


def wait_for(condition, what, timeout=240, interval=0.2):
    """Call `condition` until it returns something truthy, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        if asked_at > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}; last saw {value!r}")
        # A costly condition is asked less often, to leave the CPU to what is waited for.
        time.sleep(max(interval, min(5 * (time.monotonic() - asked_at), 2)))
