"""Names each deadlock once it has lasted, and queues the workloads that have opted in to being unblocked."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from controller.context import Context
from gpugate.diagnosis.rollouts.assessment import Assessment, Standing
from gpugate.diagnosis.rollouts.attempts import Attempts
from gpugate.diagnosis.rollouts.explaining import remedies
from gpugate.diagnosis.rollouts.kinds import Rollouts, is_gpu_rollout
from gpugate.diagnosis.rollouts.originals import is_marked
from gpugate.kube.api import ApiError
from gpugate.kube.retry import RetryQueue
from gpugate.kube.rollouts import nodes_of, reread
from gpugate.kube.unblocking import Unblocker
from gpugate.objects import Ref
from gpugate.service import run_together
from gpugate.telemetry.metrics import Sample, gauge, meter

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60
PASS_SECONDS = 1
# Once a rollout is known to need help, a later round waits only for the controllers to settle.
NEXT_ROUND_SECONDS = 3
_SLICE_SECONDS = 0.005  # The admission guard shares the event loop.
_REST_FACTOR = 9

_steps = meter.create_counter("gpugate_rollout_unblock_steps", description="Steps taken to unblock rollouts")


@dataclass
class _Case:
    """What the leader remembers of one revision's rollout. All that must outlive it is on the workload."""

    found: Assessment
    nodes: set[str] = field(default_factory=set)
    since: float | None = None  # When it was first seen deadlocked, without a break since.
    named: bool = False
    attempts: Attempts = field(default_factory=Attempts)
    said: set[str] = field(default_factory=set)


class RolloutPatrol:
    def __init__(self, context: Context, patience: float, *, unblock: bool) -> None:
        self._context, self._patience, self._unblock = context, patience, unblock
        self._unblocker = Unblocker(context.api, context.events, automatic=True)
        # One worker, so that two rollouts never count on the same free GPUs.
        self._queue = RetryQueue("unblocking", self._tend, workers=1)
        self._cases: dict[Ref, _Case] = {}
        gauge("gpugate_rollout_deadlocked", "1 for each rollout that has been deadlocked too long")(self._deadlocked)

    async def run(self) -> None:
        try:
            await run_together(self._queue.run(), self._patrol())
        finally:
            self._cases = {}

    async def _patrol(self) -> None:
        while True:
            busy = 0.0 if self._context.problem() else await self._pass()
            await asyncio.sleep(max(PASS_SECONDS, _REST_FACTOR * busy))

    async def _pass(self) -> float:
        """Returns the time that it kept the event loop for."""
        cluster, busy, started = self._context.cluster, 0.0, time.perf_counter()
        seen, cases = Rollouts(cluster, time.time()), {}
        anyone_waits = any(pod.gpus for pod in cluster.waiting.values())
        for kind, body in list(seen.bodies()):
            if not (anyone_waits or self._cases or is_marked(body)):
                continue
            try:
                rollout = kind(seen.census, body)
                if is_marked(body) or is_gpu_rollout(rollout):
                    cases[rollout.ref] = self._review(seen, seen.assess(rollout))
            except (KeyError, TypeError, ValueError, AttributeError) as error:  # A CRD's schema may allow anything.
                log.warning("cannot judge %s %s: %r", kind.KIND, body["metadata"]["name"], error)
            if (spent := time.perf_counter() - started) > _SLICE_SECONDS:
                await asyncio.sleep(0)
                busy, started = busy + spent, time.perf_counter()
        self._cases = cases
        return busy + time.perf_counter() - started

    def _review(self, seen: Rollouts, found: Assessment) -> _Case:
        rollout, now = found.rollout, time.monotonic()
        case = self._cases.get(rollout.ref)
        if case is None or case.found.rollout.revision != rollout.revision:
            case = self._cases[rollout.ref] = _Case(found)
        case.found = found
        case.since = (case.since or now) if found.verdict is Standing.DEADLOCKED else None
        if self._is_due(case) and not case.named:
            case.named = True
            words = (found.summary, found.needs, found.fix.advice if found.fix else "", *remedies(found))
            self._context.events.post(rollout.ref, "RolloutDeadlock", " ".join(words), warning=True)
        if self._may_step(seen, case) or self._may_restore(seen, found):
            case.nodes = nodes_of(seen, rollout)
            self._queue.add(rollout.ref)
        return case

    def _is_due(self, case: _Case) -> bool:
        patience = min(self._patience, NEXT_ROUND_SECONDS) if case.attempts.last else self._patience
        return case.since is not None and time.monotonic() - case.since >= patience

    def _may_restore(self, seen: Rollouts, found: Assessment) -> bool:
        return self._unblock and not self._context.api.dry_run and seen.should_restore(found)

    def _may_step(self, seen: Rollouts, case: _Case) -> bool:
        found, step = case.found, case.found.step
        if not (self._is_due(case) and seen.opted_in(found.rollout)):
            return False
        if step is None or not self._unblock:
            why = found.hindrance or "the controller runs with --no-unblock-rollouts (Helm: controller.unblockRollouts)"
            self._say_once(case, "UnblockWithheld", f"Not unblocking: {why}.")
            return False
        if self._context.api.dry_run:
            return case.attempts.last is None
        if case.attempts.exhausted(step) and "reverted" not in case.said:
            case.said.add("reverted")
            self._unblocker.give_way(found.rollout, step)
        return not case.attempts.wait(step, time.monotonic())

    async def _tend(self, ref: Ref) -> None:
        if not (case := self._cases.get(ref)):
            return
        try:
            await self._act(case)
        except ApiError as error:
            if error.status in (400, 403, 422):
                self._say_once(case, "UnblockFailed", f"Cannot unblock or restore: {error}")
            raise

    async def _act(self, case: _Case) -> None:
        """Only what both the watches and a direct read call for is done."""
        ref = case.found.rollout.ref
        fresh = await reread(self._context.api, case.found.rollout, case.nodes)
        if not (rollout := fresh.of(ref)):
            return
        found = fresh.assess(rollout)
        if self._may_restore(fresh, found):
            await self._unblocker.restore(ref)
        elif found.step and found.step.does_the_same(case.found.step) and self._may_step(fresh, case):
            await self._unblocker.take(found, found.step)
            case.attempts.took(found.step, time.monotonic())
            _steps.add(1, {"kind": ref.kind})

    def _say_once(self, case: _Case, reason: str, words: str) -> None:
        if reason not in case.said:
            case.said.add(reason)
            self._context.events.post(case.found.rollout.ref, reason, words, warning=True)

    def _deadlocked(self) -> Iterable[Sample]:
        due = [ref for ref, case in self._cases.items() if case.named and case.since is not None]
        return [(1, {"namespace": ref.namespace, "kind": ref.kind, "name": ref.name}) for ref in due]
