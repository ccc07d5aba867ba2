"""Where our taints would do more harm than good: on a node that they lock out, and on too much of the fleet. Pure."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from gpugate import names
from gpugate.capacity.node import NodeFacts
from gpugate.capacity.quarantine import Spell
from gpugate.capacity.report import unconfirmed
from gpugate.diagnosis.stack import DaemonSet
from gpugate.names import TaintKeys

LOCK_OUT, FLEET_CAP = "LockOut", "FleetCap"
# A node that closes for less than the kubelet's status period is no loss to the fleet.
LASTING_SECONDS = 10
# Cluster Autoscaler's own limit for a node that is still starting.
NEW_NODE_SECONDS = 900


class Blocked(NamedTuple):
    daemon_set: DaemonSet
    keys: list[str]


class Plan(NamedTuple):
    locked_out: dict[str, list[Blocked]]
    over_cap: list[str]
    cap: int
    established: int

    def reasons(self) -> dict[str, str]:
        """The annotation for each node whose taint is withheld."""
        return dict.fromkeys(self.over_cap, FLEET_CAP) | dict.fromkeys(self.locked_out, LOCK_OUT)


def plan_withholding(
    nodes: Collection[NodeFacts],
    stack: Collection[DaemonSet],
    has_pod: Callable[[DaemonSet, str], bool],
    keys: TaintKeys,
    percent: float,
    now: float,
    untroubled: int = 0,
) -> Plan:
    """`untroubled` counts the established nodes that were left out of `nodes`."""
    locked_out: dict[str, list[Blocked]] = {}
    lasting: list[NodeFacts] = []
    established = untroubled
    for node in nodes:
        if node.exempt:
            continue
        closed, old_hand = _is_closed(node, keys), is_established(node, keys)
        established += old_hand
        if closed and (blocked := _blocked(node, stack, has_pod, keys)):
            locked_out[node.name] = blocked
        elif old_hand and (_is_quarantined(node, keys) or (closed and now - _closed_since(node) >= LASTING_SECONDS)):
            lasting.append(node)
    cap = max(1, int(established * percent / 100))
    # Quarantined nodes keep their taints first, since they advertise GPUs that fail. Past that, nothing moves.
    lasting.sort(key=lambda n: (_tainted_since(n), n.name))
    lasting.sort(key=lambda n: (not _is_quarantined(n, keys), n.withheld, not n.has_taint(*keys.all)))
    return Plan(locked_out, [node.name for node in lasting[cap:]], cap, established)


def is_troubled(node: NodeFacts, keys: TaintKeys) -> bool:
    """Any other node matters to a plan only by being counted."""
    return node.withheld or _is_closed(node, keys) or _is_quarantined(node, keys)


def _blocked(
    node: NodeFacts, stack: Collection[DaemonSet], has_pod: Callable[[DaemonSet, str], bool], keys: TaintKeys
) -> list[Blocked]:
    # While the taint is withheld it is not on the node, so judge by the one that would come back.
    present = [key for key in keys.gate if node.has_taint(key)]
    wanted = present or [keys.status if _was_confirmed(node, keys) else keys.startup]
    wanted += [keys.quarantine] * _is_quarantined(node, keys)
    # A pod that landed only because the taint was withheld is no fix.
    holding = node.annotations.get(names.WITHHOLD_TAINT) == LOCK_OUT
    return [
        Blocked(each, missing)
        for each in stack
        if (holding or not has_pod(each, node.name))
        and each.belongs_on(node, keys)
        and (missing := each.lacks_toleration(wanted))
    ]


def _is_closed(node: NodeFacts, keys: TaintKeys) -> bool:
    return node.has_taint(*keys.gate) or (node.report is not None and node.gate_refusal() is not None)


def _is_quarantined(node: NodeFacts, keys: TaintKeys) -> bool:
    return names.QUARANTINE in node.annotations or node.has_taint(keys.quarantine)


def _was_confirmed(node: NodeFacts, keys: TaintKeys) -> bool:
    report = node.report
    if report and (report.confirmed_boot_id or not unconfirmed(report.healthy)):
        return True
    # Only a node that counted as established was ever put over the cap.
    return node.has_taint(keys.status) or (node.annotations.get(names.WITHHOLD_TAINT) == FLEET_CAP and not _old(node))


def is_established(node: NodeFacts, keys: TaintKeys) -> bool:
    if node.exempt:
        return False
    if _was_confirmed(node, keys) or _is_quarantined(node, keys) or _old(node):
        return True
    return node.report is None and any(node.advertised.values()) and not node.has_taint(keys.startup)


def _old(node: NodeFacts) -> bool:
    """It had long been running when it closed, as when gpugate is installed with the wrong resource names."""
    return _closed_since(node) - node.created > NEW_NODE_SECONDS


def _closed_since(node: NodeFacts) -> float:
    return node.report.since if node.report else 0


def _tainted_since(node: NodeFacts) -> float:
    spell = Spell.decode(node.annotations.get(names.QUARANTINE))
    return spell.since if spell else _closed_since(node)
