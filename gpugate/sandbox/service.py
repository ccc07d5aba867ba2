"""One of gpugate's own processes, started from its command line as a cluster would start it."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import aiohttp

from gpugate.sandbox.process import Process, flags
from gpugate.sandbox.workspace import LOOPBACK, Workspace

_TIMEOUT = aiohttp.ClientTimeout(total=10)


class Service(Process):
    def __init__(
        self,
        workspace: Workspace,
        command: str,
        args: Sequence[str | Path],
        *,
        kubeconfig: Path,
        port: int,
        env: Mapping[str, str] | None,
        ready: bool,
    ) -> None:
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        line = [sys.executable, "-m", command, *flags(kubeconfig=kubeconfig, port=port), *args]
        check = partial(self.answers, "/readyz" if ready else "/healthz")
        super().__init__(workspace, command, line, env=env, ready=check)

    async def answers(self, path: str) -> bool:
        """Whether a GET of the path succeeds."""
        try:
            await self._get(path)
        except (aiohttp.ClientError, TimeoutError):
            return False
        return True

    async def metrics(self) -> str:
        return await self._get("/metrics")

    async def _get(self, path: str) -> str:
        async with aiohttp.request("GET", self.url + path, timeout=_TIMEOUT, raise_for_status=True) as response:
            return await response.text()
