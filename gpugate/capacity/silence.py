"""Which kubelets have stopped renewing their Lease. A node that loses power takes its daemon with it."""

from collections import OrderedDict
from itertools import takewhile

SILENT_SECONDS = 20
# Kubelets renew every 10 s, each at its own moment. When all stop together, most are this late by the time that the
# first is silent.
LATE_SECONDS = 12


class Renewals:
    """Times are the caller's own clock, never the Lease's, which a node with a wrong clock writes."""

    def __init__(self) -> None:
        self._seen: OrderedDict[str, float] = OrderedDict()  # Oldest first.

    def renewed(self, node: str, now: float) -> None:
        self._seen[node] = now
        self._seen.move_to_end(node)

    def forget(self, node: str) -> None:
        self._seen.pop(node, None)

    def silent(self, now: float) -> frozenset[str]:
        late = list(takewhile(lambda seen: now - seen[1] > LATE_SECONDS, self._seen.items()))
        if len(late) * 2 > len(self._seen):  # Then it is the control plane, or our view of it, that has stopped.
            return frozenset()
        return frozenset(node for node, seen in late if now - seen > SILENT_SECONDS)
