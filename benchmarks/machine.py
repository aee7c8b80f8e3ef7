"""What the figures were measured on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import psutil

from tests.sandbox import tools


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Hardware: {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.release()}."
    )


def versions():
    return (
        f"Versions: rayinfra {metadata.version('rayinfra')}, Python {platform.python_version()}, "
        f"Ray {metadata.version('ray')}, Kubernetes and kubectl {tools.KUBERNETES_VERSION}, "
        f"KubeRay {tools.OPERATOR_VERSION}."
    )
