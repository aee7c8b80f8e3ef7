"""Following a job's log, which its submitter prints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from threading import Event

from rayinfra.provider import JOB, Forbidden, Live, ProviderError
from rayinfra_kuberay.client import Client
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.job_logs import LineCounter, newest_started, submitter_end
from rayinfra_kuberay.store.kubernetes_store import KubernetesStore
from rayinfra_kuberay.store.objects import dig, has_submitter_pod
from rayinfra_kuberay.watching import Mirror

_SILENCE_SECONDS = 600
_POLL_SECONDS = 2
_END_LINES = 100


def follow(
    client: Client, store: KubernetesStore, pods: Mirror, job: Live, stop: Event
) -> Iterator[str]:
    if not has_submitter_pod(job.body.get("spec") or {}):
        yield from _poll(store, job, stop)
        return
    cursors: dict[str, _Cursor] = {}
    while not stop.is_set():
        pod = newest_started(pods.get(f"submitter/{job.name}"))
        cursor = pod and cursors.setdefault(pod["metadata"]["uid"], _Cursor(store, pod))
        if pod and cursor and not cursor.complete:
            ended = dig(pod, "status", "phase") != "Running" or bool(submitter_end(pod))
            try:
                stream = client.stream(f"{cursor.path()}&follow=true", stop, _SILENCE_SECONDS)
                yield from cursor.unseen(stream)
                cursor.complete = ended and not stop.is_set()
            except Forbidden:
                raise
            except (OSError, ProviderError):
                pass  # the next round goes on from the cursor
        stop.wait(0.3)
    pod = newest_started(pods.get(f"submitter/{job.name}") or store.submitters(job))
    cursor = pod and cursors.setdefault(pod["metadata"]["uid"], _Cursor(store, pod))
    if cursor and not cursor.complete:
        response = store.api.send("GET", cursor.path())
        yield from cursor.unseen(response.data.split(b"\n") if response.status == 200 else ())
    if pod is None or dig(pod, "status", "phase") == "Failed":
        end = store.rays_log(store.get(JOB, job.name) or job, _END_LINES).splitlines()
        if end and cursors:
            yield "[rayinfra] Its submitter was lost, so lines may be missing here, or repeated."
        yield from end


class _Cursor:
    """How far one pod's log has been read, by the kubelet's timestamps."""

    def __init__(self, store: KubernetesStore, pod: Object) -> None:
        self._path = f"{store.log_path(pod)}&timestamps=true"
        self._last, self._counter = "", LineCounter()
        self.complete = False

    def path(self) -> str:
        # The kubelet writes its own zone after the nanoseconds, and takes whole seconds.
        zone = self._last[29:].replace("+", "%2B")
        return f"{self._path}&sinceTime={self._last[:19]}{zone}" if self._last else self._path

    def unseen(self, lines: Iterable[bytes]) -> Iterator[str]:
        seen_until = self._last
        for line in lines:
            moment, _, text = line.decode(errors="replace").partition(" ")
            if moment[:4].isdecimal() and moment > seen_until:
                self._last, seen_until = moment, ""
                yield from self._counter.checked([text])


def _poll(store: KubernetesStore, job: Live, stop: Event) -> Iterator[str]:
    """With no submitter pod, only Ray has the log."""
    given, stopped = 0, False
    while not stopped:
        stopped = stop.wait(_POLL_SECONDS)
        lines = store.read_log(store.get(JOB, job.name) or job).split("\n")
        whole = lines if stopped and lines[-1] else lines[:-1]
        yield from whole[given:]
        given = max(given, len(whole))
