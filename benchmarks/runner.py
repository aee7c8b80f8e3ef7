"""Measures rows inside a sandbox, and appends their figures to a file."""

import argparse
import sys
import time
import traceback
from pathlib import Path

from benchmarks import report, sandboxing
from benchmarks.bench import Bench
from benchmarks.rows import ROWS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("runs", type=int)
    parser.add_argument("names", nargs="+", choices=ROWS)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    if not all(sandboxing.is_inside(ROWS[name].mode) for name in options.names):
        parser.error("these rows need their sandbox: use scripts/benchmark")
    bench, broken = Bench(options.results.parent, options.runs, options.quick), False
    for name in options.names:
        began = time.monotonic()
        try:
            for figure in ROWS[name].measure(bench):
                report.append(options.results, figure)
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            report.append(options.results, report.Figure(name, "could not be measured", met=False))
            broken = True
        print(f"{name}: took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
