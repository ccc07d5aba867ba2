"""The fleet guards: withholds taints as `withholding` plans, and reports nodes that have no daemon."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from sys import intern

from controller.context import Context
from controller.withholding import LOCK_OUT, Blocked, Plan, is_established, is_troubled, plan_withholding
from gpugate import names
from gpugate.capacity.demand import is_finished
from gpugate.capacity.index import NodeState
from gpugate.capacity.node import NodeFacts, Refusal
from gpugate.diagnosis.stack import DaemonSet
from gpugate.kube.nodes import mark_node
from gpugate.kube.resources import NODES
from gpugate.kube.retry import RetryQueue
from gpugate.objects import Json, Ref, owner
from gpugate.service import run_together
from gpugate.table import Table
from gpugate.telemetry.metrics import Sample, gauge

PASS_SECONDS = 1
NO_DAEMON_SECONDS = 15
DAEMON_ON_ITS_WAY_SECONDS = 300  # Its image may be pulling.

_Resident = tuple[str, str]  # A DaemonSet's UID and a node.


class FleetGuards:
    """Feed `daemon_sets` every DaemonSet and `daemon_pods` every pod."""

    def __init__(self, context: Context, gpu_stack: str, max_tainted_percent: float) -> None:
        self._context, self._percent = context, max_tainted_percent
        self._index = context.cluster.index
        self._gpu_stack = gpu_stack
        self.daemon_sets: Table[tuple[DaemonSet, bool]] = Table(self._daemon_set)
        self.daemon_pods: Table[_Resident] = Table(_resident, self._resident_changed)
        # Kept as nodes change, so that a pass over a healthy fleet of any size costs nothing.
        self._seen: dict[str, NodeFacts] = {}
        self._troubled: dict[str, NodeFacts] = {}
        self._untroubled: set[str] = set()
        self._index.listeners.append(self._node_changed)
        self._residents: Counter[_Resident] = Counter()
        self._queue = RetryQueue("withholding the taint of", self._write, cap=60)
        self.plan = Plan({}, [], 1, 0)
        self._reasons: dict[str, str] = {}
        self._pretended: dict[str, str | None] = {}  # What a dry run has written, so that it says so once.
        self._orphans: set[str] = set()
        for name, description, read in (
            ("gpugate_nodes_locked_out", "Nodes where our taint would keep out the GPU stack", self._locked_out),
            ("gpugate_nodes_over_cap", "Nodes whose taint is withheld by the fleet cap", self._over_cap),
            ("gpugate_nodes_without_daemon", "Closed nodes with no daemon to open them", self._without_daemon),
        ):
            gauge(name, description)(read)

    async def run(self) -> None:
        try:
            await run_together(self._queue.run(), self._patrol())
        finally:
            self.plan, self._reasons, self._orphans = Plan({}, [], 1, 0), {}, set()

    async def _patrol(self) -> None:
        while True:
            if not self._context.problem():
                self._pass(time.time())
            await asyncio.sleep(PASS_SECONDS)

    def _pass(self, now: float) -> None:
        nodes, keys = self._troubled.values(), self._index.taints
        stack = [each for each, ours in self.daemon_sets.rows.values() if not ours]
        was_capped = bool(self.plan.over_cap)
        self.plan = plan_withholding(nodes, stack, self._has_pod, keys, self._percent, now, len(self._untroubled))
        self._reasons = self.plan.reasons()
        for node in nodes:
            stored = self._pretended.get(node.name, node.annotations.get(names.WITHHOLD_TAINT))
            if stored != self._reasons.get(node.name):
                self._queue.add(node.name)
        if self.plan.over_cap and not was_capped:
            self._raise_alarm()
        ours = [each for each, ours in self.daemon_sets.rows.values() if ours]
        orphans = [node for node in nodes if self._is_orphan(node, ours, now)]
        for node in orphans:
            if node.name not in self._orphans:
                self._context.events.post(node.ref, "NoReadinessDaemon", _NO_DAEMON, warning=True)
        self._orphans = {node.name for node in orphans}

    def _node_changed(self, state: NodeState) -> None:
        name, node = state.name, state.facts
        if self._seen.get(name) is node:
            return
        self._seen.pop(name, None)
        self._troubled.pop(name, None)
        self._untroubled.discard(name)
        if node:
            self._seen[name] = node
            if is_troubled(node, self._index.taints):
                self._troubled[name] = node
            elif is_established(node, self._index.taints):
                self._untroubled.add(name)

    def _raise_alarm(self) -> None:
        """One event for the fleet. A new leader does not repeat it."""
        nodes = [self._troubled[name] for name in self.plan.over_cap]
        if not any(node.annotations.get(names.WITHHOLD_TAINT) == self._reasons[node.name] for node in nodes):
            message = (
                f"{self.plan.cap + len(nodes)} of {self.plan.established} established GPU nodes are closed or "
                f"quarantined, and at most {self.plan.cap} may be tainted; the taint is withheld from the rest. "
                "Look for a common cause, such as a new device plugin or driver."
            )
            self._context.events.post(nodes[0].ref, "FleetCapReached", message, warning=True)

    async def _write(self, name: str) -> None:
        api, reason = self._context.api, self._reasons.get(name)
        if node := await api.find(NODES.path(name)):
            written = await mark_node(api, node, {names.WITHHOLD_TAINT: reason})
            if api.dry_run:
                self._pretended[name] = reason
            if written is not node and reason == LOCK_OUT and (blocked := self.plan.locked_out.get(name)):
                self._context.events.post(NODES.ref(node), "TaintWithheld", _how_to_fix(blocked), warning=True)

    def _is_orphan(self, node: NodeFacts, ours: list[DaemonSet], now: float) -> bool:
        keys = self._index.taints
        if node.report and not node.current_report and node.ready:
            rebooted = node.gate_refusal() is Refusal.OTHER_BOOT and not node.exempt
            return rebooted and self._context.closures.unchanged_for(node.name) > DAEMON_ON_ITS_WAY_SECONDS
        if not node.has_taint(keys.startup):
            return False
        if node.report and (not ours or any(self._has_pod(each, node.name) for each in ours)):
            return False
        expected = any(each.belongs_on(node, keys) for each in ours)
        return now - node.created > (DAEMON_ON_ITS_WAY_SECONDS if expected else NO_DAEMON_SECONDS)

    def _daemon_set(self, obj: Json) -> tuple[DaemonSet, bool] | None:
        daemon_set = DaemonSet.of(obj)
        return (daemon_set, daemon_set.is_ours) if daemon_set.is_ours or daemon_set.matches(self._gpu_stack) else None

    def _has_pod(self, daemon_set: DaemonSet, node: str) -> bool:
        return (daemon_set.ref.uid, node) in self._residents

    def _resident_changed(self, old: _Resident | None, new: _Resident | None) -> None:
        if new:
            self._residents[new] += 1
        if old:
            self._residents[old] -= 1
            if not self._residents[old]:
                del self._residents[old]

    def _locked_out(self) -> Iterable[Sample]:
        return [(len(self.plan.locked_out), {})]

    def _over_cap(self) -> Iterable[Sample]:
        return [(len(self.plan.over_cap), {})]

    def _without_daemon(self) -> Iterable[Sample]:
        return [(len(self._orphans), {})]


_NO_DAEMON = (
    f"No gpugate-readiness daemon reports on this node, so nothing will open it. Label it {names.ENABLED}=true and "
    "check the daemon's pod; or, if gpugate should leave it alone, take the start-up taint out of its node pool."
)


def _resident(pod: Json) -> _Resident | None:
    above: Ref | None = owner(pod)
    node = pod["spec"].get("nodeName")
    if not (above and node and above.kind == "DaemonSet") or is_finished(pod) or "deletionTimestamp" in pod["metadata"]:
        return None
    return intern(above.uid), intern(node)


def _how_to_fix(blocked: list[Blocked]) -> str:
    keys = dict.fromkeys(key for each in blocked for key in each.keys)
    tolerations = ", ".join(f"{{key: {key}, operator: Exists, effect: NoSchedule}}" for key in keys)
    places = ", ".join(
        f"DaemonSet {each.ref.namespace}/{each.ref.name}"
        + (f" (Helm value {each.helm_value})" if each.helm_value else "")
        for each, _ in blocked
    )
    return f"The taint would keep out the GPU stack, so it is withheld. Add the toleration {tolerations} to {places}."
