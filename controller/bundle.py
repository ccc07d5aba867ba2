"""A webhook certificate with no issuer and no Secret.

Each replica makes a key that never leaves it, and adds its certificate to the webhooks' caBundle. So nothing has to
run before the controller, and Helm, kubectl and Kustomize install the same objects.
"""

import asyncio
import ssl
from base64 import b64decode, b64encode
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from functools import partial
from socket import gethostname
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gpugate.certificates import Pair, self_signed
from gpugate.errors import GpugateError
from gpugate.kube.api import Api
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import Resource
from gpugate.kube.retry import RetryQueue, retrying
from gpugate.objects import Json
from gpugate.service import run_together
from gpugate.table import Table
from gpugate.telemetry.metrics import gauge

CONFIGURATIONS = tuple(
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s")
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
)
LIFETIME = timedelta(days=30)
# A crash loop adds one at each start. A live replica whose certificate is pushed out adds it again.
MOST_CERTIFICATES = 24
_SPREAD_SECONDS = 2  # For every API server to see a new bundle.


class OwnCertificate:
    """For the Service `name` and the webhook configurations of the same name. Every replica runs it, in dry-run too."""

    def __init__(self, api: Api, name: str, namespace: str, lifetime: timedelta = LIFETIME) -> None:
        self._api, self._lifetime = api, lifetime
        self._make = partial(self_signed, gethostname(), [x509.DNSName(f"{name}.{namespace}.svc")], lifetime)
        self._queue = RetryQueue("publishing the certificate in", self._publish, cap=30)
        self._tables: dict[str, Table[Json]] = {}
        self._watches: list[ListWatch] = []
        for resource in CONFIGURATIONS:
            path = resource.path(name)
            self._tables[path] = Table(dict, partial(self._changed, path))
            self._watches.append(ListWatch(api, resource, self._tables[path], fields=f"metadata.name={name}"))
        self._served = self._newest = self._make()
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._serve(self._newest)
        gauge("gpugate_webhook_trusted", "1 while the API server trusts this replica's certificate")(
            lambda: [(int(not self.problem()), {})]
        )

    def problem(self) -> str:
        if unread := next((watch for watch in self._watches if not watch.synced.is_set()), None):
            return unread.problem
        return "" if self._trusted(self._served) else "the webhooks' caBundle does not hold our certificate yet"

    async def follow(self) -> None:
        await run_together(self._queue.run(), *(watch.run() for watch in self._watches), self._renew())

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._lifetime.total_seconds() / 3)
            self._newest = self._make()
            for path in self._tables:
                self._queue.add(path)
            async for attempt in retrying("renewing the certificate", cap=60):
                with attempt:
                    await asyncio.sleep(_SPREAD_SECONDS)
                    if not self._trusted(self._newest):
                        raise GpugateError("the webhooks' caBundle does not hold the new one yet")
                    await asyncio.sleep(_SPREAD_SECONDS)
                    self._serve(self._newest)

    def _serve(self, pair: Pair) -> None:
        try:
            with NamedTemporaryFile() as file:  # The ssl module reads a key from nowhere else.
                file.write(pair.certificate + pair.key)
                file.flush()
                self.context.load_cert_chain(file.name)
        except OSError as error:
            raise GpugateError(f"the webhooks' key needs a writable /tmp: {error}") from error
        self._served = pair

    def _changed(self, path: str, _old: Json | None, _new: Json | None) -> None:
        self._queue.add(path)

    def _trusted(self, pair: Pair) -> bool:
        stored = (each for table in self._tables.values() for each in table.rows.values())
        return all(pair.certificate in _bundle(client) for each in stored for client in _clients(each))

    async def _publish(self, path: str) -> None:
        ours = list(dict.fromkeys((self._served.certificate, self._newest.certificate)))
        for stored in list(self._tables[path].rows.values()):
            if any(each not in _bundle(client) for each in ours for client in _clients(stored)):
                wanted = deepcopy(stored)
                for client in _clients(wanted):
                    client["caBundle"] = b64encode(merged(_bundle(client), ours)).decode()
                await self._api.replace(path, wanted)  # Its resourceVersion keeps us from dropping another replica's.


def merged(bundle: bytes, ours: list[bytes]) -> bytes:
    """The latest of the certificates that have not expired, and then ours."""
    try:
        known = x509.load_pem_x509_certificates(bundle)
    except ValueError:  # Empty or garbled.
        known = []
    valid = (each.public_bytes(Encoding.PEM) for each in known if each.not_valid_after_utc > datetime.now(UTC))
    return b"".join([*(each for each in valid if each not in ours), *ours][-MOST_CERTIFICATES:])


def _clients(configuration: Json) -> list[Json]:
    return [webhook["clientConfig"] for webhook in configuration.get("webhooks") or ()]


def _bundle(client: Json) -> bytes:
    return b64decode(client.get("caBundle", ""))
