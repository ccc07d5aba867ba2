"""Turns a seed into rounds of faults. Nothing here looks at a cluster, so both sides are dealt the same."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import count
from random import Random
from typing import NamedTuple

NODE_NAMES = tuple(f"gpu-{number}" for number in range(1, 8))
GPUS = 8
# Most of a fault's time goes on waiting for the kubelet's next status write, so a round strikes several nodes.
STRUCK_NODES = 5
# One round in this many leaves the control plane and our processes alone.
PLAIN_ROUND = 4


class Kind(StrEnum):
    PLUGIN_KILL = "plugin kill"
    UNHEALTHY_GPUS = "unhealthy GPUs"
    KUBELET_RESTART = "kubelet restart"
    REBOOT = "reboot"
    TAINT_WRITERS = "competing taint writers"
    DAEMON_KILL = "daemon kill"
    EXTENDER_KILL = "extender kill"
    CONTROLLER_KILL = "controller kill"
    API_RESTART = "API server restart"
    EXPIRED_WATCH = "expired watch"
    SILENT_WATCH = "silent watch"
    ROTATED_TOKEN = "rotated token"


# Seconds from the end of a fault until every check must hold. docs/chaos.md says what each is made of.
NODE_LIMITS = {
    Kind.PLUGIN_KILL: 30,
    Kind.UNHEALTHY_GPUS: 30,
    Kind.KUBELET_RESTART: 30,
    Kind.REBOOT: 30,
    Kind.TAINT_WRITERS: 20,
}
CONTROL_LIMITS = {
    Kind.DAEMON_KILL: 20,
    Kind.EXTENDER_KILL: 20,
    Kind.CONTROLLER_KILL: 20,
    Kind.API_RESTART: 30,
    Kind.EXPIRED_WATCH: 30,
    Kind.SILENT_WATCH: 75,
    Kind.ROTATED_TOKEN: 30,
}
LIMITS = NODE_LIMITS | CONTROL_LIMITS


class Fault(NamedTuple):
    kind: Kind
    node: str  # Of the control faults, only a daemon kill has a use for it.
    at: float  # Seconds into its round.
    lasts: float
    seed: int  # For the choices that are left: how many GPUs, which taints, what arrives after it.

    @property
    def on_node(self) -> bool:
        return self.kind in NODE_LIMITS


def rounds(seed: int, faults: int) -> Iterator[list[Fault]]:
    """Each round has faults on different nodes, and at most one control fault, which comes first."""
    random = Random(seed)
    on_nodes = _deal(random, [*NODE_LIMITS, Kind.PLUGIN_KILL, Kind.UNHEALTHY_GPUS])
    control = _deal(random, list(CONTROL_LIMITS))

    def fault(kind: Kind, node: str, latest: float, longest: float) -> Fault:
        at, lasts = round(random.uniform(0, latest), 2), round(random.uniform(1, longest), 2)
        return Fault(kind, node, at, lasts, random.getrandbits(32))

    for number in count(1):
        if faults <= 0:
            return
        struck = random.sample(NODE_NAMES, STRUCK_NODES)
        dealt = [fault(next(on_nodes), node, 5, 12) for node in struck]
        if number % PLAIN_ROUND:
            # A daemon is killed while it has a fault to deal with, but not one that kills it anyway.
            node = next(each.node for each in dealt if each.kind is not Kind.REBOOT)
            dealt.insert(0, fault(next(control), node, 8, 5))
        yield dealt[:faults]
        faults -= len(dealt)


def _deal(random: Random, deck: Sequence[Kind]) -> Iterator[Kind]:
    """From a shuffled deck, so that a short run meets as many kinds as it can."""
    while True:
        yield from random.sample(deck, len(deck))
