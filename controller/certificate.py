"""The webhook's TLS certificate, read again when it is rotated."""

import asyncio
import ssl
from pathlib import Path

from gpugate.errors import GpugateError
from gpugate.kube.retry import retrying

_LOOK_SECONDS = 2


class Certificate:
    def __init__(self, cert: Path, key: Path) -> None:
        self._files = cert, key
        self._loaded: list[bytes] = []
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._load()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            async for attempt in retrying("reloading the certificate", cap=_LOOK_SECONDS):
                with attempt:
                    self._load()

    def _load(self) -> None:
        try:
            contents = [file.read_bytes() for file in self._files]
            if contents != self._loaded:
                # A spare context goes first, since a half-rotated pair would spoil the one that is serving.
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                    context.load_cert_chain(*self._files, password="")
                self._loaded = contents
        except OSError as error:
            raise GpugateError(
                "cannot use the certificate {} with the key {}: {}".format(*self._files, error)
            ) from error
