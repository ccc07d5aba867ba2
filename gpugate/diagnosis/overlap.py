"""GPU workloads whose selector also takes in another workload's pods. Autoscalers count by selector, and are misled."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpugate.capacity.demand import pod_demand
from gpugate.capacity.selectors import Requirement, label_selector
from gpugate.diagnosis.cluster import Cluster, ref_key
from gpugate.diagnosis.constraints import selects
from gpugate.diagnosis.findings import Finding
from gpugate.diagnosis.pods import PodFacts
from gpugate.diagnosis.wording import counted, some, titled
from gpugate.objects import Json, Ref, labels

_AUTOSCALERS = (("autoscaling", "HorizontalPodAutoscaler"), ("autoscaling.aibrix.ai", "PodAutoscaler"))
_NEW_LABELS = ("app.kubernetes.io/instance", "workload")


def selector_overlaps(cluster: Cluster) -> Iterator[Finding]:
    pods = _PodsByLabel(cluster)
    for record in (*cluster.records("apps", "Deployment"), *cluster.records("apps", "StatefulSet")):
        spec = record.body.get("spec", {}) if record.body else {}
        if spec.keys() >= {"selector", "template"} and pod_demand(spec["template"], cluster.index.is_gpu).gpus:
            seen = pods.matching(record.ref.namespace, label_selector(spec["selector"]))
            own = {ref_key(ref) for ref in cluster.owners(record.ref)}  # A LeaderWorkerSet's parts select each other.
            others = [pod for pod in seen if own.isdisjoint(map(ref_key, cluster.lineage(pod)))]
            if others:
                yield _finding(cluster, record.ref, labels(spec["template"]), len(seen), others)


class _PodsByLabel:
    """Spares each workload a look at every pod of its namespace."""

    def __init__(self, cluster: Cluster) -> None:
        self._pods: dict[tuple[str, ...], list[PodFacts]] = {}
        for pod in cluster.pods.rows.values():
            if not (pod.deleting or pod.rejected):
                for pair in ((), *pod.labels.items()):
                    self._pods.setdefault((pod.namespace, *pair), []).append(pod)

    def matching(self, namespace: str, selector: tuple[Requirement, ...]) -> list[PodFacts]:
        exact = [(each.key, *each.values) for each in selector if each.operator == "In" and len(each.values) == 1]
        fewest = min((self._pods.get((namespace, *pair), []) for pair in ((), *exact)), key=len)
        return [pod for pod in fewest if selects(selector, pod.labels)]


def _finding(cluster: Cluster, ref: Ref, own_labels: dict[str, str], seen: int, others: Sequence[PodFacts]) -> Finding:
    true = seen - len(others)
    whose = Counter(titled(cluster.workload(pod)) + _on_model(cluster, pod) for pod in others)
    misled = [
        f"{kind}/{each['metadata']['name']}"
        for group, kind in _AUTOSCALERS
        for each in cluster.objects(group, kind)
        if _scales(each, ref)
    ]
    apart = [f"{key}={value}" for key, value in own_labels.items() if all(p.labels.get(key) != value for p in others)]
    label = apart[0] if apart else f"{next((k for k in _NEW_LABELS if k not in own_labels), 'owner')}={ref.name}"
    return Finding(
        "SelectorOverlap",
        f"{ref.namespace}/{titled(ref)}",
        f"Its selector matches {counted(seen, 'pod')}, and it owns {true}; "
        f"the rest: {some([f'{count} of {name}' for name, count in whose.most_common()])}.",
        f"Add {label} to its selector{'' if apart else ' and its pod template'}. "
        f"A selector cannot be edited, so the {ref.kind} has to be made again.",
        tuple(f"{name} is misled: it sees {counted(seen, 'pod')}, and the true count is {true}." for name in misled),
        {"seen": seen, "owned": true, "autoscalers": misled, "label": label},
    )


def _on_model(cluster: Cluster, pod: PodFacts) -> str:
    state = cluster.index.states.get(pod.node)
    return f" on {state.facts.model}" if pod.gpus and state and state.facts and state.facts.model else ""


def _scales(autoscaler: Json, ref: Ref) -> bool:
    target = autoscaler.get("spec", {}).get("scaleTargetRef", {})
    scaled = (target.get("kind"), autoscaler["metadata"]["namespace"], target.get("name"))
    return scaled == (ref.kind, ref.namespace, ref.name)
