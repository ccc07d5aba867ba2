"""Each sandbox's own certificate and admin token, so that no other user of the host can drive its API server."""

import secrets
from datetime import timedelta
from ipaddress import ip_address

from cryptography import x509

from gpugate.certificates import self_signed
from gpugate.sandbox.workspace import LOOPBACK, Workspace


class Identity:
    """One self-signed certificate is both the authority and the server's; its key also signs account tokens."""

    def __init__(self, workspace: Workspace) -> None:
        hosts = [x509.IPAddress(ip_address(LOOPBACK)), x509.DNSName("localhost")]
        pair = self_signed("gpugate-sandbox", hosts, timedelta(days=365))
        self.key = workspace.write("server.key", pair.key)
        self.certificate = workspace.write("server.crt", pair.certificate)
        self.certificate.chmod(0o644)  # For the kubelets, which may be another user.
        self.token = secrets.token_hex(24)
        self.token_file = workspace.write("tokens.csv", f"{self.token},admin,admin,system:masters\n".encode())
