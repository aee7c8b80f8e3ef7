"""Train at apply, then extract and score every night, with nobody watching.

rayinfra apply
rayinfra trigger nightly --at 2026-03-01    # a night gone by
rayinfra history
"""

from rayinfra import ClusterSpec, Head, Job, Schedule, SharedCluster, Stack

spec = ClusterSpec(image="rayproject/ray:2.61.0", head=Head(cpu="500m"))
# A tick starts it, and it goes ten minutes after the last job.
pool = SharedCluster("pool", spec, idle_ttl="10m")

train = Job("train", "python train.py", pool, working_dir="train", outputs=["model"])

extract = Job("extract", "python extract.py", pool, working_dir="batch", outputs=["rows"])
score = Job(
    "score",
    "python score.py",
    pool,
    working_dir="batch",
    env={"MODEL": train.output("model"), "ROWS": extract.output("rows")},
    retries=2,
)

# Ticks run score, and extract before it. They stop at train, and take its latest model.
nightly = Schedule("nightly", "0 2 * * *", [score], timezone="Europe/Berlin", depends_on=[train])

stack = Stack("churn", [nightly])
