"""What each of the controller's duties is given."""

from dataclasses import dataclass, field
from typing import Protocol

from controller.closures import Closures
from gpugate.diagnosis.cluster import Cluster
from gpugate.kube.api import Api
from gpugate.kube.events import Events
from gpugate.kube.leader import Leader
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import Resource


@dataclass
class Context:
    """Every replica keeps the views current; only the leader runs the duties."""

    api: Api  # Refuses to write unless this replica leads and `problem` is empty.
    cluster: Cluster
    closures: Closures
    events: Events
    leader: Leader
    watches: list[ListWatch] = field(default_factory=list)  # The views that nothing may be decided without.

    def problem(self, only: Resource | None = None) -> str:
        return next((why for watch in self.watches if only in (None, watch.resource) and (why := watch.problem)), "")


class Duty(Protocol):
    async def run(self) -> None:
        """Runs from the start of a term, with the views synced, until it is cancelled; again in the next term."""
