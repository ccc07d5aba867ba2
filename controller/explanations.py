"""Puts the verdict of `gpugate why` on each waiting GPU pod, as one event, and again only when it changes.

The events are also the memory of what was said. A note on the pod would make the scheduler try it again.
"""

import asyncio
import time

from controller.context import Context
from gpugate.diagnosis.pods import PodFacts
from gpugate.diagnosis.verdicts import Verdict
from gpugate.diagnosis.why import SCHEDULER_PATIENCE, Explainer
from gpugate.kube.resources import EVENTS
from gpugate.kube.retry import RetryQueue

# Changes come in bursts, and most new pods are placed well within this time.
SETTLE_SECONDS = 2
_MOST_EVENTS_A_ROUND = 50
# After a round, the process is left alone for this many times as long as the round took.
_REST_FACTOR = 9
_ALL = "waiting pods"


class Explanations:
    def __init__(self, context: Context, component: str) -> None:
        self._context, self._cluster, self._component = context, context.cluster, component
        self._queue = RetryQueue("explain", self._round, workers=1)
        self._said: dict[str, str] | None = None  # By pod UID; None until this term has read the events.
        self._pause: float = SETTLE_SECONDS
        self._cluster.listeners.append(self._changed)
        self._cluster.index.listeners.append(self._changed)

    async def run(self) -> None:
        self._said = None
        self._changed()
        await self._queue.run()

    def _changed(self, *_what: object) -> None:
        if self._cluster.waiting:
            self._queue.add_after(_ALL, self._pause)

    async def _round(self, _key: str) -> float | None:
        if self._context.problem():
            return SETTLE_SECONDS
        said = await self._recall() if self._said is None else self._said
        self._said = said = {uid: verdict for uid, verdict in said.items() if uid in self._cluster.waiting}
        if not (pods := [pod for pod in self._cluster.waiting.values() if pod.gpus]):
            return None
        started, explainer = time.process_time(), Explainer(self._cluster, time.time())
        posted, again = 0, None
        for pod in pods:
            await asyncio.sleep(0)  # The admission guard shares this loop.
            if self._cluster.waiting.get(pod.uid) is not pod:
                continue
            found = explainer.explain(pod)
            if found.verdict in (Verdict.FITS, Verdict.UNKNOWN) and _scheduler_may_yet_come(pod, explainer.now):
                again = SCHEDULER_PATIENCE
            elif found.verdict not in (Verdict.FITS, said.get(pod.uid)):
                said[pod.uid] = found.verdict
                message, warning = f"{found.summary} {found.next_step}", found.verdict is not Verdict.SCHEDULING_GATED
                self._context.events.post(pod.ref, found.verdict, message.strip(), warning=warning)
                if (posted := posted + 1) == _MOST_EVENTS_A_ROUND:
                    break
        self._pause = max(SETTLE_SECONDS, _REST_FACTOR * (time.process_time() - started))
        return self._pause if posted == _MOST_EVENTS_A_ROUND else again

    async def _recall(self) -> dict[str, str]:
        """The last verdict that any replica posted on each pod."""
        ours = f"involvedObject.kind=Pod,reportingComponent={self._component}"
        verdicts = set(Verdict)
        said: dict[str, str] = {}
        # The list is in order of name, and a name ends in the time at which the event was posted.
        async for page in self._context.api.pages(EVENTS.path(), fieldSelector=ours):
            said |= {
                each["involvedObject"]["uid"]: each["reason"] for each in page["items"] if each["reason"] in verdicts
            }
        return said


def _scheduler_may_yet_come(pod: PodFacts, now: float) -> bool:
    return pod.complaint is None and now - pod.created <= SCHEDULER_PATIENCE
