"""How a first plan, in which everything is to be created, grows with the stack."""

import re

from benchmarks import fleets
from benchmarks.processes import interleaved, require, timed
from benchmarks.report import Figure, comparison


def wide(bench):
    return _growth(bench, fleets.fleet, "independent clusters", r"\bcluster\.c\d+")


def deep(bench):
    return _growth(bench, fleets.chain, "jobs in one chain", r"\bjob\.j\d+")


def _growth(bench, builder, what, address):
    namespace = bench.new_namespace().namespace
    few, many = bench.size(1000), bench.size(10_000)

    def plan(count):
        stack = bench.stack_file(builder, namespace=namespace, count=count)
        run = timed("rayinfra", "plan", stack)
        shown = len(set(re.findall(address, run.output)))
        require(shown == count, f"the plan shows {shown} resources, not {count}")
        return run

    large, small = interleaved(bench.runs, lambda: plan(many), lambda: plan(few))
    yield comparison(f"Plan of {many:,} {what}", large, f"{few:,} of them", small, slowdown=12)
    peak = max(run.peak_mib for run in large)
    yield Figure(
        "Peak memory of that plan",
        f"{peak:.0f} MiB",
        target="under 1 GiB",
        met=peak < 1024,
        runs=str(len(large)),
    )
