"""What must be shown before an old pod is taken. It serves traffic, and undoing the step does not bring it back."""

from collections.abc import Sequence

from gpugate import names
from gpugate.diagnosis.budgets import Budgets
from gpugate.diagnosis.pods import Ask, PodFacts
from gpugate.diagnosis.rollouts.rollout import Rollout, pods_in
from gpugate.diagnosis.rollouts.room import Room
from gpugate.diagnosis.rollouts.steps import Step
from gpugate.diagnosis.wording import counted, some


def hindrance(rollout: Rollout, step: Step, needs: Sequence[Sequence[Ask]], room: Room, budgets: Budgets) -> str:
    """Why the step must not be taken now, or nothing. `needs` has what each waiting replica still lacks."""
    if not room.cluster.sees_all_pods:
        return "pods in namespaces that could not be read may take the room"
    if not (seated := [asks for asks in needs if room.fits(asks, step.victims)]):
        return "the pods that it would remove do not make enough room"
    if not room.fits(still_to_place(rollout), pods_in(rollout.old)):
        return f"its {counted(rollout.replicas, 'new replica')} would not all fit even with every old pod gone"
    if doubt := _doubt(rollout, step, room):
        return doubt
    # An unready pod is no part of what a budget protects.
    if broken := budgets.broken_by([pod for pod in step.victims if pod.ready]):
        return f"the disruption budget {some(broken)} does not allow it"
    own = {pod.uid for pod in (*rollout.waiting, *step.victims)}
    if rival := room.rival(seated[0], step.victims, own, ahead_of=rollout.waiting):
        return f"{rival.namespace}/{rival.name} is ahead in the scheduler's queue and would take the room"
    return ""


def still_to_place(rollout: Rollout) -> list[Ask]:
    """The pods that need a node before the rollout is over. Surge replicas do not."""
    partly = sorted((each.needs for each in rollout.new), key=len)[: rollout.replicas]
    return [*(ask for asks in partly for ask in asks), *rollout.shape * (rollout.replicas - len(partly))]


def cost(rollout: Rollout, victims: Sequence[PodFacts]) -> str:
    gone = {pod.uid for pod in victims}
    serving = [each for each in rollout.old + rollout.kept + rollout.new if each.ready]
    left = sum(each.pods[0].uid not in gone for each in serving)
    if left == len(serving):
        return "None: the old pods that go are not serving."
    if left:
        return f"No outage: {left} of the {len(serving)} ready replicas serve until a new one is ready."
    return "An outage: nothing serves from when the old pod stops until a new one is ready."


def _doubt(rollout: Rollout, step: Step, room: Room) -> str:
    """A rule that is not modelled is trusted only where the old pods already run under it."""
    pod, trial = rollout.waiting[0], room.trial((), step.victims)
    scheduler = pod.ask.constraints.scheduler
    if scheduler == names.SCHEDULER and any(not (facts.report or facts.exempt) for facts, _ in trial.nodes):
        return "the extender refuses a node that has no GPU report"
    if pod.complaint is None and all(each.ask.constraints.scheduler != scheduler for each in step.victims):
        return f"the scheduler {scheduler} has not looked at the new pod, and may not be running"
    new, old = (
        {rule for each in pods for rule in trial.doubts(each.ask, each.namespace, each.labels)}
        for pods in (rollout.waiting, step.victims)
    )
    said = pod.complaint.message if pod.complaint else ""
    short_of_room = "Insufficient " in said or "anti-affinity" in said or "free ports" in said
    if new and (new - old or rollout.rules_changed or not short_of_room):
        return f"gpugate does not model {some(sorted(new - old or new))}, so it cannot show that the new pod would run"
    return ""
