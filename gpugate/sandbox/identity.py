"""Each sandbox's own certificate and admin token, so that no other user of the host can drive its API server."""

import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gpugate.sandbox.workspace import LOOPBACK, Workspace


class Identity:
    """One self-signed certificate is both the authority and the server's; its key also signs account tokens."""

    def __init__(self, workspace: Workspace) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        self.key = workspace.write(
            "server.key", key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        )
        self.certificate = workspace.write("server.crt", _self_signed(key).public_bytes(Encoding.PEM))
        self.certificate.chmod(0o644)  # For the kubelets, which may be another user.
        self.token = secrets.token_hex(24)
        self.token_file = workspace.write("tokens.csv", f"{self.token},admin,admin,system:masters\n".encode())


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = x509.Name.from_rfc4514_string("CN=gpugate-sandbox")
    now = datetime.now(UTC)
    hosts = [x509.IPAddress(ip_address(LOOPBACK)), x509.DNSName("localhost")]
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
