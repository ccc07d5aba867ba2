"""What a sandbox takes from the host (a folder, ports, processes), kept in one place so that all of it is returned."""

import itertools
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import orjson

from gpugate.objects import Json

LOOPBACK = "127.0.0.1"

# Its input closes when we end, however we end. The retry covers processes that were still dying.
_JANITOR = 'read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }'


class Workspace:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.cleanup = cleanup
        self._serial = itertools.count(1)

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[Self]:
        """Cleaning up never awaits, so that a cancellation cannot cut it short."""
        # Not TMPDIR: it may be closed to the kubelet's user, or too long for a socket's 107 bytes.
        folder = Path(tempfile.mkdtemp(prefix="gpugate-", dir="/tmp"))
        janitor = ["sh", "-c", _JANITOR, str(folder)]
        with (
            subprocess.Popen(janitor, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True),
            ExitStack() as cleanup,
        ):
            folder.chmod(0o711)
            (folder / "logs").mkdir(0o700)
            yield cls(folder, cleanup)

    def unique(self, stem: str) -> str:
        return f"{stem}-{next(self._serial)}"

    def write(self, name: str, content: bytes | Json) -> Path:
        """A file that only this user can read."""
        path = self.folder / name
        path.touch(0o600)
        path.write_bytes(content if isinstance(content, bytes) else orjson.dumps(content))
        return path

    def free_port(self) -> int:
        """A loopback port that stays ours, also while its server restarts.

        A socket that is bound but not listening keeps the kernel from handing the port out, yet lets a server that
        sets SO_REUSEADDR take it, as those of Go, asyncio and gRPC do.
        """
        holder = self.cleanup.enter_context(socket.socket())
        holder.bind((LOOPBACK, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return int(holder.getsockname()[1])
