"""The proxy's own certificate and token. They open nothing but this proxy, and keep other local users out of it."""

import secrets
import ssl
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tenantry.kube.kubeconfig_format import with_one_context
from tenantry.kube.tls import nameless_file

HOST = "127.0.0.1"
NAME = "tenantry-proxy"


@dataclass(frozen=True, repr=False)
class Credential:
    token: str
    certificate: str
    """Self-signed, and not valid for signing other certificates."""
    key: str

    @classmethod
    def new(cls) -> "Credential":
        script = Path(__file__).with_name("certificate.py")
        certificate, key = subprocess.check_output([sys.executable, "-P", script, NAME, HOST], text=True).split("\n\n")
        return cls(secrets.token_urlsafe(32), f"{certificate}\n", key)

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with nameless_file((self.certificate + self.key).encode()) as file:
            context.load_cert_chain(f"/dev/fd/{file.fileno()}")
        return context

    def kubeconfig(self, port: int, namespace: str | None) -> str:
        return with_one_context(NAME, f"https://{HOST}:{port}", self.certificate, self.token, namespace)
