"""Notices that our steps are being undone, by a GitOps tool or an operator, so that we do not fight it."""

from dataclasses import dataclass

from gpugate.diagnosis.rollouts.steps import Step

MOST_REVERTS = 2
FIRST_PAUSE, LONGEST_PAUSE = 300, 6 * 3600
_SHORT_PAUSE = 5


@dataclass
class Attempts:
    """The steps taken for one revision of one workload."""

    last: Step | None = None
    when: float = 0.0
    reverts: int = 0

    def repeats(self, step: Step) -> bool:
        """Whether the last step has been undone, or had no effect."""
        if self.last is None:
            return False
        edit, earlier = step.edit, self.last.edit
        if edit and earlier:
            return (edit.target, edit.before) == (earlier.target, earlier.before)
        return any(pod.name == other.name for pod in step.deletes for other in self.last.deletes)

    def exhausted(self, step: Step) -> bool:
        return self.repeats(step) and self.reverts >= MOST_REVERTS

    def wait(self, step: Step, now: float) -> float:
        """Seconds until the step may be taken."""
        if not self.repeats(step):
            return 0
        long = min(LONGEST_PAUSE, FIRST_PAUSE << max(0, self.reverts - MOST_REVERTS))
        return max(0, self.when + (long if self.exhausted(step) else _SHORT_PAUSE) - now)

    def took(self, step: Step, now: float) -> None:
        self.reverts += self.repeats(step)
        self.last, self.when = step, now


def complaint(step: Step) -> str:
    return (
        f"Something keeps reverting the change ({step}), so gpugate backs off. "
        "Make the change in the tool or operator that owns this workload."
    )
