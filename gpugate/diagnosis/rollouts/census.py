"""One walk over the cluster that sorts pods and objects by what they belong to, so adapters only look things up."""

from collections import defaultdict
from collections.abc import Sequence

from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.pods import PodFacts
from gpugate.objects import Json, Ref

LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
KNATIVE_SERVICE = "serving.knative.dev/service"
RAY_CLUSTER = "ray.io/cluster"


class Census:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._owned: defaultdict[str, list[PodFacts]] = defaultdict(list)
        self._labelled: defaultdict[tuple[str, str, str], list[PodFacts]] = defaultdict(list)
        self._named: dict[tuple[str, str], dict[tuple[str, str], Json]] = {}
        self._replica_sets: defaultdict[str, list[tuple[Ref, Json]]] = defaultdict(list)
        for pod in cluster.pods.rows.values():
            if pod.owner and not pod.rejected:
                self._owned[pod.owner.uid].append(pod)
                for key in (LWS_NAME, KNATIVE_SERVICE, RAY_CLUSTER):
                    if key in pod.labels:
                        self._labelled[key, pod.namespace, pod.labels[key]].append(pod)
        for ref, above, body in cluster.records("apps", "ReplicaSet"):
            if above:
                self._replica_sets[above.uid].append((ref, body or {}))

    def owned_by(self, ref: Ref) -> Sequence[PodFacts]:
        return self._owned.get(ref.uid, ())

    def labelled(self, key: str, namespace: str, value: str) -> Sequence[PodFacts]:
        return self._labelled.get((key, namespace, value), ())

    def replica_sets(self, deployment: Ref) -> Sequence[tuple[Ref, Json]]:
        """The body of one that asks for no GPU is empty."""
        return self._replica_sets.get(deployment.uid, ())

    def named(self, group: str, kind: str, namespace: str, name: str) -> Json:
        """The object, or an empty one."""
        if (group, kind) not in self._named:
            records = self.cluster.records(group, kind)
            self._named[group, kind] = {(ref.namespace, ref.name): body for ref, _, body in records if body}
        return self._named[group, kind].get((namespace, name), {})
