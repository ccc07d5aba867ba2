"""Keeps tables equal to what the API server holds, and knows when it cannot vouch for them."""

import asyncio
import itertools
import logging
import random
import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, TypeVar
from weakref import WeakSet

from gpugate.kube.api import Api, ApiError
from gpugate.kube.resources import Resource
from gpugate.kube.retry import retrying
from gpugate.objects import Json
from gpugate.table import Relist, Table
from gpugate.telemetry.metrics import Sample, gauge, meter

# The server ends each watch within this time, so even a quiet cluster is heard from. Past the margin, the
# connection has been dropped without a reset.
WATCH_SECONDS = 45
SILENCE_MARGIN = 10
# A view outlives its connection by this long, which covers a reconnect or the gap between two pages.
GRACE_SECONDS = 10
_EVENTS_IN_A_ROW = 8  # Reading from a full buffer never gives other tasks a turn.

T = TypeVar("T")

log = logging.getLogger(__name__)
_running: WeakSet["ListWatch"] = WeakSet()
_expiries = meter.create_counter("gpugate_watch_expiries", description="Answers of 410, each of which costs a new list")


class ListWatch:
    def __init__(
        self, api: Api, resource: Resource, *tables: Table[Any], namespace: str = "", fields: str = "", labels: str = ""
    ) -> None:
        self.resource = resource
        self.synced = asyncio.Event()
        self._api, self._tables = api, tables
        self._path = resource.path(namespace=namespace)
        self._selectors = {key: value for key, value in (("fieldSelector", fields), ("labelSelector", labels)) if value}
        self._version = ""
        self._last_contact = time.monotonic()
        self._fresh_until = 0.0
        self._error = "the first list is under way"

    @property
    def fresh(self) -> bool:
        return not self.problem

    @property
    def problem(self) -> str:
        """Why the tables cannot be trusted, or nothing."""
        if time.monotonic() < self._fresh_until:
            return ""
        return f"no current view of {self.resource.plural}: {self._error}"

    async def run(self) -> None:
        _running.add(self)
        try:
            while True:
                async for attempt in retrying("watch", self.resource.plural, cap=8):
                    with attempt:
                        await self._follow()
        finally:
            _running.discard(self)  # A watch that was stopped is not a stale one.

    async def _follow(self) -> None:
        """Returns, which resets the back-off, only after a watch that lasted."""
        started, resuming = None, bool(self._version)
        try:
            if not resuming:
                await self._relist()
            started = time.monotonic()
            await self._watch()
            raise ApiError(0, "the API server closed the watch at once")
        except Exception as error:
            status = error.status if isinstance(error, ApiError) else None
            # Besides 410: a version from the future (504, after a restore), or an event that we failed to apply.
            if status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT, None):
                self._version = ""
            if status == HTTPStatus.GONE:
                _expiries.add(1, {"resource": self.resource.plural})
            self._fresh_until = min(self._fresh_until, time.monotonic() + GRACE_SECONDS)
            if status == HTTPStatus.GONE and resuming:
                # A server that has restarted says this first. It is back, so the outage's long pause would be wasted.
                await self._follow()
            elif started is None or time.monotonic() - started < 1 or status is None:
                self._error = str(error)
                raise

    async def _relist(self) -> None:
        relists = [Relist(table) for table in self._tables]
        async for page in self._api.pages(self._path, **self._selectors):
            for relist in relists:
                for obj in page["items"]:
                    relist.set(obj["metadata"]["uid"], self._row(relist.table, obj))
            if self.fresh:  # The old view is served while its successor arrives; a stale one is not revived.
                self._heard(GRACE_SECONDS)
        for relist in relists:
            relist.commit()
        self._version = page["metadata"]["resourceVersion"]
        self._heard(GRACE_SECONDS)
        self.synced.set()

    async def _watch(self) -> None:
        seconds = random.randint(WATCH_SECONDS * 2 // 3, WATCH_SECONDS)
        silence = seconds + SILENCE_MARGIN
        params = {"resourceVersion": self._version, "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        loop = asyncio.get_running_loop()
        async with self._api.watch(self._path, silence, **params, **self._selectors) as events:
            # A 200 alone proves nothing, since an expired version is reported inside the stream.
            established = loop.call_later(0.5, self._heard, silence)
            try:
                turns = itertools.cycle(range(_EVENTS_IN_A_ROW))
                async for event in events:
                    self._apply(event["type"], event["object"])
                    self._heard(silence)
                    if not next(turns):
                        await asyncio.sleep(0)
            finally:
                established.cancel()

    def _apply(self, change: str, obj: Json) -> None:
        if change == "ERROR":
            raise ApiError(obj.get("code", 0), f"the API server ended the watch: {obj.get('message', '')}")
        if change != "BOOKMARK":
            for table in self._tables:
                table.set(obj["metadata"]["uid"], None if change == "DELETED" else self._row(table, obj))
        self._version = obj["metadata"]["resourceVersion"]

    def _row(self, table: Table[T], obj: Json) -> T | None:
        try:
            return table.parse(obj)
        except Exception:  # Anyone who may create an object could otherwise blind us to all the others.
            log.exception("left out %s, which cannot be read", self.resource.path_of(obj))
            return None

    def _heard(self, good_for: float) -> None:
        self._last_contact = time.monotonic()
        self._fresh_until = self._last_contact + good_for
        self._error = "the API server has gone silent"


@gauge("gpugate_watch_last_contact_seconds", "Seconds since the API server was last heard on a watch")
def _contact_ages() -> Iterable[Sample]:
    return [(time.monotonic() - watch._last_contact, {"resource": watch.resource.plural}) for watch in list(_running)]


@gauge("gpugate_watch_fresh", "1 while the view of a resource is current")
def _freshness() -> Iterable[Sample]:
    return [(int(watch.fresh), {"resource": watch.resource.plural}) for watch in list(_running)]
