"""Runs a job's entrypoint on the cluster, and then checks and keeps the outputs that it wrote.

Bad outputs fail the job in Ray itself, so retries and deletion stages treat it like any failure.
"""

import json
import os
import subprocess
import sys
import tempfile

# What fits a container's termination message.
LIMIT_BYTES = 4000
LARGEST_FILE = 2**20
# rayinfra knows a refusal by this exit code and this beginning.
REFUSED, REASON = 86, "rayinfra: its outputs "


def checked(path: str, keys: "list[str]") -> bytes:
    if not os.path.isfile(path):
        raise ValueError("are missing: it wrote nothing to the file named by RAYINFRA_OUTPUT")
    if os.path.getsize(path) > LARGEST_FILE:
        raise ValueError(f"are too large: the limit is {LIMIT_BYTES} bytes")
    try:
        with open(path, "rb") as file:
            written = json.load(file)
        if not isinstance(written, dict):
            raise ValueError("expected an object")
        values = {key: written[key] for key in keys if key in written}
        text = json.dumps(values, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        data = text.encode()
    except (ValueError, RecursionError) as error:
        raise ValueError(f"are not valid JSON: {error}") from None
    for key in keys:
        if key not in values:
            raise ValueError(f"are missing the key {key}")
        if isinstance(values[key], str) and "\0" in values[key]:
            raise ValueError(f"have a NUL character in {key}, which no variable can hold")
    if len(data) > LIMIT_BYTES:
        raise ValueError(f"are too large: {len(data)} bytes, and the limit is {LIMIT_BYTES}")
    return data


def main(keys: str, entrypoint: str) -> int:
    # Beside the job's log, which is standard output, and where Ray's dashboard serves it.
    kept = os.environ.pop("RAYINFRA_COLLECT_TO", "") or os.readlink("/proc/self/fd/1") + ".outputs"
    with tempfile.TemporaryDirectory(prefix="rayinfra-") as folder:
        path = os.environ["RAYINFRA_OUTPUT"] = os.path.join(folder, "output.json")
        code = subprocess.call(entrypoint, shell=True)
        if code:
            return code if code > 0 else 128 - code
        try:
            data = checked(path, keys.split(","))
        except ValueError as problem:
            print(f"\n{REASON}{problem}.")
            return REFUSED
    with open(kept, "wb") as file:
        file.write(data)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
