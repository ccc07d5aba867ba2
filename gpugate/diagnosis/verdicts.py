"""The answers that `why` and `plan` give. The verdicts' names are public: never rename one."""

from dataclasses import dataclass, field
from enum import StrEnum

from gpugate.objects import Json


class Verdict(StrEnum):
    SCHEDULED = "Scheduled"
    FITS = "Fits"
    FULL = "Full"
    FRAGMENTED = "Fragmented"
    NEVER_FITS = "NeverFits"
    DEGRADED = "Degraded"
    WAITING_FOR_PLUGIN = "WaitingForPlugin"
    QUARANTINED = "Quarantined"
    WRONG_RESOURCE = "WrongResource"
    SHORT_OF_CPU_OR_MEMORY = "ShortOfCpuOrMemory"
    CONSTRAINED = "Constrained"
    SCHEDULING_GATED = "SchedulingGated"
    REJECTED = "Rejected"
    ROLLOUT_DEADLOCK = "RolloutDeadlock"
    UNKNOWN = "Unknown"

    @property
    def needs_room(self) -> bool:
        """Other pods leaving would cure it."""
        return self in (Verdict.FULL, Verdict.FRAGMENTED, Verdict.SHORT_OF_CPU_OR_MEMORY)

    @property
    def is_final(self) -> bool:
        """No amount of waiting cures it on these nodes."""
        return self in (Verdict.NEVER_FITS, Verdict.WRONG_RESOURCE, Verdict.CONSTRAINED, Verdict.ROLLOUT_DEADLOCK)


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict
    summary: str  # One sentence, with the numbers.
    next_step: str = ""
    nodes: tuple[str, ...] = ()  # Those that the summary is about, the most telling first.
    numbers: Json = field(default_factory=dict)
    details: tuple[str, ...] = ()
