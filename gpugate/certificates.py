"""Self-signed server certificates, for the controller's webhooks and the sandbox's API server."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from secrets import token_hex
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_CLOCK_SKEW = timedelta(hours=1)


class Pair(NamedTuple):
    """Both in PEM."""

    certificate: bytes
    key: bytes


def self_signed(subject: str, hosts: Iterable[x509.GeneralName], lifetime: timedelta) -> Pair:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    # OpenSSL tries only the first certificate of a name in a bundle.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"{subject[:55]} {token_hex(4)}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    return Pair(certificate.public_bytes(Encoding.PEM), private)
