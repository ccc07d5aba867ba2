"""Deployments. The default 25% rounds maxUnavailable down to 0 for up to three replicas, so no old pod ever goes."""

from itertools import groupby

from gpugate.diagnosis.rollouts.census import Census
from gpugate.diagnosis.rollouts.originals import place_of
from gpugate.diagnosis.rollouts.rollout import (
    Fix,
    Frees,
    Pace,
    Replica,
    Rollout,
    fewest,
    pods_in,
    predictor,
    scaled,
    singly,
)
from gpugate.diagnosis.rollouts.steps import Edit, Step, patch_command
from gpugate.diagnosis.wording import titled
from gpugate.objects import Json, annotations, condition, owner

_REVISION = "deployment.kubernetes.io/revision"
_RULES = ("affinity", "topologySpreadConstraints", "resourceClaims", "schedulerName")
_LASTING = "maxSurge: 0, maxUnavailable: 1"


class DeploymentRollout(Rollout):
    GROUP, KIND = "apps", "Deployment"

    def __init__(self, census: Census, body: Json) -> None:
        super().__init__(census, body)
        spec, sets = body["spec"], census.replica_sets(self.ref)
        self.replicas = spec.get("replicas", 1)
        latest = max((_revision(each) for each in (body, *(each for _, each in sets))), default=0)
        self.revision = str(latest)
        self._old_sets: list[Json] = []
        for ref, replica_set in sets:
            pods = census.owned_by(ref)
            if replica_set and _revision(replica_set) == latest:
                self.new = singly(pod for pod in pods if not pod.deleting)
            elif pods:
                self.old += singly(pods)
                self._old_sets.append(replica_set)
        self.held = "The rollout is paused." if spec.get("paused") else ""

    @classmethod
    def covers(cls, body: Json) -> bool:
        """A Knative Revision's Deployment is judged with its Service."""
        return not ((above := owner(body)) and above.kind == "Revision")

    @property
    def under_way(self) -> bool:
        settled = (
            condition(self.body, "Progressing").get("reason", "NewReplicaSetAvailable") == "NewReplicaSetAvailable"
        )
        return bool(self.old) or not (settled or self.finished or self.revision == "1")

    @property
    def rules_changed(self) -> bool:
        return any(each and _rules(each) != _rules(self.body) for each in self._old_sets)

    def moving(self) -> str:
        limits = _limits(self.body["spec"].get("strategy", {}), self.replicas)
        going = limits is None or limits[1] >= self._unavailable_to_remove(1)
        return "The Deployment controller is removing an old pod." if going else ""

    def step(self, frees: Frees) -> Step:
        # The controller removes pods with no node first, then unready ones.
        unready = sorted((each for each in self.old if not each.ready), key=lambda each: each.pods[0].placed)
        ready = _least_helpful_first([each for each in self.old if each.ready], frees)
        victims = pods_in(fewest(unready + ready, frees))
        value = self._unavailable_to_remove(len(victims))
        return Step(tuple(victims), Edit.of(self.body, place_of(self.KIND), {"maxUnavailable": value}))

    def fix(self, step: Step | None) -> Fix:
        value = step.edit.after["maxUnavailable"] if step and step.edit else 1
        strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": value}}
        top, now = self.lineage[-1], f"maxSurge: 0, maxUnavailable: {value}"
        advice = f"Set {now} in {self._setting()}." + ("" if value == 1 else f" Afterwards, {_LASTING} is enough.")
        if top.kind == "InferenceService":
            return Fix(advice, (patch_command(top, {"spec": {self.component: {"deploymentStrategy": strategy}}}),))
        # What is written on a Deployment that has an owner may not last.
        return Fix(advice, (patch_command(top, {"spec": {"strategy": strategy}}),) if top == self.ref else ())

    def pace(self, manifest: Json, pods: int) -> Pace | None:
        spec = manifest["spec"]
        replicas = pods if "replicas" in spec or "minReplicas" in predictor(manifest) else self.replicas
        strategy = spec.get("strategy") or predictor(manifest).get("deploymentStrategy")
        limits = _limits(strategy or self.body["spec"].get("strategy", {}), replicas)
        if limits is None or spec.get("paused") or not self.changed_by(manifest):
            return None
        surge, unavailable = limits
        enough = max(1, replicas - len(self.new + self.old) + 1)
        return Pace(
            replicas,
            wanted=lambda old: min(replicas, replicas + surge - old),
            may_go=lambda old, running, _waiting: old + running - (replicas - unavailable),
            advice=f"Set maxSurge: 0, maxUnavailable: {enough} (more, if a new pod needs the room of several old ones) "
            f"or type: Recreate in {self._setting()}.",
            old_count=replicas,
        )

    def _unavailable_to_remove(self, count: int) -> int:
        """The maxUnavailable at which the controller removes this many old pods."""
        return self.replicas - len(self.old) - sum(each.ready for each in self.new) + count

    def _setting(self) -> str:
        top = self.lineage[-1]
        if top.kind == "InferenceService":
            return f"spec.{self.component}.deploymentStrategy of {titled(top)}"
        if top != self.ref:
            return f"the strategy that {titled(top)} gives this Deployment"
        if self.ref.name.endswith("-deployment-vllm"):  # How the vLLM production stack's chart names them.
            return "spec.strategy (the Helm value servingEngineSpec.strategy)"
        release = annotations(self.body).get("meta.helm.sh/release-name")
        return "spec.strategy" + (f" (through the values of the Helm release {release})" if release else "")


def _revision(obj: Json) -> int:
    return int(text) if (text := annotations(obj).get(_REVISION, "")).isdecimal() else 0


def _limits(strategy: Json, replicas: int) -> tuple[int, int] | None:
    """maxSurge and maxUnavailable as the controller resolves them; None for Recreate."""
    if strategy.get("type") == "Recreate":
        return None
    rolling = strategy.get("rollingUpdate") or {}
    surge = scaled(rolling.get("maxSurge", "25%"), replicas, up=True)
    unavailable = scaled(rolling.get("maxUnavailable", "25%"), replicas, up=False)
    return surge, min(replicas, unavailable if surge or unavailable else 1)


def _rules(obj: Json) -> list[object]:
    spec = obj["spec"]["template"]["spec"]
    claims = [each.get("persistentVolumeClaim") or each.get("ephemeral") for each in spec.get("volumes") or ()]
    return [*map(spec.get, _RULES), *filter(None, claims)]


def _least_helpful_first(ready: list[Replica], frees: Frees) -> list[Replica]:
    """The ReplicaSet chooses which pods go, so the step has to work for its worst choice."""
    useless: list[Replica] = []
    useful: list[Replica] = []
    in_order = sorted(ready, key=lambda each: (each.pods[0].node, each.pods[0].gpus))
    for _, group in groupby(in_order, key=lambda each: each.pods[0].node):
        neighbours = list(group)
        enough = fewest(neighbours, frees)
        spared = len(enough) - frees(pods_in(enough))
        useless += neighbours[:spared]
        useful += neighbours[spared:]
    return useless + useful
