"""Apply, destroy and kill several stacks at random, under admission and other faults."""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks import sandboxing
from benchmarks.soak import chaos, evidence, settling
from benchmarks.soak.projects import JOBS, Project
from benchmarks.soak.scheduled import Scheduled
from benchmarks.soak.served import Served
from tests.sandbox.kubectl import Kubectl
from tests.sandbox.layout import Mode
from tests.support import admission


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="before settling (default: 15)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the choices")
    parser.add_argument("--no-restarts", action="store_true", help="of the API server")
    options = parser.parse_args()
    if not sandboxing.is_inside(Mode.FULL):
        return sandboxing.run(Mode.FULL, "benchmarks.soak", *sys.argv[1:])

    folder = Path(tempfile.mkdtemp(prefix="rayinfra-soak-"))
    print(f"Seed {options.seed}. Each command's output is kept in {folder}", flush=True)
    (folder / "evidence").mkdir()
    with (
        Kubectl.in_new_namespace() as kubectl,
        admission.mutating(namespace := kubectl.namespace, admission.sidecar()),
    ):
        served, scheduled = Served(folder, namespace), Scheduled(folder, namespace)
        projects = [Project(name, folder, namespace, jobs) for name, jobs in JOBS.items()]
        projects += [served, scheduled]
        for project in projects:
            project.prepare(kubectl)
        seconds, restarts = options.minutes * 60, not options.no_restarts
        counts, surplus = chaos.run(projects, kubectl, seconds, options.seed, restarts)
        violations = settling.settle(projects, kubectl, folder)
    runs = evidence.read(folder / "evidence")
    commands = [command for project in projects for command in project.commands]
    violations += [f"a pool of one had another cluster: {name}" for name in sorted(surplus)]
    violations += [
        f"rayinfra crashed: see {command.log}" for command in commands if command.crashed
    ]
    for project in projects:
        violations += project.violations(runs)
    counts.update({"ticks": len(scheduled.ticks), "requests answered": served.answered})
    _summarise(commands, counts, runs, violations)
    return int(bool(violations))


def _summarise(commands, other_counts, runs, violations):
    verbs = Counter(command.verb for command in commands)
    counts = {
        "applies": verbs["apply"],
        "detached applies": sum("--detach" in command.flags for command in commands),
        "destroys": verbs["destroy"],
        "commands that succeeded": sum(command.code == 0 for command in commands),
        "commands killed": sum(command.killed for command in commands),
        **other_counts,
        "jobs run": len(runs),
        "violations": len(violations),
    }
    print("\n| Count | Of |\n|---|---|")
    for what, count in counts.items():
        print(f"| {count} | {what} |")
    errors = Counter(error for command in commands for error in command.errors())
    print("\n| Count | Error message |\n|---|---|")
    for error, count in errors.most_common():
        print(f"| {count} | {error} |")
    print()
    for violation in violations:
        print(f"VIOLATION: {violation}")
    print("The soak FAILED." if violations else "The soak passed.")


if __name__ == "__main__":
    sys.exit(main())
