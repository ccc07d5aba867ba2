"""Plays one round on one side, and holds each of its faults to the time stated for its kind."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.chaos.checks import NO_ANSWER, Check, Finding, audit
from benchmarks.chaos.control_faults import Sign, strike_control
from benchmarks.chaos.node_faults import NODE_FAULTS
from benchmarks.chaos.schedule import LIMITS, Fault
from benchmarks.chaos.side import Side

AUDIT_PAUSE_SECONDS = 0.5


@dataclass
class Outcome:
    fault: Fault
    began: float = 0  # On the wall clock, like a pod's start time.
    ended: float | None = None
    sign: Sign | None = None
    recovery: float | None = None  # Seconds from its end until every check held.
    failures: list[Finding] = field(default_factory=list)  # What still did not hold when its time was up.

    @property
    def judged(self) -> bool:
        return self.recovery is not None or bool(self.failures)


async def play_round(side: Side, faults: Sequence[Fault]) -> list[Outcome]:
    outcomes = [Outcome(fault) for fault in faults]
    async with asyncio.TaskGroup() as tasks:
        for outcome in outcomes:
            tasks.create_task(_strike(side, outcome))
        while not all(outcome.judged for outcome in outcomes):  # Every strike ends or raises, and then has a deadline.
            await asyncio.sleep(AUDIT_PAUSE_SECONDS)
            await _judge(side, outcomes)
    return outcomes


async def _strike(side: Side, outcome: Outcome) -> None:
    fault = outcome.fault
    await asyncio.sleep(fault.at)
    outcome.began = time.time()
    if fault.on_node:
        await NODE_FAULTS[fault.kind](side, side.hosts[fault.node], fault)
    else:
        outcome.sign = await strike_control(side, fault)
    outcome.ended = time.monotonic()


async def _judge(side: Side, outcomes: list[Outcome]) -> None:
    """A fault answers for the whole cluster, less the nodes that have another fault.

    A control fault reaches every node, so the others in its round are judged after it, and by the later deadline.
    """
    control = [each for each in outcomes if not each.fault.on_node]
    due = [each for each in outcomes if each.ended and not each.judged]
    if not due or not all(each.ended for each in control):
        return
    unmet = [finding for each in control for finding in await _unmet(each)]
    asked = time.monotonic()
    findings = unmet or await audit(side)
    for outcome in due:
        others = {each.fault.node for each in outcomes if each.fault.on_node and each is not outcome}
        own = [finding for finding in findings if finding.node not in others]
        deadline = max((each.ended or 0) + LIMITS[each.fault.kind] for each in (outcome, *control))
        if asked > deadline:
            outcome.failures = own or [Finding(Check.RECOVERY, "", "the checks held only after the deadline")]
        elif not own:
            outcome.recovery = asked - (outcome.ended or 0)


async def _unmet(outcome: Outcome) -> list[Finding]:
    """A sign that has been seen once is not asked for again."""
    try:
        details = await outcome.sign() if outcome.sign else []
    except NO_ANSWER as error:
        details = [repr(error)]
    if not details:
        outcome.sign = None
    return [Finding(Check.RECOVERY, "", detail) for detail in details]
