"""Jobs on pods of an older Ray, whose own client uploads no zip and drops executable bits."""

import pytest

from rayinfra import Cluster, Head, Job, JobFailedError
from rayinfra.lifecycle.live import JOB
from rayinfra_kuberay.store.job_logs import outputs_left
from tests.sandbox.images import OLDER_RAY_IMAGE
from tests.sandbox.pythons import OWN_RAY, RAY_VERSION
from tests.support import specs
from tests.support.targets import printed

IMAGE = OLDER_RAY_IMAGE if RAY_VERSION == OWN_RAY else specs.IMAGE
MAIN = """\
import json, os, subprocess, ray
said = ray.get(ray.remote(num_cpus=0)(subprocess.check_output).remote("bin/tool.sh", text=True))
json.dump({"said": said, "ray": ray.__version__}, open(os.environ["RAYINFRA_OUTPUT"], "w"))
"""


def test_local_code_scripts_outputs_and_a_traceback(kuberay, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool.sh").write_text("#!/bin/sh\necho executed\n")
    (tmp_path / "bin/tool.sh").chmod(0o755)
    (tmp_path / "main.py").write_text(MAIN)
    cluster = Cluster("old", specs.spec(image=IMAGE, head=Head(), auth="disabled"))
    entrypoint = "bin/tool.sh && [ ! -x main.py ] && python main.py"
    good = Job("good", entrypoint, cluster, working_dir=tmp_path, outputs=["said", "ray"])
    bad = Job("bad", r"printf 'a\n\377\376\n'; sleep 1; python -c '1/0'", cluster)
    stack = kuberay.stack(good, bad)
    with pytest.raises(JobFailedError, match=r"\| ZeroDivisionError") as failure:
        stack.apply(on_event=lambda event: None)

    result = failure.value.result
    assert result[good].outputs == {"said": "executed\n", "ray": IMAGE.partition(":")[2]}
    assert "executed" in printed(stack.logs(good))
    assert printed(stack.logs(bad))[:3] == ["a", "��", "Traceback (most recent call last):"]
    assert "[rayinfra]" not in stack.logs(good) + stack.logs(bad)
    pods = kuberay.backend.submitters(kuberay.backend.get(JOB, result[good].name))
    assert outputs_left(pods) == result[good].outputs, "they would outlive the cluster"
    stack.destroy()
