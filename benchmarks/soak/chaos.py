"""The random part: one user for each stack, while the API server and the reaper are killed."""

import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.traffic import REAPER
from tests.sandbox.control_plane import restart_api_server

# Each round ends with a lull of all users, about as long as a killed apply's hold and the idle TTL
# together. So the shared cluster expires, at times just as it is wanted again.
_ROUND_SECONDS, _LULL_SECONDS = 300, 80
# Kubernetes' own controllers and kube-proxy back off further with each outage, until two minutes
# have been calm. With restarts closer than that, they stop following a Service's pods.
_BETWEEN_RESTARTS, _BETWEEN_REAPER_KILLS = (135, 200), (40, 110)


def run(projects, kubectl, seconds, seed, restarts):
    """Returns how often each thing happened, and the names of shared clusters beyond the first."""
    deadline, counts = time.time() + seconds, Counter()
    # With no grace, a new reaper may start before the old one has ended.
    end_reaper = "delete", "pods", REAPER, "--force", "--grace-period=0"
    faults = {"reapers killed": (lambda: kubectl(*end_reaper, check=False), _BETWEEN_REAPER_KILLS)}
    if restarts:
        faults["API server restarts"] = restart_api_server, _BETWEEN_RESTARTS
    with ThreadPoolExecutor(len(projects) + len(faults)) as pool:
        users = [
            pool.submit(_use, project, deadline, random.Random(f"{seed} {project.name}"))
            for project in projects
        ]
        done = {
            what: pool.submit(_now_and_then, *fault, deadline, random.Random(f"{seed} {what}"))
            for what, fault in faults.items()
        }
        surplus = set()
        while time.time() < deadline:
            names = kubectl("get", "rayclusters", "--output=name", check=False)
            surplus.update(re.findall(r"shared-\w+-[1-9]\d*", names))
            time.sleep(5)
        counts["commands started during an older apply"] = sum(user.result() for user in users)
        counts.update({what: times.result() for what, times in done.items()})
    return counts, surplus


def _now_and_then(fault, pauses, deadline, chance):
    times = 0
    while time.time() + (pause := chance.uniform(*pauses)) < deadline:
        time.sleep(pause)
        fault()
        times += 1
    return times


def _use(project, deadline, chance):
    began, overtakes = time.time(), 0
    while time.time() < deadline:
        commands = _start_something(project, chance)
        older = [command for command in commands if command.verb == "apply"]
        # Only once each has read its files and taken the lock is it certain which is the older.
        if older and chance.random() < 0.25 and all(c.until_under_way(deadline) for c in older):
            commands += _overtake(project, chance)
            overtakes += 1
        # The earliest kill comes first, so that each comes on time.
        kills = sorted(min(time.time() + _lifetime(chance), deadline) for _ in commands)
        for command, kill_at in zip(commands, kills, strict=True):
            command.finish(kill_at)
        pause = chance.choice([0, 0, 1, 3, 15]) * chance.uniform(0.5, 1.5)
        left_of_round = _ROUND_SECONDS - (time.time() - began) % _ROUND_SECONDS
        if left_of_round < _LULL_SECONDS:
            pause += left_of_round
        time.sleep(max(0, min(pause, deadline - time.time())))
    return overtakes


def _start_something(project, chance):
    if project.commands and not project.stays and chance.random() < 0.15:
        return [project.start("destroy", "--auto-approve")]
    if chance.random() < project.edit_chance:
        project.edit(chance.choice(list(project.versions)))
    flags = [chance.choice(project.flags)] if project.flags and chance.random() < 0.4 else []
    copies = chance.choice([1, 1, 1, 2])
    return [project.start("apply", "--auto-approve", *flags) for _ in range(copies)]


def _overtake(project, chance):
    if not project.stays and chance.random() < 0.3:
        return [project.start("destroy", "--auto-approve")]
    project.edit(chance.choice(list(project.versions)))
    return [project.start("apply", "--auto-approve")]


def _lifetime(chance):
    """Most writes come in a command's first seconds, so many of the kills do too."""
    return chance.choice([chance.uniform(0.5, 4), chance.uniform(4, 40), 240])
