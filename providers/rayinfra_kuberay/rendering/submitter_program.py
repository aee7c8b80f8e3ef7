"""Submits a Ray job once, and copies its log. This is the command of the submitter's pod.

It stands in for KubeRay's own, which pastes the entrypoint and env into a shell unquoted. It needs
only the standard library, so it is the same for every Ray.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import http.client
import io
import json
import os
import re
import sys
import time
import zipfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

# KubeRay retries a job whose submitter has given up, but not once it has itself waited 300 s.
PATIENCE_SECONDS = 220
TERMINATION_MESSAGE = "/dev/termination-log"
OUTPUTS = "outputs: "
# The most that one look at the log takes in, and what is copied of it if that leaves a gap.
MOST_LINES, MOST_BYTES, AFTER_GAP_BYTES = 200_000, 8 * 2**20, 2**20
GAP = b"[rayinfra] Lines are missing here: the log grew too fast to be copied whole.\n"
# The kubelet keeps 10 MiB of a log. A longer copy counts its lines, so that a gap can be told.
LONG_BYTES, COUNT = 6 * 2**20, b"[rayinfra] lines so far: "
SHORT_BYTES, ANCHOR_BYTES, ATTEMPTS_AT_END = 2**20, 2**14, 20
FIRST_RAY_THAT_KEEPS_MODES, RAY_WHOSE_TOKEN_BLOCKS_LOGS = (2, 61), (2, 52)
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


def chunks(
    method: str, path: str, body: Any = None, timeout: float = 30, agent: str = ""
) -> Iterator[bytes]:
    """Ray's answer as it comes. LookupError for a 404, and OSError for what may pass.

    With `agent`, that node is asked for the end of a file, in place of the dashboard.
    """
    headers = {"User-Agent": "rayinfra"}  # without one, Ray 2.46 answers 500
    if token():
        headers["Authorization"] = f"Bearer {token()}"
    if isinstance(body, dict):
        body, headers["Content-Type"] = json.dumps(body), "application/json"
    if agent:
        headers["Range"] = f"bytes=-{MOST_BYTES + 1}"
    address = urlsplit(agent).netloc or os.environ["RAY_DASHBOARD_ADDRESS"]
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=timeout)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            if response.status not in (200, 206):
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


@functools.cache
def ray_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ask("GET", "/api/version")["ray_version"])[:2]))


def log_file(info: Any, suffix: str = "", lines: int = -1) -> tuple[bytes, bool]:
    """A file's last lines, and whether they are more than are returned.

    The Jobs API gives up on a log that is not UTF-8, or has a long line. And a stream that has
    been left would take one of the 100 requests that the dashboard serves at a time, for good.
    """
    name = f"job-driver-{info['submission_id']}.log{suffix}"
    query = {"node_id": info["driver_node_id"], "filename": name, "lines": lines, "timeout": 120}
    if token() and ray_release() == RAY_WHOSE_TOKEN_BLOCKS_LOGS:
        # Its dashboard leaves the token out when it asks the node for the file.
        answer = chunks("GET", f"/logs/{quote(name)}", None, 5, info["driver_agent_http_address"])
    else:
        answer = chunks("GET", f"/api/v0/logs/file?{urlencode(query)}&format=text", timeout=120)
    data, cut = bytearray(), False
    for chunk in answer:
        if chunk.startswith(b"[get_logs] Fetch log error"):  # how an older Ray fails
            raise OSError(chunk.decode(errors="replace"))
        data += chunk
        cut = cut or len(data) > MOST_BYTES
        del data[:-MOST_BYTES]
    return bytes(data), cut


def with_modes_restored(data: bytes) -> bytes:
    """An older Ray drops the executable bits as it unzips."""
    with zipfile.ZipFile(buffer := io.BytesIO(data), "a") as archive:
        names = [e.filename for e in archive.infolist() if e.external_attr >> 16 & 0o100]
        if not names or ray_release() >= FIRST_RAY_THAT_KEEPS_MODES:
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
    if job["parts"] and job.get("only_modules"):
        runtime_env["py_modules"] = [upload(job["parts"]), *(runtime_env.get("py_modules") or ())]
    elif job["parts"]:
        runtime_env["working_dir"] = upload(job["parts"])
    ask("POST", "/api/jobs/", {**job["submit"], "submission_id": job_id}, 120)


class Log:
    """Copies the job's log to standard output. Ray gives only a log's end, never from an offset."""

    def __init__(self, info: Any) -> None:
        self.info, self.due, self.unsure, self.mid_line = info, 0.0, False, False
        self.position, self.lines, self.counted, self.anchor = 0, 0, 0, b""

    @property
    def is_long(self) -> bool:
        return self.position + 40 * self.lines > LONG_BYTES  # on the node, each line has a prefix

    def unseen(self) -> bytes:
        """A short log is read whole. In a longer one, what was copied last is looked for."""
        fewer = [self.anchor.count(b"\n") + 200, MOST_LINES // 10] * (self.position > SHORT_BYTES)
        for lines in (*fewer, MOST_LINES):
            data, cut = log_file(self.info, lines=lines)
            if not cut and data.count(b"\n") < lines - 1:
                return data[self.position :]
            at = data.rfind(self.anchor) if self.anchor else -1
            if at >= 0 and at == data.find(self.anchor):
                self.unsure = False
                return data[at + len(self.anchor) :]
            if cut:
                break
        # Where the log repeats itself, a gap can be neither ruled out nor measured.
        rest = data[at + len(self.anchor) :] if at >= 0 else data[-AFTER_GAP_BYTES:]
        rest = rest if at >= 0 else rest.partition(b"\n")[2] or rest
        if at < 0 or not self.unsure:
            self.end_line()
            self.write(GAP)
        self.unsure = at >= 0
        self.anchor = data[: len(data) - len(rest)][-ANCHOR_BYTES:]
        return rest

    def copy(self) -> None:
        began = time.monotonic()
        self.due = began + 1
        new = self.unseen()
        self.write(new)
        self.anchor = (self.anchor + new)[-ANCHOR_BYTES:]
        took = time.monotonic() - began
        self.due = time.monotonic() + min(max(10 * took, 0.5), 20)

    def write(self, data: bytes) -> None:
        self.position, self.lines = self.position + len(data), self.lines + data.count(b"\n")
        whole, newline, begun = data.rpartition(b"\n")
        counted = newline and self.is_long and self.position > self.counted + 2**18
        if counted:
            self.counted, data = self.position, b"%s\n%s%d\n%s" % (whole, COUNT, self.lines, begun)
        self.mid_line = bool(begun) or (self.mid_line and not data)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def end_line(self) -> None:
        self.write(b"\n" * self.mid_line)

    def finish(self) -> None:
        self.copy()
        if self.is_long:
            # Once more, last and at once, so that no rotation can take it.
            self.end_line()
            end = self.anchor.removesuffix(b"\n").split(b"\n")
            end = end[1:] or end
            counts = [b"%s%d" % (COUNT, n) for n in (self.lines, self.lines - len(end))]
            sys.stdout.buffer.write(b"\n".join([*counts, *end, b""]))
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
            if self.log and time.monotonic() >= self.log.due:
                with contextlib.suppress(OSError, LookupError, Refused):
                    self.log.copy()
            self.answered_at = time.monotonic()
            time.sleep(min(max((self.answered_at - began) / 40, 0.2), 2))

    def finish(self, info: Any) -> None:
        self.attempts_at_end += 1
        if info["status"] == "SUCCEEDED" and self.job["outputs"]:
            leave(OUTPUTS.encode() + log_file(info, ".outputs")[0])
        try:
            if self.log:
                self.log.finish()
        except (OSError, LookupError) as error:
            if self.attempts_at_end < ATTEMPTS_AT_END:
                raise
            print(f"\n[rayinfra] Ray does not give the rest of the log: {error}", flush=True)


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
