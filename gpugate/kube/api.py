"""Requests to the API server, as plain JSON over kubernetes-asyncio's session.

The library's raw mode has no timeout and does not raise on an error status; both are added here, once.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from copy import copy
from enum import StrEnum
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Self

import aiohttp
import orjson
from yarl import URL

from gpugate.errors import GpugateError
from gpugate.kube.credentials import Credentials, load_credentials
from gpugate.kube.library import RESTClientObject
from gpugate.kube.slices import slices
from gpugate.objects import Json

REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=10)
LIST_TIMEOUT = aiohttp.ClientTimeout(total=65, sock_connect=10)
PAGE_SIZE = 500


class ApiError(GpugateError):
    """The API server refused a request. The status is 0 when it never answered."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"


class Api:
    def __init__(self, credentials: Credentials, reload: Callable[[], Awaitable[Credentials]], dry_run: bool) -> None:
        self._configuration, self.namespace = credentials
        self._reload = reload
        self._transport = RESTClientObject(self._configuration)
        self._fence: Callable[[], None] = lambda: None
        self.dry_run = dry_run
        self.reuse_connections = True  # An idle one may have been dropped on the way, and then costs a whole timeout.
        self.compress = True  # Inflating a page stalls the event loop, which a server of quick answers cannot afford.

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, kubeconfig: Path | None = None, *, context: str | None = None, dry_run: bool = False
    ) -> AsyncIterator[Self]:
        """With `dry_run`, the server checks each patch and delete and stores none."""
        load = partial(load_credentials, kubeconfig, context)
        try:
            api = cls(await load(), load, dry_run)
        except OSError as error:
            raise GpugateError(f"cannot use the kubeconfig's certificates: {error}") from error
        try:
            yield api
        finally:
            await api._transport.close()

    def fenced(self, fence: Callable[[], None]) -> Self:
        """The same connection, but each write first calls `fence`, which raises to forbid it."""
        api = copy(self)
        api._fence = fence
        return api

    async def get(self, path: str, **params: str) -> Json:
        return await self._call("GET", path, params)

    async def find(self, path: str) -> Json | None:
        """None if there is no such object."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def pages(self, path: str, **params: str) -> AsyncIterator[Json]:
        """One consistent list, in small pages, with a turn for other tasks after each."""
        params = {"limit": str(PAGE_SIZE), **params}
        while True:
            async with self._open("GET", path, params, LIST_TIMEOUT) as response:
                for page in slices(await response.read()):
                    page["items"] = page.get("items") or []
                    yield page
                    await asyncio.sleep(0)
            params["continue"] = page["metadata"].get("continue", "")
            if not params["continue"]:
                return

    async def items(self, path: str, **params: str) -> list[Json]:
        return [item async for page in self.pages(path, **params) for item in page["items"]]

    async def create(self, path: str, body: Json) -> Json:
        return await self._call("POST", path, {}, body)

    async def replace(self, path: str, body: Json) -> Json:
        return await self._call("PUT", path, {}, body)

    async def patch(self, path: str, body: Json, kind: Patch = Patch.MERGE, *, dry_run: bool = False) -> Json:
        return await self._call("PATCH", path, {"dryRun": "All"} if dry_run or self.dry_run else {}, body, kind)

    async def delete(self, path: str, options: Json | None = None) -> Json:
        return await self._call("DELETE", path, {}, (options or {}) | ({"dryRun": ["All"]} if self.dry_run else {}))

    @asynccontextmanager
    async def watch(self, path: str, silence: float, **params: str) -> AsyncIterator[AsyncIterator[Json]]:
        """A stream of events that raises when nothing has arrived for `silence` seconds."""
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=silence)
        async with self._open("GET", path, {"watch": "true", **params}, timeout) as response:
            yield (orjson.loads(line) async for line in response.content if not line.isspace())

    async def _call(
        self,
        method: str,
        path: str,
        params: dict[str, str],
        body: Json | None = None,
        content_type: str = "application/json",
    ) -> Json:
        data = None if body is None else orjson.dumps(body)
        async with self._open(method, path, params, REQUEST_TIMEOUT, data, content_type) as response:
            answer: Json = orjson.loads(await response.read())
            return answer

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: dict[str, str],
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send() -> aiohttp.ClientResponse:
            headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "gpugate"}
            if not self.compress:
                headers["Accept-Encoding"] = "identity"
            if not self.reuse_connections:
                headers["Connection"] = "close"
            if token := await self._configuration.get_api_key_with_prefix("BearerToken"):
                headers["Authorization"] = token.strip()
            if method != "GET":
                self._fence()
            return await self._transport.pool_manager.request(
                method,
                URL(f"{self._configuration.host}{path}", encoded=True).with_query(params),
                data=data,
                headers=headers,
                timeout=timeout,
                proxy=self._transport.proxy,
                server_hostname=self._transport.server_hostname,
            )

        try:
            response = await send()
            if response.status == HTTPStatus.UNAUTHORIZED:  # The token may have been rotated under us.
                response.release()
                self._configuration = (await self._reload()).configuration
                response = await send()
            async with response:
                if not response.ok:
                    raise await _refusal(response)
                yield response
        except TimeoutError as error:
            raise ApiError(0, f"the API server at {self._configuration.host} did not answer in time") from error
        except (aiohttp.ClientError, orjson.JSONDecodeError) as error:
            raise ApiError(0, f"no usable answer from the API server at {self._configuration.host}: {error}") from error


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    text = await response.text(errors="replace")
    if response.content_type == "application/json":
        text = orjson.loads(text).get("message", text)
    return ApiError(response.status, f"the API server answered {response.status}: {text.strip()[:600]}")
