"""The cluster as diagnosis sees it. It is only tables, so a paged list, a dump and a watch can all fill it."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from gpugate import names
from gpugate.capacity.demand import is_finished, pod_demand
from gpugate.capacity.index import CapacityIndex
from gpugate.diagnosis.constraints import Aversion
from gpugate.diagnosis.pods import PodFacts
from gpugate.objects import Json, Ref, annotations, owner
from gpugate.table import Table

_TEMPLATED = ("Deployment", "ReplicaSet", "StatefulSet", "Job")  # Not DaemonSets: `check` reads the GPU stack's.
_LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
_LONGEST_CHAIN = 12  # Owner references can form a loop.


class Record(NamedTuple):
    """An object other than a node or a pod."""

    ref: Ref
    owner: Ref | None
    body: Json | None  # Dropped for the many built-in workloads that have nothing to do with GPUs.


class Ended(NamedTuple):
    """A pod that ran and is over. It is kept only so that `why` can say so."""

    namespace: str
    name: str
    node: str
    phase: str


class Cluster:
    """Feed the tables that `tables` returns. Each of `listeners` is called with a pod's old and new facts.

    Without `every_pod`, a pod that cannot bear on a GPU pod is only counted in the index.
    """

    def __init__(self, index: CapacityIndex, *, every_pod: bool = True) -> None:
        self.index = index
        self.pods: Table[PodFacts] = Table(self._pod, self._pod_changed)
        self.ended: Table[Ended] = Table(self._ended)
        self.waiting: dict[str, PodFacts] = {}
        self.holders: dict[str, dict[str, PodFacts]] = {}  # By node, the pods that hold GPUs there.
        self.aversions: Counter[Aversion] = Counter()
        self.listeners: list[Callable[[PodFacts | None, PodFacts | None], object]] = []
        self.sees_nodes = True
        self.sees_all_pods = True  # When false, the index overstates what is free.
        self._every_pod = every_pod
        self._records: dict[tuple[str, str], Table[Record]] = {}

    def tables(self, api_version: str, kind: str) -> tuple[Table[Any], ...]:
        """Where objects of this kind go. Any kind is taken."""
        if (api_version, kind) == ("v1", "Node"):
            return (self.index.nodes,)
        if (api_version, kind) == ("v1", "Pod"):
            return (self.index.pods, self.pods, self.ended) if self._every_pod else (self.index.pods, self.pods)
        key = (api_group(api_version), kind)
        if key not in self._records:
            self._records[key] = Table(partial(self._record, api_version, kind))
        return (self._records[key],)

    def records(self, group: str | None = None, kind: str | None = None) -> Iterator[Record]:
        for (its_group, its_kind), table in self._records.items():
            if group in (None, its_group) and kind in (None, its_kind):
                yield from table.rows.values()

    def objects(self, group: str, kind: str) -> list[Json]:
        return [record.body for record in self.records(group, kind) if record.body]

    def record(self, ref: Ref) -> Record | None:
        table = self._records.get((api_group(ref.api_version), ref.kind))
        return table.rows.get(ref.uid) if table else None

    def owners(self, first: Ref | None) -> list[Ref]:
        """`first` and the controllers above it, nearest first, as far as they are known."""
        chain: list[Ref] = []
        while first and len(chain) < _LONGEST_CHAIN:
            chain.append(first)
            # A LeaderWorkerSet's workers are owned, through a StatefulSet, by their leader pod.
            known = self.pods.rows.get(first.uid) if first.kind == "Pod" else self.record(first)
            first = known.owner if known else None
        return chain

    def lineage(self, pod: PodFacts) -> list[Ref]:
        """The pod and its owners. The last is its workload."""
        chain = [pod.ref, *self.owners(pod.owner)]
        top, suffix = chain[-1], f"-{pod.labels.get('pod-template-hash')}"
        if top.kind == "ReplicaSet" and top.name.endswith(suffix) and not self.record(top):
            # Only a Deployment names its ReplicaSets so, which helps when they could not be read.
            chain.append(Ref("apps/v1", "Deployment", top.namespace, top.name.removesuffix(suffix), ""))
        return chain

    def workload(self, pod: PodFacts) -> Ref:
        return self.lineage(pod)[-1]

    def _pod(self, pod: Json) -> PodFacts | None:
        facts = PodFacts.of(pod, self.index.is_gpu)
        if facts is None or self._every_pod:
            return facts
        return facts if facts.gpus or facts.aversions or facts.nominated or _LWS_NAME in facts.labels else None

    def _ended(self, pod: Json) -> Ended | None:
        meta = pod["metadata"]
        if not is_finished(pod) or meta["uid"] in self.pods.rows:
            return None
        return Ended(meta["namespace"], meta["name"], pod["spec"].get("nodeName", ""), pod["status"]["phase"])

    def _pod_changed(self, old: PodFacts | None, new: PodFacts | None) -> None:
        if old:
            self.waiting.pop(old.uid, None)
            if (held := self.holders.get(old.node)) and held.pop(old.uid, None) and not held:
                del self.holders[old.node]
            for aversion in old.aversions if old.node or old.nominated else ():
                self.aversions[aversion] -= 1
                if not self.aversions[aversion]:
                    del self.aversions[aversion]
        if new:
            if new.waiting:
                self.waiting[new.uid] = new
            if new.placed and new.ask.demand.gpus:
                self.holders.setdefault(new.node, {})[new.uid] = new
            if new.aversions and (new.node or new.nominated):
                self.aversions.update(new.aversions)
        for listener in self.listeners:
            listener(old, new)

    def _record(self, api_version: str, kind: str, obj: Json) -> Record:
        above = owner(obj)
        template = obj.get("spec", {}).get("template") if kind in _TEMPLATED else None
        ordinary = template and (above is None or above.kind in ("Deployment", "CronJob"))
        ordinary = ordinary and names.ORIGINAL_VALUES not in annotations(obj)  # We have something to put back on it.
        if template and ordinary and not pod_demand({"spec": template.get("spec", {})}, self.index.is_gpu).gpus:
            return Record(Ref.to(api_version, kind, obj), above, None)
        meta = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
        body = obj | {"apiVersion": api_version, "kind": kind, "metadata": meta}
        return Record(Ref.to(api_version, kind, obj), above, body)


def api_group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def ref_key(ref: Ref) -> tuple[str, ...]:
    """Names an object without its UID or version, which a manifest or a partial dump may not share with the cluster."""
    return api_group(ref.api_version), ref.kind, ref.namespace, ref.name
