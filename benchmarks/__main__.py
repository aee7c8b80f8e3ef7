"""Measure rayinfra against its peers, and print the table as Markdown."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from benchmarks import report, sandboxing
from benchmarks.rows import ROWS


def main():
    options = _options()
    runs = options.runs or (1 if options.quick else 3)
    names = [name for name in ROWS if name in (options.names or ROWS)]
    for name in names:
        ROWS[name].install()
    figures, broken = [], False
    for mode, group in itertools.groupby(names, key=lambda name: ROWS[name].mode):
        with tempfile.TemporaryDirectory(prefix="rayinfra-benchmark-") as folder:
            results = Path(folder, "figures.jsonl")
            results.touch()
            quick = ["--quick"] * options.quick
            broken |= bool(sandboxing.run(mode, "benchmarks.runner", results, runs, *group, *quick))
            figures += report.read(results)
    print(report.markdown(figures, options.quick))
    return int(broken)


def _options():
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog="It exits with 1 if a row could not be measured; a missed target is only stated. "
        "For the soak, see `scripts/benchmark soak --help`.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--runs", type=int, metavar="N", help="of each side (default: 3)")
    parser.add_argument("--quick", action="store_true", help="small sizes and one run: a check")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}. There are: {', '.join(ROWS)}")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


if __name__ == "__main__":
    sys.exit(main())
