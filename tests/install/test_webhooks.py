"""The parts of routing and of the certificate that need no cluster."""

from datetime import timedelta

import pytest
from cryptography import x509

from controller.bundle import MOST_CERTIFICATES, merged
from controller.routing import Router
from gpugate.capacity.demand import gpu_resources
from gpugate.certificates import self_signed
from gpugate.sandbox import builders


def certificate(seconds=60):
    return self_signed("test", [x509.DNSName("test")], timedelta(seconds=seconds)).certificate


def test_a_bundle_sheds_expired_certificates_and_stays_bounded():
    ours, others = certificate(), [certificate() for _ in range(MOST_CERTIFICATES)]
    assert merged(ours + certificate(-5) + others[0], [ours]) == others[0] + ours
    assert merged(b"".join(others), [ours]) == b"".join([*others[1:], ours])
    assert merged(b"garbled", [ours]) == ours


@pytest.mark.parametrize(
    ("pod", "routed"),
    [
        (builders.pod("p"), True),
        (builders.pod("p", resource="nvidia.com/mig-1g.5gb", schedulerName="default-scheduler"), True),
        (builders.pod("p", 0), False),
        (builders.pod("p", node="n"), False),
        (builders.pod("p", schedulerName="volcano"), False),
    ],
)
async def test_the_router_does_not_lean_on_the_webhooks_conditions(pod, routed):
    assert ("patch" in await Router(gpu_resources(), None, False).review({"object": pod})) == routed
