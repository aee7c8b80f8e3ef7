"""What a job has left: in its submitter's pod, or else in the log folder of Ray's driver."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from rayinfra.provider import Live, Unanswered
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.dashboard import Dashboards
from rayinfra_kuberay.store.objects import container_status, container_with, dig

# As rendering/submitter_program.py writes them.
_COUNT = re.compile(r"\[rayinfra\] lines so far: (\d{1,18})")
_OUTPUTS = "outputs: "
_RAY_WHOSE_TOKEN_BLOCKS_LOGS = "2.52."


def submitter_container(pod: Object) -> str:
    return container_with(pod, "RAY_JOB_SUBMISSION_ID")


def submitter_end(pod: Object) -> Object:
    """How the submitter's container ended; empty while it runs. Its pod may well run on."""
    return dig(container_status(pod, submitter_container(pod)), "state", "terminated") or {}


def newest_started(pods: Sequence[Object]) -> Object | None:
    started = [pod for pod in pods if dig(pod, "status", "phase") not in (None, "Pending")]
    return max(started, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def outputs_left(pods: Sequence[Object]) -> Any:
    """From a termination message, to which the job itself has no way to write."""
    for pod in pods:
        message = submitter_end(pod).get("message", "")
        if message.startswith(_OUTPUTS):
            try:
                return json.loads(message[len(_OUTPUTS) :])
            except ValueError:
                continue  # in a pod of many containers, the kubelet cuts it short
    return None


def driver_file(
    dashboards: Dashboards, cluster: Live, job_id: str, suffix: str = "", lines: int | None = None
) -> bytes | None:
    """The job's log, or a file beside it. None if Ray has not started the job, or cannot say."""
    info = dashboards.ask(cluster, f"/api/jobs/{quote(job_id, safe='')}", "GET")
    if not dig(info, "driver_node_id"):
        return None
    version = dig(dashboards.ask(cluster, "/api/version", "GET"), "ray_version") or ""
    if version.startswith(_RAY_WHOSE_TOKEN_BLOCKS_LOGS) and dashboards.token(cluster):
        return None
    name = f"job-driver-{job_id}.log{suffix}"
    query = {"node_id": info["driver_node_id"], "filename": name, "lines": lines or -1}
    data = dashboards.read(cluster, f"/api/v0/logs/file?{urlencode(query)}&format=text")
    if data and data.startswith(b"[get_logs] Fetch log error"):  # how an older Ray fails
        raise Unanswered(f"it cannot read {name}")
    return data


class LineCounter:
    """Holds the lines of a submitter's log against its own counts, which mark gaps and repeats."""

    def __init__(self) -> None:
        self._position = self._given = self._repeats = 0

    def checked(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if count := _COUNT.fullmatch(line):
                ahead = int(count[1]) - self._position
                self._position += ahead
                self._repeats = -ahead if 0 < -ahead <= self._given else 0
                if ahead > 0:
                    yield (
                        f"[rayinfra] {ahead} earlier lines are missing: Kubernetes keeps only the "
                        "end of a long log."
                    )
                continue
            self._position += 1
            if self._repeats:
                self._repeats -= 1
            else:
                self._given += 1
                yield line


def without_counts(text: str, whole: bool) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    if not whole:
        counts = [index for index, line in enumerate(lines) if _COUNT.fullmatch(line)]
        lines = lines[counts[-1] + 1 :] if counts else lines
    return "".join(f"{line}\n" for line in LineCounter().checked(lines))
