"""The kinds that gpugate reads or writes, and their URL paths."""

from dataclasses import dataclass
from urllib.parse import quote

from gpugate.objects import Json, Ref


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str

    def path(self, name: str = "", namespace: str = "", subresource: str = "") -> str:
        """With no name, the collection; with no namespace, the whole cluster's."""
        root = "apis" if "/" in self.api_version else "api"
        scope = ("namespaces", namespace) if namespace else ()
        parts = (quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part)
        return "/".join(("", root, self.api_version, *parts))

    def path_of(self, obj: Json, subresource: str = "") -> str:
        return self.path(obj["metadata"]["name"], obj["metadata"].get("namespace", ""), subresource)

    def ref(self, obj: Json) -> Ref:
        return Ref.to(self.api_version, self.kind, obj)


NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
EVENTS = Resource("v1", "Event", "events")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
JOBS = Resource("batch/v1", "Job", "jobs")
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
AIBRIX_AUTOSCALERS = Resource("autoscaling.aibrix.ai/v1alpha1", "PodAutoscaler", "podautoscalers")
