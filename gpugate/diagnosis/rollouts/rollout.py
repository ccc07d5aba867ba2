"""What an adapter tells the shared reasoning about one workload. A new kind is one subclass, listed in `kinds`."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

from gpugate.diagnosis.pods import Ask, PodFacts
from gpugate.diagnosis.rollouts.census import Census
from gpugate.diagnosis.rollouts.steps import Step, values_at
from gpugate.diagnosis.rollouts.templates import changes
from gpugate.objects import Json, Ref, labels, owner

# Whether some waiting replica would fit once these pods had gone.
Frees = Callable[[Sequence[PodFacts]], bool]


class Replica(NamedTuple):
    """Pods that serve only together: one pod, or a LeaderWorkerSet's group."""

    pods: tuple[PodFacts, ...]
    unborn: tuple[Ask, ...] = ()  # Members that are made only once the others run.

    @property
    def needs(self) -> tuple[Ask, ...]:
        return (*(pod.ask for pod in self.pods if pod.waiting), *self.unborn)

    @property
    def ready(self) -> bool:
        return not self.unborn and all(pod.ready and not pod.deleting for pod in self.pods)

    @property
    def waiting(self) -> bool:
        return any(pod.waiting for pod in self.pods)

    @property
    def shape(self) -> tuple[Ask, ...]:
        return (*(pod.ask._replace(nominee="") for pod in self.pods), *self.unborn)


class Fix(NamedTuple):
    """What a person would do."""

    advice: str
    commands: tuple[str, ...] = ()


class Pace(NamedTuple):
    """How a controller would carry out a change that has not been applied yet."""

    replicas: int
    # From the counts of old replicas left, and of new ones that run and that wait: how many new ones there should
    # be, and how many old ones may go now.
    wanted: Callable[[int], int]
    may_go: Callable[[int, int, int], int]
    advice: str
    old_count: int | None = None  # What the old revision is scaled to first.
    size: int = 1  # Pods in a replica.


class Rollout(ABC):
    """Subclasses fill in the attributes from the census."""

    GROUP: ClassVar[str]
    KIND: ClassVar[str]

    def __init__(self, census: Census, body: Json) -> None:
        self.census, self.body = census, body
        self.ref = Ref.to(body["apiVersion"], body["kind"], body)
        self.revision = ""  # The one being rolled out.
        self.replicas = 0  # New replicas at rest.
        self.new: list[Replica] = []
        self.old: list[Replica] = []  # Those that the rollout is to replace.
        self.kept: list[Replica] = []  # Old ones that the user holds on to.
        self.held = ""  # How the user has stopped it.

    @classmethod
    def covers(cls, body: Json) -> bool:
        return True

    @abstractmethod
    def moving(self) -> str:
        """Why an old replica will go with no help, or nothing."""

    @abstractmethod
    def step(self, frees: Frees) -> Step | str:
        """The smallest step that makes room, or why there is none. All the old pods together do make room."""

    @abstractmethod
    def fix(self, step: Step | None) -> Fix: ...

    def pace(self, manifest: Json, pods: int) -> Pace | None:
        """None when the manifest, which asks for `pods` pods, starts no rollout that could stick."""
        return None

    def changed_by(self, manifest: Json, template: str = "template") -> bool:
        """Whether it makes a new revision. It is the workload's own manifest, or that of the InferenceService above."""
        if manifest["kind"] == self.KIND:
            return changes(manifest["spec"][template], self.body["spec"][template])
        top = self.census.cluster.record(self.lineage[-1])
        return changes(predictor(manifest), predictor(top and top.body))

    @property
    def component(self) -> str:
        """The part of an InferenceService that KServe made this workload for."""
        return labels(self.body).get("component", "predictor")

    @property
    def under_way(self) -> bool:
        return bool(self.old or self.kept)

    @property
    def finished(self) -> bool:
        return not self.old and sum(replica.ready for replica in self.new) >= self.replicas

    @property
    def needs_our_edit(self) -> bool:
        return not self.finished

    @property
    def rules_changed(self) -> bool:
        """Whether the new pods are known to differ from the old in a scheduling rule that is not modelled."""
        return False

    @property
    def lineage(self) -> list[Ref]:
        """The workload and its owners. The last is where a lasting fix belongs."""
        return [self.ref, *self.census.cluster.owners(owner(self.body))]

    @property
    def waiting(self) -> list[PodFacts]:
        return [pod for pod in pods_in(self.new) if pod.waiting]

    @property
    def holders(self) -> list[PodFacts]:
        return [pod for pod in pods_in(self.old + self.kept) if pod.placed and pod.gpus]

    @property
    def shape(self) -> tuple[Ask, ...]:
        return self.new[0].shape if self.new else ()

    @property
    def unseen_edit(self) -> bool:
        generation = self.body["metadata"].get("generation", 0)
        return bool(self.body.get("status", {}).get("observedGeneration", generation) < generation)


def predictor(inference_service: Json | None) -> Json:
    return values_at(inference_service, ("spec", "predictor"))


def pods_in(replicas: Iterable[Replica]) -> list[PodFacts]:
    return [pod for replica in replicas for pod in replica.pods]


def singly(pods: Iterable[PodFacts]) -> list[Replica]:
    return [Replica((pod,)) for pod in sorted(pods, key=lambda pod: pod.name)]


def gpus_in(asks: Iterable[Ask]) -> int:
    return sum(count for ask in asks for _, count in ask.demand.gpus)


def fewest(order: Sequence[Replica], frees: Frees) -> Sequence[Replica]:
    """The shortest start of `order` that makes room; all of it if none does."""
    return order[: bisect_left(range(len(order)), True, lo=1, key=lambda count: frees(pods_in(order[:count])))]


def scaled(value: int | str, replicas: int, *, up: bool) -> int:
    """A maxSurge, which rounds up, or a maxUnavailable, which rounds down."""
    if isinstance(value, str) and value.endswith("%"):
        return (math.ceil if up else math.floor)(int(value[:-1]) * replicas / 100)
    return int(value)
