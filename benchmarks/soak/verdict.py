"""Which promises were broken, going by the jobs' own evidence and the times of the commands."""

from itertools import pairwise


def violations(project, all_runs):
    runs = {
        job: [run for run in all_runs if (run.stack, run.job) == (project.name, job)]
        for job in project.jobs
    }
    destroys = [command for command in project.commands if command.verb == "destroy"]
    found = []
    for job, outline in project.jobs.items():
        found += [f"cut short: {run}" for run in runs[job] if run.end is None]
        for earlier, later in pairwise(runs[job]):
            if earlier.end is None:
                continue
            if later.start < earlier.end:
                found.append(f"two at once: {earlier}, and {later}")
            elif not _may_rerun(earlier, later, destroys, runs.get(outline.after, ())):
                found.append(f"submitted twice: {earlier}, and {later}")
        # Without this, a soak in which nothing runs would pass.
        last_version = str(project.versions[job])
        if not runs[job] or runs[job][-1].version != last_version:
            found.append(f"never run: {project.name}/{job} version {last_version}")
    return found


def _may_rerun(earlier, later, destroys, upstream_runs):
    # A destroy that failed or was killed counts too: it may have got as far as this job.
    return (
        int(later.version) > int(earlier.version)
        or any(earlier.end < destroy.ended and destroy.began < later.start for destroy in destroys)
        or any(run.end and earlier.start < run.end < later.start for run in upstream_runs)
    )
