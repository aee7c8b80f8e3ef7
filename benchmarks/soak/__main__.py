"""Apply, destroy and kill several stacks at random, while the API server restarts."""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks import sandboxing
from benchmarks.soak import chaos, evidence, settling, verdict
from benchmarks.soak.projects import JOBS, Project
from tests.sandbox.kubectl import Kubectl
from tests.sandbox.layout import Mode


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="before settling (default: 15)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the choices")
    options = parser.parse_args()
    if not sandboxing.is_inside(Mode.FULL):
        return sandboxing.run(Mode.FULL, "benchmarks.soak", *sys.argv[1:])

    folder = Path(tempfile.mkdtemp(prefix="rayinfra-soak-"))
    print(f"Seed {options.seed}. Each command's output is kept in {folder}", flush=True)
    (folder / "evidence").mkdir()
    with Kubectl.in_new_namespace() as kubectl:
        projects = [Project(name, folder, kubectl.namespace) for name in JOBS]
        restarts = chaos.run(projects, options.minutes * 60, options.seed)
        violations = settling.settle(projects, kubectl, folder)
    runs = evidence.read(folder / "evidence")
    for project in projects:
        violations += verdict.violations(project, runs)
    _summarise([c for project in projects for c in project.commands], restarts, runs, violations)
    return int(bool(violations))


def _summarise(commands, restarts, runs, violations):
    verbs = Counter(command.verb for command in commands)
    counts = {
        "applies": verbs["apply"],
        "destroys": verbs["destroy"],
        "commands that succeeded": sum(command.code == 0 for command in commands),
        "commands killed": sum(command.killed for command in commands),
        "API server restarts": restarts,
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
