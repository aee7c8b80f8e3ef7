"""Submits a Ray job once, and copies its log. This is the command of the submitter's pod.

It stands in for KubeRay's own, which pastes the entrypoint and env into a shell unquoted. It needs
only the standard library, so it is the same for every Ray.
"""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import io
import json
import os
import re
import sys
import threading
import time
import zipfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

# KubeRay retries a job whose submitter has given up, but not once it has itself waited 300 s.
PATIENCE_SECONDS = 220
TERMINATION_MESSAGE = "/dev/termination-log"
OUTPUTS = "outputs: "
# The kubelet keeps 10 MiB of a log. Past the first bytes the copy is slowed, so that whoever
# follows it can keep up, and says at times how many lines it has, so that a gap can be told.
FIRST_BYTES, BYTES_PER_SECOND, COUNT = 6 * 2**20, 2**20, b"[rayinfra] lines so far: "
END_LINES, END_BYTES, CATCH_UP_SECONDS = 100, 2**18, 3
FIRST_RAY_THAT_KEEPS_MODES = [2, 61]
# Python runs this as it starts, in each of the job's processes on every node.
RESTORE_MODES = """\
import contextlib, os, sys
here = os.path.dirname(os.path.abspath(__file__))
for name in {names!a}:
    with contextlib.suppress(OSError):
        os.chmod(os.path.join(here, name), 0o755)
path, own = sys.path[:], sys.modules.pop("sitecustomize")
sys.path[:] = [entry for entry in path if os.path.abspath(entry) != here]
try:
    with contextlib.suppress(ImportError):
        import sitecustomize
finally:
    sys.path[:] = path
    sys.modules.setdefault("sitecustomize", own)
"""


class Refused(Exception):
    """Repeating the request is of no use."""


def token() -> str:
    if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        return ""
    paths = [
        os.environ.get("RAY_AUTH_TOKEN_PATH", ""),
        "/var/run/secrets/ray.io/serviceaccount/token",
        os.path.expanduser("~/.ray/auth_token"),
    ]
    for path in () if os.environ.get("RAY_AUTH_TOKEN") else filter(os.path.isfile, paths):
        with open(path) as file:
            return file.read().strip()
    return os.environ.get("RAY_AUTH_TOKEN", "").strip()


def chunks(method: str, path: str, body: Any = None, timeout: float | None = 30) -> Iterator[bytes]:
    """Ray's answer as it comes. LookupError for a 404, and OSError for what may pass."""
    headers = {"Authorization": f"Bearer {token()}"} if token() else {}
    if isinstance(body, dict):
        body, headers["Content-Type"] = json.dumps(body), "application/json"
    address = os.environ["RAY_DASHBOARD_ADDRESS"]
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=timeout)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            if response.status != 200:
                # The rest of an error's text is a traceback.
                cause = response.read().decode(errors="replace").strip().rpartition("\n")[2]
                kinds = {400: Refused, 413: Refused, 404: LookupError}
                raise kinds.get(response.status, OSError)(f"status {response.status}: {cause}")
            yield from iter(lambda: response.read1(2**16), b"")
    except http.client.HTTPException as error:
        raise OSError(repr(error)) from error


def ask(method: str, path: str, body: Any = None, timeout: float = 30) -> Any:
    try:
        return json.loads(b"".join(chunks(method, path, body, timeout)) or "{}")
    except LookupError:
        return None


def log_file(info: Any, suffix: str = "", how: str = "file", lines: int = -1) -> Iterator[bytes]:
    """Bytes, because the Jobs API gives up on a log that is not UTF-8, or has a long line."""
    name = f"job-driver-{info['submission_id']}.log{suffix}"
    query = {"node_id": info["driver_node_id"], "filename": name, "lines": lines}
    path = f"/api/v0/logs/{how}?{urlencode(query)}&format=text&interval=0.2&timeout=60"
    for chunk in chunks("GET", path, timeout=60 if how == "file" else 600):
        if chunk.startswith(b"[get_logs] Fetch log error"):  # how an older Ray fails
            raise OSError(chunk.decode(errors="replace"))
        yield chunk


def with_modes_restored(data: bytes) -> bytes:
    """An older Ray drops the executable bits as it unzips."""
    version = [int(n) for n in re.findall(r"\d+", ask("GET", "/api/version")["ray_version"])]
    with zipfile.ZipFile(buffer := io.BytesIO(data), "a") as archive:
        names = [e.filename for e in archive.infolist() if e.external_attr >> 16 & 0o100]
        if not names or version >= FIRST_RAY_THAT_KEEPS_MODES:
            return data
        if "sitecustomize.py" in archive.namelist():
            print("[rayinfra] With this Ray and a sitecustomize.py, no file may be executable.")
            return data
        entry = zipfile.ZipInfo("sitecustomize.py")
        entry.external_attr = 0o100644 << 16
        archive.writestr(entry, RESTORE_MODES.format(names=names))
    return buffer.getvalue()


def upload(parts: list[str]) -> str:
    data = b""
    for path in parts:
        with open(path, "rb") as part:
            data += part.read()
    data = with_modes_restored(data)
    name = f"_ray_pkg_{hashlib.sha256(data).hexdigest()[:32]}.zip"
    # Asking also keeps Ray from dropping the package before the job starts.
    if ask("GET", f"/api/packages/gcs/{name}") is None:
        ask("PUT", f"/api/packages/gcs/{name}", data, 120)
    return f"gcs://{name}"


