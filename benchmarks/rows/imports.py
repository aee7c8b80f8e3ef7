"""The modules that the lightest uses load."""

import shutil
import sys

from benchmarks.processes import require
from benchmarks.report import Figure
from benchmarks.spying import spy

_HEAVY = {"ray", "kubernetes", "networkx"}


def measure(bench):
    importing = bench.new_path(".py")
    importing.write_text("import rayinfra\n")
    uses = {"rayinfra --help": [shutil.which("rayinfra"), "--help"], "import rayinfra": [importing]}
    for use, command in uses.items():
        modules = spy(bench.new_path(".json"), *command).modules
        require("rayinfra" in modules, f"`{use}` did not load rayinfra")
        packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
        yield Figure(
            f"Packages loaded by `{use}`",
            ", ".join(sorted(name for name in packages if not name.startswith("_"))),
            target="not ray, kubernetes or networkx",
            met=not packages & _HEAVY,
        )
