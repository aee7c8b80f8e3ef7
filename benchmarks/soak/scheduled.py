"""A stack whose two jobs run each minute, on the other stacks' shared cluster."""

import json
import time
from collections import Counter
from datetime import datetime

from benchmarks.soak import evidence
from benchmarks.soak.projects import COMMAND_SECONDS, Project, pool
from rayinfra import Job, Schedule, Stack
from rayinfra_kuberay import KubeRay

_JOBS = ("fetch", "score")


def build(name, namespace, evidence_folder, versions):
    jobs = []
    for job in _JOBS:
        command = evidence.entrypoint(evidence_folder, name, job, "$RAYINFRA_SCHEDULED_AT", 2)
        env = {"VERSION": str(versions["schedule"])}
        jobs = [Job(job, command, pool(evidence_folder), env=env, depends_on=jobs)]
    return Stack(
        name, [Schedule("minutely", "* * * * *", jobs, keep=500)], KubeRay(namespace=namespace)
    )


class Scheduled(Project):
    builder, stays, flags = staticmethod(build), True, ()

    def __init__(self, soak_folder, namespace):
        super().__init__("ticks", soak_folder, namespace, {}, editable=["schedule"])
        self.ticks = []

    def conclude(self):
        """The history goes with the schedule, so it is read first."""
        command = self.start("history", "--json", "--of=schedule.minutely")
        if not command.finish(time.time() + COMMAND_SECONDS):
            return [f"history failed: see {command.log}"]
        self.ticks = json.loads(command.output)["runs"]
        return []

    def violations(self, all_runs):
        runs = [run for run in all_runs if run.stack == self.name]
        counts = Counter((run.job, run.version) for run in runs)
        found = [f"cut short: {run}" for run in runs if run.end is None]
        found += [f"{job} ran {n} times for {at}" for (job, at), n in counts.items() if n > 1]
        for tick in self.ticks:
            ran = all(counts[job, tick["scheduled_at"]] for job in _JOBS)
            if tick["state"] in ("failed", "stopped") or (tick["state"] == "succeeded" and not ran):
                found.append(f"a tick was lost: {tick}")
        # One that was skipped or missed is in the history too.
        times = {datetime.fromisoformat(tick["scheduled_at"]).timestamp() for tick in self.ticks}
        if not any(tick["state"] == "succeeded" for tick in self.ticks):
            found.append("no tick succeeded")
        elif len(times) != 1 + (max(times) - min(times)) // 60:
            found.append("a minute is missing from the history")
        return found
