"""Running a Python script, to learn which modules it loads and which paths it opens."""

import json
import sys
from types import SimpleNamespace

from benchmarks.processes import timed

_WRAPPER = """
import collections, json, runpy, sys

report, sys.argv = sys.argv[1], sys.argv[2:]
opened = collections.Counter()

def note(event, arguments):
    if event in ("open", "os.scandir", "os.listdir"):
        opened[str(arguments[0])] += 1

sys.addaudithook(note)
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    with open(report, "w") as file:
        json.dump({"modules": list(sys.modules), "opened": opened}, file)
"""


def spy(report, script, *arguments):
    timed(sys.executable, "-c", _WRAPPER, report, script, *arguments)
    return SimpleNamespace(**json.loads(report.read_text()))
