"""Why a pod is where it is: the capacity verdict, checked against what the scheduler and the kubelet have said."""

import re
from dataclasses import replace

from gpugate.capacity.node import Refusal
from gpugate.diagnosis import hardware
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.fit import Trial
from gpugate.diagnosis.judge import judge
from gpugate.diagnosis.pods import Ask, Complaint, PodFacts
from gpugate.diagnosis.rollouts.explaining import Deadlocks
from gpugate.diagnosis.survey import Survey, sites_of
from gpugate.diagnosis.verdicts import Explanation, Verdict
from gpugate.diagnosis.wording import amounts, counted, some

# A running scheduler has said something of a pod well within this time.
SCHEDULER_PATIENCE = 60
_MODELLED_REASONS = (
    "Insufficient ",
    "Too many pods",
    "node(s) had untolerated taint",
    "node(s) were unschedulable",
    "node(s) didn't match Pod's node affinity",
    "node(s) didn't satisfy plugin(s) [NodeAffinity]",
    *(refusal for refusal in Refusal if refusal is not Refusal.SILENT),
)


class Explainer:
    """For one state of the cluster. Pods that ask for the same are judged once."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self.cluster, self.now = cluster, now
        self._trial = Trial(cluster)
        self._sites = sites_of(self._trial)
        self._reporting = {site.name for site in self._sites if site.facts.report or site.facts.exempt}
        self._deadlocks = Deadlocks(cluster, now)
        self._judged: dict[Ask, Explanation] = {}

    def explain(self, pod: PodFacts) -> Explanation:
        if pod.rejected and pod.complaint:
            return self._rejected(pod, pod.complaint)
        if pod.node:
            return self._scheduled(pod)
        if pod.deleting:
            return Explanation(Verdict.UNKNOWN, "It is being deleted, so no scheduler will place it.")
        if gates := pod.ask.constraints.gates:
            step = "Ask the controller that set the gate, such as Kueue, why it has not admitted the pod."
            return Explanation(Verdict.SCHEDULING_GATED, f"The scheduling gate {some(gates)} holds it.", step)
        if pod.ask not in self._judged:
            self._judged[pod.ask] = judge(Survey(self._trial, self._sites, pod.ask))
        found = self._judged[pod.ask]
        if found.verdict is Verdict.FITS:
            return self._unless_held(pod, found)
        if found.verdict.needs_room:
            found = self._deadlocks.explain(pod) or found
        if pod.nominated:
            return replace(found, details=(*found.details, f"The scheduler is making room for it on {pod.nominated}."))
        return found

    def _unless_held(self, pod: PodFacts, fits: Explanation) -> Explanation:
        """Having room is not enough when something outside the model may be in the way."""
        if doubts := self._trial.doubts(pod.ask, pod.namespace, pod.labels):
            return doubted(fits, doubts)
        if pod.complaint and Refusal.NO_REPORT in pod.complaint.message and self._reporting.isdisjoint(fits.nodes):
            summary = f"There is room on {some(fits.nodes)}, but the extender refuses a node that has no GPU report."
            step = "See why gpugate-readiness is not running there, or label the node gpugate.io/exempt=true."
            return Explanation(Verdict.WAITING_FOR_PLUGIN, summary, step, fits.nodes)
        if pod.complaint and not _is_modelled(pod.complaint):
            return doubted(fits, ("what the scheduler objects to",))
        if pod.complaint is None and pod.created and self.now - pod.created > SCHEDULER_PATIENCE:
            scheduler = pod.ask.constraints.scheduler
            summary = f"There is room on {some(fits.nodes)}, but no scheduler has looked at it."
            return Explanation(Verdict.UNKNOWN, summary, f"Check that {scheduler} is running.", fits.nodes)
        return replace(fits, next_step="Nothing: the scheduler's next try should place it.")

    def _scheduled(self, pod: PodFacts) -> Explanation:
        state, details = self._trial.states.get(pod.node), []
        if state and any(state.used[name] > state.confirmed.get(name, 0) for name, _ in pod.ask.demand.gpus):
            details.append(f"{pod.node} has fewer healthy GPUs than its pods hold; this pod may have lost one.")
        if slices := self._time_slices(pod):
            details.append(slices)
        progress = "terminating" if pod.deleting else "ready" if pod.ready else "not ready"
        step = "" if pod.ready else "It is past scheduling; `kubectl describe` shows what it is doing."
        return Explanation(Verdict.SCHEDULED, f"It is on {pod.node}, {progress}.", step, (pod.node,), {}, (*details,))

    def _rejected(self, pod: PodFacts, said: Complaint) -> Explanation:
        details = [f"The kubelet said: {said.message}"] if said.message else []
        if slices := self._time_slices(pod):
            details.append(slices)
            step = "The request is at fault, not the node: ask for 1 time slice, or for a node with whole GPUs."
        elif pod.owner:
            step = f"Its controller replaces it. If this keeps happening, check the device plugin on {pod.node}."
        else:
            step = "Nothing will replace it, since it has no controller: delete it and recreate it by hand."
        summary = f"The kubelet of {pod.node} rejected it: {said.reason}."
        return Explanation(Verdict.REJECTED, summary, step, (pod.node,), {"reason": said.reason}, (*details,))

    def _time_slices(self, pod: PodFacts) -> str:
        """A warning for a pod that asks for several, or nothing."""
        state = self._trial.states.get(pod.node)
        for name, count in pod.ask.demand.gpus:
            if count > 1 and state and state.facts and hardware.unit(state.facts, name) is hardware.Unit.TIME_SLICE:
                slots = state.facts.installed.get(name, 0)
                cards = f" on {counted(n, 'physical GPU')}" if (n := hardware.cards(state.facts, slots)) else ""
                return f"It asks for {amounts([(name, count)])}, but {pod.node} offers {slots} time slices{cards}."
        return ""


def doubted(fits: Explanation, doubts: tuple[str, ...]) -> Explanation:
    summary = f"There is room on {some(fits.nodes)}, but gpugate does not model {' or '.join(doubts)}."
    step = "The scheduler's own message says more, once it has tried the pod."
    return Explanation(Verdict.UNKNOWN, summary, step, fits.nodes, {"unmodelled": doubts})


def _is_modelled(said: Complaint) -> bool:
    """Whether the scheduler's last words name only things that we count ourselves, and so are merely out of date."""
    if said.reason == "SchedulingGated" or said.message.startswith("no nodes available"):
        return True
    tally, _, reasons = said.message.partition(" nodes are available: ")
    reasons = reasons.partition("preemption: ")[0]
    each = re.split(r"(?:^|, )\d+ ", reasons)
    known = not each[0] and all(reason.startswith(_MODELLED_REASONS) for reason in each[1:])
    return said.reason != "SchedulerError" and (known if reasons else not tally)
