"""Planning someone else's cluster, which only has to be there."""

from collections.abc import Mapping
from typing import Any

from rayinfra.lifecycle.errors import PlanError
from rayinfra.lifecycle.live import CLUSTER
from rayinfra.planning.changes import Action, Bodiless, Planned
from rayinfra.planning.context import Context
from rayinfra.planning.diff import flat_fields
from rayinfra.protocols import Dialect
from rayinfra.resources.clusters import ExistingCluster

# Not a cluster's kind: the fields are then named as the provider's own body has them.
_RAW = "existing"


class Unchanged(Bodiless):
    def fingerprint(self) -> object:
        return [self.action, self.live and self.live.uid, None, None, []]

    def attributes(self, dialect: Dialect) -> Mapping[str, Any]:
        return flat_fields(dialect, _RAW, self.live.body) if self.live else {}


def plan(context: Context, cluster: ExistingCluster) -> Unchanged:
    live = context.snapshot.find(CLUSTER, cluster.name)
    if live and context.owns(live):
        raise PlanError(
            f"{cluster.address} is declared as an ExistingCluster, but this stack owns it. Run "
            f"`rayinfra forget {cluster.address}` first, or declare it as a Cluster."
        )
    change = Unchanged(cluster.address, Action.NO_OP, cluster.name, live=live)
    if cluster.address in context.graph.listed:
        require_existing(context, change)
    return change


def require_existing(context: Context, change: Planned) -> None:
    live = change.live
    if (live is None or live.deleting) and not context.offline:
        raise PlanError(
            f"{change.address} is an ExistingCluster, but there is no cluster named {change.name}. "
            "Check its name and the namespace."
        )
