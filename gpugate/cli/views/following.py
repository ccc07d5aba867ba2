"""Sees a rollout through for `gpugate unblock`, with no controller, and restores however the command ends."""

import asyncio
import signal
import time
from contextlib import suppress
from http import HTTPStatus

from gpugate.cli.listing import Listing
from gpugate.cli.options import Source
from gpugate.cli.output import show, text
from gpugate.cli.views.rollouts import rollouts_in
from gpugate.diagnosis.rollouts.assessment import Assessment, Standing
from gpugate.diagnosis.rollouts.attempts import Attempts, complaint
from gpugate.diagnosis.rollouts.kinds import Rollouts
from gpugate.diagnosis.rollouts.steps import Step
from gpugate.errors import GpugateError
from gpugate.kube.api import Api, ApiError
from gpugate.kube.events import Events
from gpugate.kube.rollouts import ROLLOUT_KINDS, nodes_of, reread
from gpugate.kube.unblocking import Unblocker

POLL_SECONDS = 1
# Between two steps the controllers pass through states that look stuck, so a verdict has to last.
SETTLE_SECONDS = 2
_SECONDS_FOR_EVENTS = 5


async def follow(source: Source, agreed: Assessment, nodes: set[str], timeout: float) -> bool:
    """True once the rollout has finished."""
    async with Api.connect(source.kubeconfig, context=source.context) as api:
        events = Events(api, "gpugate")
        posting = asyncio.create_task(events.run())
        unblocker = Unblocker(api, events, automatic=False)
        work = asyncio.create_task(_Follower(api, source, unblocker, agreed, nodes).run())
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(stop, work.cancel)
        try:
            return await asyncio.wait_for(work, timeout)
        except TimeoutError:
            _say(f"The rollout did not finish in {timeout:g} s.")
            return False
        except asyncio.CancelledError:
            raise GpugateError("interrupted; run it again to go on") from None
        finally:
            try:
                _say(await unblocker.restore(agreed.rollout.ref))
            except ApiError as error:
                raise GpugateError(f"not restored, since {error}; run this again or `gpugate cleanup`") from error
            finally:
                with suppress(TimeoutError):
                    await asyncio.wait_for(events.flushed(), _SECONDS_FOR_EVENTS)
                posting.cancel()


class _Follower:
    def __init__(self, api: Api, source: Source, unblocker: Unblocker, agreed: Assessment, nodes: set[str]) -> None:
        self._api, self._source, self._unblocker = api, source, unblocker
        self._agreed, self._nodes = agreed, nodes
        self._attempts = Attempts()
        self._said = ""
        self._stuck_since = -float("inf")

    async def run(self) -> bool:
        while True:
            started = time.monotonic()
            try:
                if (finished := await self._look()) is not None:
                    return finished
            except ApiError as error:
                if 0 < error.status < 500 and error.status not in (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS):
                    raise
                self._news(f"Trying again: {error}")
            await asyncio.sleep(max(POLL_SECONDS, time.monotonic() - started))

    async def _look(self) -> bool | None:
        """Whether it finished; None to go on."""
        seen = await reread(self._api, self._agreed.rollout, self._nodes)
        found = self._assess(seen)
        if found.verdict is not Standing.PROGRESSING and self._attempts.last and self._settled():
            # The few nodes that we follow cannot show room or a new node elsewhere.
            whole = rollouts_in(await Listing(self._api, self._source, quiet=True).read(ROLLOUT_KINDS, owners=False))
            found = self._assess(whole)
            self._nodes = nodes_of(whole, found.rollout)
            seen = await reread(self._api, found.rollout, self._nodes)
            found = self._assess(seen) if found.step else found
        if seen.should_restore(found):
            _say(await self._unblocker.restore(found.rollout.ref))
        if found.rollout.finished:
            _say("The rollout has finished.")
            return True
        if found.verdict is Standing.PROGRESSING:
            self._stuck_since = float("inf")
            self._news(found.summary)
        elif not self._settled():
            return None
        elif found.verdict is not Standing.DEADLOCKED:
            _say(f"{found.verdict}: {found.summary}")
            return found.verdict is Standing.HELD and not found.rollout.old and not found.rollout.waiting
        elif found.step:
            return await self._take(found, found.step)
        else:
            self._news(f"Waiting, since {found.hindrance}.")
        return None

    def _assess(self, seen: Rollouts) -> Assessment:
        rollout = seen.of(self._agreed.rollout.ref)
        if rollout is None or rollout.revision != self._agreed.rollout.revision:
            raise GpugateError("the workload has been edited or deleted since the plan was made")
        return seen.assess(rollout)

    def _settled(self) -> bool:
        self._stuck_since = min(self._stuck_since, time.monotonic())
        return time.monotonic() - self._stuck_since >= SETTLE_SECONDS

    async def _take(self, found: Assessment, step: Step) -> bool | None:
        if self._attempts.last is None and self._agreed.step and not step.does_the_same(self._agreed.step):
            raise GpugateError(f"the cluster has changed, and the plan would now be to {step}; run it again")
        if self._attempts.exhausted(step):
            self._unblocker.give_way(found.rollout, step)
            _say(complaint(step))
            return False
        if not self._attempts.wait(step, time.monotonic()):
            _say(await self._unblocker.take(found, step))
            self._attempts.took(step, time.monotonic())
            self._stuck_since = float("inf")
        return None

    def _news(self, words: str) -> None:
        if words != self._said:
            self._said = words
            _say(words, "dim")


def _say(words: str, style: str = "") -> None:
    if words:
        show([text(words, style)])
