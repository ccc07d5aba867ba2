"""Gathers pods by why they wait, so that 12,000 with one cause are one line, and says who holds the GPUs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.pods import PodFacts
from gpugate.diagnosis.verdicts import Explanation, Verdict
from gpugate.diagnosis.why import Explainer
from gpugate.objects import Ref

_SHORT_NAMES = {
    "po": "pod",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
    "cj": "cronjob",
    "lws": "leaderworkerset",
    "ksvc": "service",
    "kservice": "service",
    "isvc": "inferenceservice",
    "aw": "appwrapper",
}


@dataclass(frozen=True)
class Cause:
    explanation: Explanation
    workload: Ref | None  # None for pods with no controller, which would otherwise be a line each.
    pods: list[PodFacts]


@dataclass
class Holding:
    workload: Ref
    pods: list[PodFacts]

    @property
    def held(self) -> Counter[str]:
        return sum((Counter(dict(pod.ask.demand.gpus)) for pod in self.pods), Counter())


def causes(explainer: Explainer, pods: Iterable[PodFacts]) -> list[Cause]:
    """Pods that wait come first, then rejected ones, then those that run; within each, the largest group."""
    groups: dict[object, Cause] = {}
    for pod in sorted(pods, key=lambda each: (each.namespace, each.name)):
        found, workload = explainer.explain(pod), explainer.cluster.workload(pod) if pod.owner else None
        key = (pod.namespace, workload, found.verdict, found.summary)
        groups.setdefault(key, Cause(found, workload, [])).pods.append(pod)
    rank = {Verdict.FITS: 1, Verdict.REJECTED: 2, Verdict.SCHEDULED: 3}
    return sorted(groups.values(), key=lambda cause: (rank.get(cause.explanation.verdict, 0), -len(cause.pods)))


def holdings(cluster: Cluster, found: Explanation) -> list[Holding]:
    """Who has the GPUs that a pod waits for, the largest holder first."""
    if not (found.verdict.needs_room or found.verdict in (Verdict.DEGRADED, Verdict.ROLLOUT_DEADLOCK)):
        return []
    held: dict[Ref, Holding] = {}
    for node in found.nodes:
        for pod in cluster.holders.get(node, {}).values():
            workload = cluster.workload(pod)
            held.setdefault(workload, Holding(workload, [])).pods.append(pod)
    return sorted(held.values(), key=lambda each: (-sum(pod.gpus for pod in each.pods), each.workload))


def is_kind(kind: str, typed: str) -> bool:
    """Takes a kind as kubectl does: in any case, plural, short, or with its group."""
    word, kind = typed.lower().partition(".")[0], kind.lower()
    return _SHORT_NAMES.get(word, word) in (kind, f"{kind}s", f"{kind}es")


def pods_of(cluster: Cluster, kind: str, name: str, namespace: str) -> list[PodFacts]:
    """The pod of this name, or the pods below the object of this kind and name. An empty namespace is any."""
    pods = [pod for pod in cluster.pods.rows.values() if namespace in ("", pod.namespace)]
    if is_kind("Pod", kind):
        return [pod for pod in pods if pod.name == name]
    return [pod for pod in pods if any(ref.name == name and is_kind(ref.kind, kind) for ref in cluster.lineage(pod))]
