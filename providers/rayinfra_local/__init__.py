"""Real Ray clusters and jobs on this machine, kept running by a supervisor."""

from rayinfra_local.provider import Local

__all__ = ["Local"]
