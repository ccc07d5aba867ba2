"""The capacity questions that every rollout asks. A deadlock is local, so each trial looks at only a few nodes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from gpugate import names
from gpugate.capacity.node import NodeFacts
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.fit import Obstacle, Trial
from gpugate.diagnosis.pods import Ask, PodFacts

# A node that has not come up in this time is not on its way; something is wrong with it.
ARRIVAL_SECONDS = 1800
_STARTING_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
)


class Room:
    """For one state of the cluster."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self.cluster, self._now = cluster, now
        self._leaving = [pod for held in cluster.holders.values() for pod in held.values() if pod.deleting]
        self._spare: dict[Ask, list[str]] = {}

    def nodes_for(self, asks: Sequence[Ask], pods: Iterable[PodFacts]) -> set[str]:
        """The only nodes that can matter: those of these pods, and enough of those that have room already."""
        nodes = {pod.node for pod in pods if pod.node}
        return nodes.union(*(self._spare_for(ask)[: len(asks)] for ask in set(asks)))

    def trial(self, asks: Sequence[Ask], without: Collection[PodFacts] = (), *, soon: bool = False) -> Trial:
        """With `soon`, pods that are terminating have gone too."""
        nodes = self.nodes_for(asks, without)
        leaving = [pod for pod in self._leaving if pod.node in nodes] if soon else []
        return Trial(self.cluster, (*without, *leaving), among=nodes)

    def fits(self, asks: Sequence[Ask], without: Collection[PodFacts] = (), *, soon: bool = False) -> bool:
        return seat(self.trial(asks, without, soon=soon), asks)

    def rival(
        self, asks: Sequence[Ask], without: Collection[PodFacts], own: Collection[str], ahead_of: Iterable[PodFacts]
    ) -> PodFacts | None:
        """A waiting pod that the scheduler would serve first, and that would leave too little for `asks`."""
        turn = min(map(_turn, ahead_of))
        trial, first = self.trial(asks, without), None
        unplaceable: set[Ask] = set()
        for pod in self._queue:
            if _turn(pod) >= turn:
                break
            if pod.uid not in own and pod.ask not in unplaceable:
                if trial.place(pod.ask):
                    first = first or pod
                else:
                    unplaceable.add(pod.ask)
        return None if seat(trial, asks) else first

    def arriving(self, ask: Ask) -> str:
        """A starting node that would take the pod, or nothing."""
        trial = self._starting
        for facts, state in trial.nodes:
            gpus = {name: facts.expected or facts.installed.get(name) or count for name, count in ask.demand.gpus}
            passing = all(taint.key.startswith(_STARTING_TAINTS) for taint in trial.foreign_taints(ask, facts))
            wanted = ask.constraints.selector.allows(facts) and trial.barriers(ask)[facts.name] != Obstacle.QUARANTINE
            if passing and wanted and not trial.lacking(ask, state, gpus):
                return facts.name
        return ""

    def closed(self, ask: Ask, nodes: Iterable[str]) -> str:
        """One of these nodes that only the gate keeps the pod from, or nothing."""
        barriers = Trial(self.cluster, among=nodes).barriers(ask)
        return next((node for node, barrier in barriers.items() if barrier is Obstacle.GATE), "")

    def _spare_for(self, ask: Ask) -> list[str]:
        if ask not in self._spare:
            trial = self._vacant if ask.demand.gpus else self._everywhere
            self._spare[ask] = [
                node
                for node, barrier in trial.barriers(ask).items()
                if not barrier and not trial.lacking(ask, trial.states[node])
            ]
        return self._spare[ask]

    @cached_property
    def _vacant(self) -> Trial:
        nodes = {
            facts.name
            for facts, state in self.cluster.index.known_nodes()
            if any(count > state.used.get(name, 0) for name, count in facts.advertised.items())
        }
        return Trial(self.cluster, self._leaving, among=nodes | {pod.node for pod in self._leaving})

    @cached_property
    def _everywhere(self) -> Trial:
        return Trial(self.cluster, self._leaving)

    @cached_property
    def _starting(self) -> Trial:
        nodes = [facts.name for facts, _ in self.cluster.index.known_nodes() if self._is_starting(facts)]
        return Trial(self.cluster, among=nodes)

    @cached_property
    def _queue(self) -> list[PodFacts]:
        return sorted((pod for pod in self.cluster.waiting.values() if not pod.ask.constraints.gates), key=_turn)

    def _is_starting(self, facts: NodeFacts) -> bool:
        if facts.created and self._now - facts.created > ARRIVAL_SECONDS:
            return False
        if facts.has_taint(self.cluster.index.taints.startup):
            return True
        has_gpus = facts.installed or facts.expected or facts.model or facts.labels.get(names.ENABLED) == "true"
        up = any(facts.advertised.values()) and not any(each.key.startswith(_STARTING_TAINTS) for each in facts.taints)
        return bool(has_gpus) and not up


def seat(trial: Trial, asks: Iterable[Ask]) -> bool:
    """Takes room for all of these pods, the largest first. False if one is left over."""
    by_size = sorted(Counter(asks).items(), key=lambda each: each[0].demand.gpus, reverse=True)
    return all(sum(trial.place(ask, count).values()) == count for ask, count in by_size)


def _turn(pod: PodFacts) -> tuple[int, float]:
    """The scheduler's queue is in order of priority, then of waiting."""
    return -pod.ask.priority, pod.created
