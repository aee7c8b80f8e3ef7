"""Writing the status of RayJobs, where no operator runs."""

import json
import time


def names(kubectl):
    return kubectl("get", "rayjobs", "--output=name").split()


def mark_running(kubectl):
    _write(kubectl, jobDeploymentStatus="Running", jobStatus="RUNNING", startTime=_now())


def mark_succeeded(kubectl):
    _write(kubectl, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED", endTime=_now())


def _now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _write(kubectl, **status):
    patch = json.dumps({"status": status})
    kubectl("patch", *names(kubectl), "--subresource=status", "--type=merge", f"--patch={patch}")
