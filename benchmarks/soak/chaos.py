"""The random part: one user for each stack, and an API server that keeps being killed."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.control_plane import restart_api_server

# Each round ends with a lull of all users, about as long as a killed apply's hold and the idle TTL
# together. So the shared cluster expires, at times just as it is wanted again.
_ROUND_SECONDS, _LULL_SECONDS = 300, 80


def run(projects, seconds, seed):
    """Returns how often the API server was restarted."""
    deadline = time.time() + seconds
    with ThreadPoolExecutor(len(projects)) as pool:
        users = [
            pool.submit(_use, project, deadline, random.Random(f"{seed} {project.name}"))
            for project in projects
        ]
        restarts = _restart_now_and_then(deadline, random.Random(seed))
        for user in users:
            user.result()
    return restarts


def _restart_now_and_then(deadline, chance):
    restarts = 0
    while time.time() + (pause := chance.uniform(40, 110)) < deadline:
        time.sleep(pause)
        restart_api_server()
        restarts += 1
    return restarts


def _use(project, deadline, chance):
    began = time.time()
    while time.time() < deadline:
        commands = _start_something(project, chance)
        # The earliest kill comes first, so that each comes on time.
        kills = sorted(min(time.time() + _lifetime(chance), deadline) for _ in commands)
        for command, kill_at in zip(commands, kills, strict=True):
            command.finish(kill_at)
        pause = chance.choice([0, 0, 1, 3, 15]) * chance.uniform(0.5, 1.5)
        left_of_round = _ROUND_SECONDS - (time.time() - began) % _ROUND_SECONDS
        if left_of_round < _LULL_SECONDS:
            pause += left_of_round
        time.sleep(max(0, min(pause, deadline - time.time())))


def _start_something(project, chance):
    if project.commands and chance.random() < 0.15:
        return [project.start("destroy", "--auto-approve")]
    if chance.random() < 0.3:
        project.edit(chance.choice(list(project.jobs)))
    flags = ["--auto-approve", *["--no-wait"] * (chance.random() < 0.15)]
    return [project.start("apply", *flags) for _ in range(chance.choice([1, 1, 1, 2]))]


def _lifetime(chance):
    """Most writes come in a command's first seconds, so many of the kills do too."""
    return chance.choice([chance.uniform(0.5, 4), chance.uniform(4, 40), 240])
