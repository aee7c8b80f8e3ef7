"""How often an empty plan reads a folder that many jobs share."""

import shutil

from benchmarks import fleets, job_status
from benchmarks.processes import timed
from benchmarks.report import Figure
from benchmarks.spying import spy


def measure(bench):
    jobs, folder, kubectl = bench.size(50), bench.new_path().resolve(), bench.new_namespace()
    files = [folder / f"p{number // 100}/m{number}.py" for number in range(bench.size(10_000))]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"NAME = {file.stem!r}\n")
    stack = bench.stack_file(
        fleets.independent_jobs, namespace=kubectl.namespace, count=jobs, working_dir=str(folder)
    )
    timed("rayinfra", "apply", stack, "--auto-approve", "--no-wait")
    job_status.mark_succeeded(kubectl)
    plan = [shutil.which("rayinfra"), "plan", stack, "--detailed-exitcode"]
    opened = spy(bench.new_path(".json"), *plan).opened
    folders = {folder, *(file.parent for file in files)}
    opens, listings = ([opened.get(str(path), 0) for path in paths] for paths in (files, folders))
    yield Figure(
        f"Empty plan, {jobs} jobs with one `working_dir` of {len(files):,} files",
        f"{sum(opens):,} opens; {sum(listings)} listings of {len(folders)} folders",
        target="each is read once",
        met={*opens, *listings} == {1},
    )
