"""Waiting on a condition."""

import time


def wait_for(condition, what, timeout=120, interval=0.2):
    """Call `condition` until it returns something truthy, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}; last saw {value!r}")
        time.sleep(interval)
    return value
