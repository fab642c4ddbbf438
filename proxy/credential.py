"""The proxy's own certificate and token. They open nothing but this proxy, and keep other local users out of it."""

import base64
import ipaddress
import secrets
import ssl
from dataclasses import dataclass
from datetime import datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tenantry.kube.tls import nameless_file

HOST = "127.0.0.1"
NAME = "tenantry-proxy"
_LIFETIME = timedelta(days=3650)


@dataclass(frozen=True, repr=False)
class Credential:
    token: str
    certificate: str
    """It is its own authority, and can sign no other."""
    key: str

    @classmethod
    def new(cls, now: datetime) -> "Credential":
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, NAME)])
        hosts = [x509.IPAddress(ipaddress.ip_address(HOST)), x509.DNSName("localhost")]
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        private = key.private_bytes(pem, form, serialization.NoEncryption())
        return cls(secrets.token_urlsafe(32), certificate.public_bytes(pem).decode(), private.decode())

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with nameless_file((self.certificate + self.key).encode()) as file:
            context.load_cert_chain(f"/dev/fd/{file.fileno()}")
        return context

    def kubeconfig(self, port: int, namespace: str | None) -> str:
        authority = base64.b64encode(self.certificate.encode()).decode()
        cluster = {"server": f"https://{HOST}:{port}", "certificate-authority-data": authority}
        context = {"cluster": NAME, "user": NAME} | ({"namespace": namespace} if namespace else {})
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": NAME,
            "contexts": [{"name": NAME, "context": context}],
            "clusters": [{"name": NAME, "cluster": cluster}],
            "users": [{"name": NAME, "user": {"token": self.token}}],
        }
        return yaml.safe_dump(config)
