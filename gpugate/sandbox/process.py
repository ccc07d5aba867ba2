"""A child process that a scenario can stop, kill, hang and start again, and that never outlives the sandbox."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpugate.errors import GpugateError
from gpugate.sandbox.waiting import Check, Unmet, eventually
from gpugate.sandbox.workspace import Workspace

DIE_WITH_PARENT = ("setpriv", "--pdeathsig=KILL")
START_SECONDS = 90
STOP_SECONDS = 30

Command = Sequence[str | Path]


def flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def tail(log: Path, lines: int = 20) -> str:
    return "\n".join(line[:400] for line in log.read_text(errors="replace").splitlines()[-lines:])


class Process:
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        ready: Check[object] = lambda: True,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self.log = workspace.folder / "logs" / f"{workspace.unique(name)}.log"
        self._command = command
        self._cwd = cwd or workspace.folder
        # Settings meant for the user's own gpugate must not change the sandbox's.
        self._env = {key: value for key, value in os.environ.items() if not key.startswith("GPUGATE_")} | {
            **(env or {})
        }
        self._ready = ready
        self._child: subprocess.Popen[bytes] | None = None
        workspace.cleanup.callback(self._reap)

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self.returncode is None

    async def start(self) -> None:
        """Returns once it is ready. Every start has the same arguments and adds to the same log."""
        if self.running:
            raise GpugateError(f"{self.name} is already running")
        with self.log.open("ab") as log:
            # In a session of its own, Ctrl-C reaches only us, and we end things in order.
            self._child = subprocess.Popen(
                [*DIE_WITH_PARENT, *self._command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._cwd,
                env=self._env,
                start_new_session=True,
            )
        await self.until(self._ready, "start")

    async def until(self, check: Check[object], what: str) -> None:
        """Waits for something that this process should do, and gives up at once if it exits."""
        try:
            await eventually(lambda: not self.running or check(), f"{self.name} to {what}", START_SECONDS)
        except Unmet as error:
            raise GpugateError(f"{error}. Its log ends:\n{tail(self.log)}") from None
        if not self.running:
            raise GpugateError(f"{self.name} exited with status {self.returncode}. Its log ends:\n{tail(self.log)}")

    async def stop(self) -> None:
        """SIGTERM; a process that ignores it is killed in the end, as a pod's would be."""
        self._signal(signal.SIGTERM)
        self.resume()
        with suppress(Unmet):
            await eventually(lambda: not self.running, f"{self.name} to stop", STOP_SECONDS)
        await self.kill()

    async def kill(self) -> None:
        self._signal(signal.SIGKILL)
        await eventually(lambda: not self.running, f"{self.name} to die")

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)

    def _reap(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