def submit(job: Any, job_id: str) -> None:
    runtime_env = job["submit"]["runtime_env"]
    for name, source in job["secrets"].items():
        guard = "" if name in job["unguarded"] else job["dollar_guard"]
        runtime_env.setdefault("env_vars", {})[name] = os.environ[source].replace("$", "$" + guard)
    if job["parts"]:
        runtime_env["working_dir"] = upload(job["parts"])
    ask("POST", "/api/jobs/", {**job["submit"], "submission_id": job_id}, 120)


class Log:
    """Copies the job's log to standard output, each byte once, however often it is read."""

    def __init__(self, info: Any) -> None:
        self.info, self.lock, self.closed = info, threading.Lock(), False
        self.position, self.lines, self.counted, self.recent = 0, 0, 0, b""
        threading.Thread(target=self.follow, daemon=True).start()

    @property
    def size(self) -> int:
        """On the node, where each line has a prefix."""
        return self.position + 40 * self.lines

    def follow(self) -> None:
        while not self.closed:
            with contextlib.suppress(OSError, LookupError, Refused):
                self.copy(log_file(self.info, how="stream"))
            time.sleep(1)

    def copy(self, source: Iterator[bytes], until: float = float("inf")) -> bool:
        """True if it got to the end."""
        offset = 0
        for chunk in source:
            with self.lock:
                if self.closed or self.size > until:
                    return False
                new, before = chunk[self.position - offset :], self.size
                self.position += len(new)
                self.write(new)
            offset += len(chunk)
            if before > FIRST_BYTES:
                time.sleep((self.size - before) / BYTES_PER_SECOND)
        return True

    def write(self, data: bytes) -> None:
        whole, newline, begun = data.rpartition(b"\n")
        self.lines += data.count(b"\n")
        self.recent = (self.recent + data)[-END_BYTES:]
        if newline and self.size > max(FIRST_BYTES, self.counted + BYTES_PER_SECOND):
            self.counted = self.size
            data = b"%s\n%s%d\n%s" % (whole, COUNT, self.lines, begun)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def finish(self) -> None:
        if self.size <= FIRST_BYTES and self.copy(log_file(self.info), until=FIRST_BYTES):
            return self.close(b"")
        end = b""
        for chunk in log_file(self.info, lines=END_LINES):
            end = (end + chunk)[-END_BYTES:]
        deadline = time.monotonic() + CATCH_UP_SECONDS
        while not self.recent.endswith(end) and time.monotonic() < deadline:
            time.sleep(0.1)
        return self.close(end)

    def close(self, end: bytes) -> None:
        """A long log's end is written last and at once, so that no rotation can take it."""
        with self.lock:
            self.closed, complete = True, self.recent.endswith(end)
            if self.recent and not self.recent.endswith(b"\n"):
                self.write(b"\n")
            if not end:
                return
            end = end if end.endswith(b"\n") else end + b"\n"
            if not complete:
                end = b"[rayinfra] Lines are missing here: the log is too long to copy.\n" + end
            before = self.lines - end.count(b"\n") * complete
            sys.stdout.buffer.write(b"%s%d\n%s%d\n%s" % (COUNT, self.lines, COUNT, before, end))
            sys.stdout.buffer.flush()


def leave(message: bytes) -> None:
    with open(TERMINATION_MESSAGE, "wb") as file:
        file.write(message)


def give_up(reason: str) -> None:
    """Not by failing: that would start another submitter, which could run the job again."""
    print(reason, flush=True)
    leave(reason.encode())


class Submitter:
    def __init__(self) -> None:
        self.job = json.loads(os.environ["RAYINFRA_JOB"])
        self.job_id = os.environ["RAY_JOB_SUBMISSION_ID"]
        self.submitted, self.answered_at, self.attempts_at_end = False, time.monotonic(), 0
        self.log: Log | None = None

    def run(self) -> None:
        began = time.monotonic()
        while True:
            info = ask("GET", f"/api/jobs/{quote(self.job_id, safe='')}")
            if info is None and self.submitted:
                return give_up("Ray has lost the job: its head was restarted.")
            if info is None:
                submit(self.job, self.job_id)
                self.submitted = True
                continue
            self.submitted = True
            if info.get("driver_node_id") and not self.log:
                self.log = Log(info)
            if info["status"] not in ("PENDING", "RUNNING"):
                return self.finish(info)
            self.answered_at = time.monotonic()
            time.sleep(min(max((self.answered_at - began) / 40, 0.2), 2))

    def finish(self, info: Any) -> None:
        self.attempts_at_end += 1
        if info["status"] == "SUCCEEDED" and self.job["outputs"]:
            leave(OUTPUTS.encode() + b"".join(log_file(info, ".outputs")))
        try:
            if self.log:
                self.log.finish()
        except OSError as error:
            if self.attempts_at_end < 3:
                raise
            print(f"[rayinfra] Ray does not give the rest of the log: {error}", flush=True)


def main() -> None:
    submitter = Submitter()
    while True:
        try:
            return submitter.run()
        except Refused as refusal:
            # An earlier request with this id may have got through after all.
            if "already exists" not in str(refusal):
                sys.exit(f"Ray refused the job: {refusal}")
        except (OSError, ValueError, LookupError, TypeError) as error:
            if time.monotonic() - submitter.answered_at > PATIENCE_SECONDS:
                if not submitter.submitted:
                    sys.exit(f"Ray does not answer: {error}")
                return give_up("Ray has stopped answering.")
        time.sleep(1)


if __name__ == "__main__":
    main()
