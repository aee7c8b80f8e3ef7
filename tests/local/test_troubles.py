"""A full disk, and a supervisor that was killed."""

import subprocess
from contextlib import contextmanager

from rayinfra import Cluster, Job, Stack, reap
from rayinfra_local import Local
from rayinfra_local.full_disk import GAP
from tests.local.machine import Machine, ended, python
from tests.sandbox.waiting import wait_for
from tests.support import specs
from tests.support.targets import Gate

# It goes on writing, so whatever room is made is taken again at once.
FLOOD = python(
    "import contextlib, os, time\n"
    "while True:\n"
    "    with contextlib.suppress(OSError): os.write(1, (b'x' * 999 + b'\\n') * 1000)\n"
    "    time.sleep(0.005)"
)


@contextmanager
def small_disk(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "small", folder], check=True)
    try:
        yield folder / "home"
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_work_can_be_ended_on_a_full_disk_and_with_no_supervisor(isolated, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    gate = Gate(tmp_path / "gate")
    with small_disk(disk) as home:
        machine, warm = Machine(home), Cluster("warm", specs.spec())
        jobs = [Job(name, f"{gate.command}; {FLOOD}", warm) for name in ("one", "two")]
        stack = Stack("full", jobs, Local(home=home))

        def warnings():
            return " ".join(stack.status().warnings)

        try:
            stack.apply(no_wait=True)
            wait_for(lambda: gate.starts == 2, "both jobs to start")
            gate.open()
            wait_for(lambda: "is full" in warnings(), "the disk to fill")
            processes, supervisor = machine.processes("warm"), machine.supervisor()

            supervisor.kill()
            wait_for(lambda: "The supervisor is not running" in warnings(), "status to say so")
            reap(Local(home=home))
            assert "supervisor" not in warnings()

            assert stack.cancel("one").state == "stopped"
            assert any(GAP.decode() in stack.logs(name) for name in ("one", "two"))
            stack.destroy(force=True)
            wait_for(lambda: all(map(ended, processes)), "its processes to end")
        finally:
            machine.clear()
