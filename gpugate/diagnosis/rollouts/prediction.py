"""For `gpugate plan`: plays a change that fits at rest through its controller's rules, to see if it gets there."""

from collections.abc import Sequence
from typing import NamedTuple

from gpugate.diagnosis.fit import Trial
from gpugate.diagnosis.pods import Ask, PodFacts
from gpugate.diagnosis.rollouts.kinds import Rollouts
from gpugate.diagnosis.rollouts.rollout import Pace, Replica, gpus_in, pods_in
from gpugate.diagnosis.rollouts.room import seat
from gpugate.diagnosis.verdicts import Explanation, Verdict
from gpugate.diagnosis.wording import counted, some
from gpugate.objects import Json


class _Stuck(NamedTuple):
    holders: list[PodFacts]
    old_gpus: int
    new_replicas: int


def predict_deadlock(
    rollouts: Rollouts, manifest: Json, wanted: Sequence[tuple[Ask, int]], present: Sequence[PodFacts]
) -> Explanation | None:
    """`wanted` has the manifest's pods by size, the largest first; `present`, the pods that the workload has now."""
    cluster = rollouts.cluster
    owners = cluster.lineage(max(present, key=lambda pod: pod.gpus))
    rollout = next(filter(None, map(rollouts.of, owners)), None)
    if not (rollout and (pace := rollout.pace(manifest, wanted[0][1]))):
        return None
    total = sum(count for _, count in wanted) or 1
    shape = [wanted[0][0]] if pace.size == 1 else [ask for ask, n in wanted for _ in range(n * pace.size // total)]
    old = [each for each in rollout.new + rollout.old if not any(pod.deleting for pod in each.pods)]
    if not (gpus_in(shape) and old):
        return None
    nodes = rollouts.room.nodes_for([*shape, *old[0].shape] * 2 * min(pace.replicas, 10_000), pods_in(old))
    leaving = [pod for pod in present if pod.deleting]
    if not (stuck := _play(Trial(cluster, leaving, among=nodes), pace, old, shape)):
        return None
    in_passing, at_rest = stuck.old_gpus + stuck.new_replicas * gpus_in(shape), pace.replicas * gpus_in(shape)
    summary = (
        f"Going from {len(old)} x {gpus_in(old[0].shape)} to {pace.replicas} x {gpus_in(shape)} needs "
        f"{counted(in_passing, 'GPU')} in passing and {at_rest:,} at rest. It will deadlock unless capacity is added: "
        "the new pods need what the old ones hold, and the old ones stay until the new ones are ready."
    )
    return Explanation(
        Verdict.ROLLOUT_DEADLOCK,
        summary,
        pace.advice,
        tuple(sorted({pod.node for pod in stuck.holders})),
        {"gpusInPassing": in_passing, "gpusAtRest": at_rest},
        (
            f"Held by {some([pod.name for pod in stuck.holders])}.",
            "Without spare GPUs, a replica is down from when its old pod stops until the new one is ready.",
        ),
    )


def _play(trial: Trial, pace: Pace, present: Sequence[Replica], shape: Sequence[Ask]) -> _Stuck | None:
    """Every pod that gets a node is taken to become ready. Old replicas go from the front of the list."""
    old = [[(pod.node, pod.ask) for pod in each.pods if pod.placed] for each in present]
    while pace.old_count is not None and len(old) < pace.old_count:  # The added old pods take any free GPUs first.
        old.append([(node, ask) for ask in present[0].shape for node in trial.place(ask)])
    old.sort(key=bool)
    running, going = 0, 0 if pace.old_count is None else len(old) - pace.old_count
    while True:
        for node, ask in (pod for replica in old[:going] for pod in replica):
            trial.release(node, ask.demand)
        del old[:going]
        wanted = pace.wanted(len(old))
        while running < wanted and seat(trial, shape):
            running += 1
        going = pace.may_go(len(old), running, wanted - running)
        if not old or (going <= 0 and running >= wanted):
            return None
        if going <= 0:
            held = [ask for replica in old for _, ask in replica]
            holders = [pod for pod in pods_in(present) if pod.placed and pod.gpus]
            return _Stuck(holders, gpus_in(held), wanted) if held else None
