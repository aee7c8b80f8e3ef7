"""Ray's last word and a run's outputs stay readable: to forget either would repeat work."""

import json
from pathlib import Path

from rayinfra.lifecycle import outputs
from rayinfra.lifecycle.live import JOB, JobState, JobStatus, Live

MARKS = json.loads((Path(__file__).parent / "v1" / "job_marks.json").read_text())


def test_format_1_opens():
    live = Live(JOB, "j", "uid", "1", 0, marks=MARKS, job_status=JobStatus(JobState.FAILED))
    assert (live.job.state, live.job.ended_at) == ("succeeded", 1800000000)
    assert outputs.decode(live) == ("demo-train-0a1b2c3d-1", {"model": "s3://m"})
