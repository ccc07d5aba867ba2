"""Replicas and GPUs by workload and model. Owner references decide whose a pod is: selectors can overlap."""

from dataclasses import dataclass

from gpugate.diagnosis import hardware
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.hardware import Unit
from gpugate.objects import Ref

NO_NODE = "<pending>"
UNLABELLED = "<unlabelled>"


@dataclass(slots=True)
class Usage:
    workload: Ref
    model: str
    resource: str
    unit: Unit
    replicas: int = 0  # GPU pods, less those that are terminating.
    ready: int = 0
    gpus: int = 0  # Held, by terminating pods too; under NO_NODE, asked for.


def usage(cluster: Cluster) -> list[Usage]:
    rows: dict[tuple[Ref, str, str, Unit], Usage] = {}
    pods = [pod for held in cluster.holders.values() for pod in held.values()]
    for pod in (*pods, *cluster.waiting.values()):
        facts = cluster.index.states[pod.node].facts if pod.node in cluster.index.states else None
        model = (facts and facts.model) or (UNLABELLED if pod.node else NO_NODE)
        for resource, count in pod.ask.demand.gpus:
            key = (cluster.workload(pod), model, resource, hardware.unit(facts, resource))
            row = rows.get(key) or rows.setdefault(key, Usage(*key))
            row.replicas += not pod.deleting
            row.ready += pod.ready and not pod.deleting
            row.gpus += count
    return sorted(rows.values(), key=lambda row: (row.workload.namespace, row.workload.name, row.model == NO_NODE))
