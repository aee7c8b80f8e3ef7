"""The half of `rayinfra.provider` that needs only the standard library.

In the reaper's pod, this is all of that module.
"""

from rayinfra.lifecycle.advancing import advance
from rayinfra.lifecycle.clock import format_duration, format_time, parse_time
from rayinfra.lifecycle.dashboard import dashboard_headers, without_shortened_input
from rayinfra.lifecycle.errors import *
from rayinfra.lifecycle.live import *
from rayinfra.lifecycle.messages import cause
from rayinfra.lifecycle.quantities import is_gpu, parse_quantity
from rayinfra.lifecycle.ray_env import DOLLAR_GUARD, needs_guard, with_env
from rayinfra.lifecycle.stamps import JOB_ITSELF, OWN_CLUSTER, WORKERS, Stage, digest
from rayinfra.lifecycle.stopping import UNFINISHED_IN_RAY
from rayinfra.lifecycle.store import Store, retry_conflicts
from rayinfra.lifecycle.sweep import Journal, awaits_sweep, sweep
from rayinfra.lifecycle.templates import TEMPLATE_PREFIX, Templates
from rayinfra.lifecycle.ticking import tick_schedules

__all__ = [
    "BUNDLE", "CLUSTER", "DATA", "DOLLAR_GUARD", "HISTORY", "JOB", "JOB_ITSELF", "LOCK",
    "OWN_CLUSTER", "RECORD", "ROLLOUT", "SCHEDULE", "SERVICE", "SETTLED", "SIZE", "STAMP",
    "TEMPLATE_PREFIX", "UNFINISHED_IN_RAY", "WAITING", "WORKERS", "ClusterStatus", "Conflict",
    "Forbidden", "Gone", "Group", "JobState", "JobStatus", "Journal", "Live", "NoHead",
    "ProviderError", "ServiceStatus", "Shape", "Stage", "Store", "Templates", "Unanswered",
    "Unreachable", "Word", "advance", "awaits_sweep", "cause", "dashboard_headers", "digest",
    "format_duration", "format_time", "is_gpu", "needs_guard", "parse_quantity", "parse_time",
    "retry_conflicts", "sweep", "tick_schedules", "with_env", "without_shortened_input",
]  # fmt: skip
