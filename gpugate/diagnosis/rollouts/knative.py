"""Knative Services, and KServe's on top of them. Traffic stays on the old revision until the new one has its minimum.

The same pods may or may not be a deadlock, so the Route decides: a revision that gets no traffic drains by itself.
"""

from gpugate.diagnosis.rollouts.census import KNATIVE_SERVICE, Census
from gpugate.diagnosis.rollouts.originals import MIN_SCALE_KEYS, place_of
from gpugate.diagnosis.rollouts.rollout import Fix, Frees, Pace, Rollout, pods_in, predictor, singly
from gpugate.diagnosis.rollouts.steps import Edit, Step, kubectl, values_at
from gpugate.diagnosis.wording import counted, some, titled
from gpugate.objects import Json, Ref, annotations

_REVISION = "serving.knative.dev/revision"


class KnativeRollout(Rollout):
    GROUP, KIND = "serving.knative.dev", "Service"

    def __init__(self, census: Census, body: Json) -> None:
        super().__init__(census, body)
        status = body.get("status", {})
        self.revision = status.get("latestCreatedRevisionName", "")
        self._promoted = status.get("latestReadyRevisionName") == self.revision
        self._orchestrator = self._named("RolloutOrchestrator", self.ref.name)
        pinned = _pinned(body) - {self.revision}
        pods = census.labelled(KNATIVE_SERVICE, self.ref.namespace, self.ref.name) if self.revision else ()
        others = [pod for pod in pods if pod.labels.get(_REVISION) != self.revision]
        self.new = singly(pod for pod in pods if pod.labels.get(_REVISION) == self.revision and not pod.deleting)
        self.old = singly(pod for pod in others if pod.labels.get(_REVISION) not in pinned)
        self.kept = singly(pod for pod in others if pod.labels.get(_REVISION) in pinned)
        self.replicas = _min_scale(body["spec"].get("template", {})) or min(1, len(self.new))
        if self.kept and not self.old:
            self.held = f"Its traffic section keeps {some(sorted(pinned))}: a canary or a pinned revision."

    @property
    def needs_our_edit(self) -> bool:
        return bool(self._serving) if self._orchestrator else not self._promoted

    def moving(self) -> str:
        if not self._serving:
            return "" if self._floored else "Traffic has moved, and the old revision is draining."
        gradual = "serving.knative.dev/rollout-duration" in annotations(self.body)
        return "Traffic is moving gradually." if gradual and self.revision in self._routed else ""

    def step(self, frees: Frees) -> Step | str:
        ready, victims = sum(each.ready for each in self.new), tuple(pods_in(self.old))
        if not ready:
            return "no new pod is ready to take the traffic, and removing the old one would leave it on a dead revision"
        if not self._serving:
            floored = self._floored[0]
            pods = tuple(pod for pod in victims if pod.labels.get(_REVISION) == floored["metadata"]["name"])
            return Step(pods, Edit.of(floored, ("spec",), {"stageMinScale": 0}))
        if self._orchestrator:
            place = place_of("RolloutOrchestrator", self.revision)
            if values_at(self._orchestrator, place).get("targetReplicas", 0) <= ready:
                return "the RolloutOrchestrator's stage asks for no more pods than are ready"
            return Step(victims, Edit.of(self._orchestrator, place, {"targetReplicas": ready, "minScale": ready}))
        revision = self._named("Revision", self.revision)
        if self._promoted or _min_scale(revision) <= ready:
            return (
                f"the min-scale of Revision/{self.revision} is not what holds the traffic back; look at its "
                "initial-scale and, through Knative 1.20, at the min-scale annotation of its PodAutoscaler"
            )
        lowered = {key: str(ready) for key in MIN_SCALE_KEYS if key in annotations(revision)}
        return Step(victims, Edit.of(revision, place_of("Revision"), lowered))

    def fix(self, step: Step | None) -> Fix:
        top = self.lineage[-1]
        if not (step and step.edit):
            advice = f"Add GPUs for both revisions, or delete {titled(top)} and create it again."
            return Fix(advice, (f"{kubectl('get', top, '-o', 'json')} | kubectl replace --force -f -",))
        action = str(step.edit)
        undo = "" if not self._serving else "; put the minimum back once traffic has moved"
        return Fix(f"{action[0].upper()}{action[1:]}{undo}. {self._lasting(top)}", step.commands)

    def pace(self, manifest: Json, pods: int) -> Pace | None:
        top = self.lineage[-1]
        canary = _pinned(manifest) or predictor(manifest).get("canaryTrafficPercent", 100) < 100
        if canary or not self.changed_by(manifest):
            return None
        return Pace(
            pods,
            wanted=lambda _old: pods,
            may_go=lambda old, running, _waiting: old * (running >= pods),
            advice=self._lasting(top) + f" Or delete {titled(top)} first.",
        )

    def _lasting(self, top: Ref) -> str:
        setting = f"spec.{self.component}.minReplicas" if top.kind == "InferenceService" else MIN_SCALE_KEYS[0]
        holding = counted(sum(pod.gpus for pod in self.holders or pods_in(self.new)), "GPU")
        return f"Each update needs {setting} of {titled(top)} to fit beside the {holding} of the old revision."

    @property
    def _routed(self) -> set[str]:
        """The revisions that get traffic. With the extension, the Service's status can run ahead of the Route."""
        route = self._named("Route", self.ref.name) or self.body
        return {each.get("revisionName") for each in route.get("status", {}).get("traffic", ()) if each.get("percent")}

    @property
    def _old_revisions(self) -> set[str]:
        return {pod.labels.get(_REVISION, "") for pod in pods_in(self.old)}

    @property
    def _serving(self) -> set[str]:
        return self._routed & self._old_revisions

    @property
    def _floored(self) -> list[Json]:
        """The extension's floors under old revisions, which keep their pods with no traffic at all."""
        scalers = (self._named("StagePodAutoscaler", name) for name in sorted(self._old_revisions))
        return [each for each in scalers if each.get("spec", {}).get("stageMinScale")]

    def _named(self, kind: str, name: str) -> Json:
        return self.census.named(self.GROUP, kind, self.ref.namespace, name)


def _pinned(service: Json) -> set[str]:
    targets = service["spec"].get("traffic") or ()
    return {each["revisionName"] for each in targets if each.get("revisionName") and not each.get("latestRevision")}


def _min_scale(obj: Json) -> int:
    values = (str(annotations(obj).get(key, "")) for key in MIN_SCALE_KEYS)
    return next((int(value) for value in values if value.isdecimal()), 0)
