"""What the jobs themselves write to a folder of the node, with no part played by rayinfra."""

from dataclasses import dataclass

_FILE = "runs.log"


@dataclass
class JobRun:
    stack: str
    job: str
    version: str
    start: float
    end: float | None = None

    def __str__(self):
        return f"{self.stack}/{self.job} version {self.version}, started at {self.start:.2f}"


def entrypoint(folder, stack, job, version, seconds):
    def note(event):
        return f"echo {event} $id {stack} {job} {version} $(date +%s.%N) >> {folder}/{_FILE}"

    new_id = "id=$(cat /proc/sys/kernel/random/uuid)"
    return f"{new_id}; {note('start')}; sleep {seconds}; {note('end')}"


def read(folder):
    runs, path = {}, folder / _FILE
    for line in path.read_text().splitlines() if path.exists() else ():
        event, run_id, stack, job, version, at = line.split()
        if event == "start":
            runs[run_id] = JobRun(stack, job, version, float(at))
        else:
            runs[run_id].end = float(at)
    return sorted(runs.values(), key=lambda run: run.start)
