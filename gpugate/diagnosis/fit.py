"""Would this pod fit on this node, if those pods were gone and these were added? Every diagnosis asks it here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto

from gpugate.capacity.demand import Demand
from gpugate.capacity.index import NodeState
from gpugate.capacity.node import NodeFacts, Refusal, Taint
from gpugate.capacity.selectors import untolerated
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.constraints import Constraints
from gpugate.diagnosis.pods import Ask, PodFacts

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_BOOT_TAINTS = ("node.kubernetes.io/not-ready", "node.cloudprovider.kubernetes.io/uninitialized")


class Obstacle(Enum):
    """What keeps a pod off a node. Where several do, the first is named."""

    SELECTOR = auto()
    TAINT = auto()  # Another owner's, or a cordon.
    QUARANTINE = auto()
    GATE = auto()
    ROOM = auto()


class Trial:
    """A what-if on top of the cluster, which it never changes. Make a new one when the cluster has changed."""

    def __init__(self, cluster: Cluster, without: Iterable[PodFacts] = (), among: Iterable[str] | None = None) -> None:
        """With `among`, only the nodes of those names exist."""
        self.cluster = cluster
        states = map(cluster.index.states.get, sorted(cluster.index.states if among is None else among))
        known = [(state.facts, state) for state in states if state and state.facts]
        self.nodes = [(facts, _as_schedulers_see_it(facts, state)) for facts, state in known]
        self.states = {state.name: state for _, state in self.nodes}
        self._added: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._nominees: dict[str, list[PodFacts]] = {}
        self._barriers: dict[tuple[Constraints, bool], dict[str, Obstacle | None]] = {}
        gone = {pod.uid: pod for pod in without}
        for pod in gone.values():
            if pod.placed:
                self.release(pod.node, pod.ask.demand)
        for pod in cluster.waiting.values():
            if pod.nominated and pod.uid not in gone:
                self._nominees.setdefault(pod.nominated, []).append(pod)

    def take(self, node: str, demand: Demand, times: int = 1) -> None:
        for resource, amount in demand.total:
            self._added[node][resource] += amount * times

    def release(self, node: str, demand: Demand, times: int = 1) -> None:
        self.take(node, demand, -times)

    def obstacle(self, ask: Ask, node: str) -> Obstacle | None:
        """None when it fits, as far as gpugate's model goes: see `doubts`."""
        barrier = self.barriers(ask).get(node, Obstacle.SELECTOR)
        return barrier or (Obstacle.ROOM if self.lacking(ask, self.states[node]) else None)

    def barriers(self, ask: Ask) -> Mapping[str, Obstacle | None]:
        """For each node, what keeps the pod off however much room there is."""
        key = (ask.constraints, bool(ask.demand.gpus))
        if key not in self._barriers:
            self._barriers[key] = {facts.name: self._barrier(ask, facts, state) for facts, state in self.nodes}
        return self._barriers[key]

    def free(self, ask: Ask, state: NodeState, resource: str, gpus: Mapping[str, int] | None = None) -> int:
        """What is left for this pod; below zero on an overcommitted node. `gpus` stands in for the node's own."""
        total = state.facts.allocatable.get(resource, 0) if state.facts else 0
        if gpus and resource in gpus:
            total = gpus[resource]
        elif total > state.confirmed.get(resource, 0) and self.cluster.index.is_gpu(resource):
            total = state.confirmed.get(resource, 0)
        if added := self._added.get(state.name):
            total -= added[resource]
        for pod in self._nominees.get(state.name, ()):  # The scheduler keeps their room from all but their betters.
            if pod.ask.priority >= ask.priority and pod.uid != ask.nominee:
                total -= dict(pod.ask.demand.total).get(resource, 0)
        return total - state.used.get(resource, 0)

    def lacking(self, ask: Ask, state: NodeState, gpus: Mapping[str, int] | None = None) -> dict[str, int]:
        """How much more of each resource would have to be free."""
        return {
            resource: short
            for resource, amount in ask.demand.total
            if (short := amount - self.free(ask, state, resource, gpus)) > 0
        }

    def place(self, ask: Ask, count: int = 1) -> dict[str, int]:
        """Takes room for as many of `count` such pods as fit, fullest nodes first. Returns how many went where."""
        barriers, placed = self.barriers(ask), {}
        room = [
            (min(self.free(ask, state, resource) // amount for resource, amount in ask.demand.total), state.name)
            for _, state in self.nodes
            if not barriers[state.name]
        ]
        for copies, node in sorted(room):
            if copies > 0 and count > 0:
                placed[node] = min(copies, count)
                self.take(node, ask.demand, placed[node])
                count -= placed[node]
        return placed

    def doubts(self, ask: Ask, namespace: str, labels: Mapping[str, str]) -> tuple[str, ...]:
        """The rules outside the model that apply to this pod. With any, having room does not mean that it will run."""
        repelled = any(aversion.covers(namespace, labels) for aversion in self.cluster.aversions)
        return (
            *ask.constraints.unmodelled,
            *(("other pods' anti-affinity",) if repelled else ()),
            *(() if self.cluster.sees_all_pods else ("pods in namespaces that could not be read",)),
        )

    def foreign_taints(self, ask: Ask, facts: NodeFacts) -> list[Taint]:
        """The taints of other owners that keep the pod off. Those that any node has while it boots are left out."""
        keys = self.cluster.index.taints
        ignored = keys.all + (_BOOT_TAINTS if facts.has_taint(keys.startup) else ())
        taints = (*facts.taints, CORDON) if facts.unschedulable and CORDON not in facts.taints else facts.taints
        return [taint for taint in untolerated(taints, ask.constraints.tolerations) if taint.key not in ignored]

    def _barrier(self, ask: Ask, facts: NodeFacts, state: NodeState) -> Obstacle | None:
        if not ask.constraints.selector.allows(facts):
            return Obstacle.SELECTOR
        if (facts.taints or facts.unschedulable) and self.foreign_taints(ask, facts):
            return Obstacle.TAINT
        ours = [taint.key for taint in untolerated(facts.taints, ask.constraints.tolerations)]
        closed = state.closed if ask.demand.gpus else None
        if closed is Refusal.QUARANTINED or self.cluster.index.taints.quarantine in ours:
            return Obstacle.QUARANTINE
        return Obstacle.GATE if closed or ours else None


def _as_schedulers_see_it(facts: NodeFacts, state: NodeState) -> NodeState:
    """The controller's index distrusts a node with no report, but its explanations must be the CLI's."""
    return replace(state, confirmed=facts.advertised, closed=None) if state.closed is Refusal.NO_REPORT else state
