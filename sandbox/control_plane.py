"""etcd, kube-apiserver and kube-controller-manager: a real Kubernetes API with no nodes."""

import json
import secrets
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tenantry.model.errors import TenantryError
from tenantry.sandbox.admin import Admin
from tenantry.sandbox.audit import POLICY, AuditLog
from tenantry.sandbox.binaries import find
from tenantry.sandbox.process import HOST, Server, Service, answers, free_port


class Etcd(Server):
    def __init__(self, folder: Path) -> None:
        super().__init__("etcd", folder)
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.data = self.folder / "data"
        self._peer = f"http://{HOST}:{free_port()}"

    def command(self) -> list[str | Path]:
        return [
            find(self.name),
            f"--data-dir={self.data}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self._peer}",
            f"--initial-advertise-peer-urls={self._peer}",
            f"--initial-cluster=default={self._peer}",
            # A lone member still waits out an election before it serves. Each heartbeat costs CPU, even at rest.
            "--heartbeat-interval=100",
            "--election-timeout=500",
            "--backend-batch-interval=1s",
            "--unsafe-no-fsync",
        ]

    def ready(self) -> bool:
        return answers(self.port, "/health")


class ApiServer(Server):
    """`flags` are added to its command line at the next start."""

    def __init__(self, folder: Path, etcd_url: str, audit: bool) -> None:
        super().__init__("kube-apiserver", folder)
        self.port = free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.flags: list[str] = []
        self.audit_log = self.folder / "audit.log"
        self._etcd_url = etcd_url

        tokens = {user: secrets.token_hex(16) for user in ("admin", "controller-manager")}
        self.clients = {user: Admin(self.url, self.folder / "apiserver.crt", tokens[user]) for user in tokens}
        (self.folder / "tokens.csv").write_text(
            "".join(f"{token},{user},{user},system:masters\n" for user, token in tokens.items())
        )
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        if audit:
            (self.folder / "audit.json").write_text(json.dumps(POLICY))
            self.flags += [
                f"--audit-policy-file={self.folder}/audit.json",
                f"--audit-log-path={self.audit_log}",
                # This size, in megabytes, keeps the log from rotating, which would spoil the readers' offsets.
                "--audit-log-maxsize=100000",
            ]

    def command(self) -> list[str | Path]:
        return [
            find(self.name),
            f"--etcd-servers={self._etcd_url}",
            f"--cert-dir={self.folder}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            f"--token-auth-file={self.folder}/tokens.csv",
            f"--service-account-key-file={self.folder}/accounts.key",
            f"--service-account-signing-key-file={self.folder}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            # Streamed lists need progress notifications that etcd 3.4.16 lacks.
            "--feature-gates=WatchList=false",
            # Otherwise an open watch holds up a stop for a minute.
            "--shutdown-watch-termination-grace-period=1s",
            *self.flags,
        ]

    def ready(self) -> bool:
        try:
            return bool(self.clients["admin"].request("GET", "/readyz") == "ok")
        except TenantryError:
            return False


class ControllerManager(Server):
    """Finishes deleting namespaces, collects garbage, and fills the `admin`, `edit` and `view` roles."""

    def __init__(self, folder: Path, client: Admin) -> None:
        super().__init__("kube-controller-manager", folder)
        self._client = client

    def command(self) -> list[str | Path]:
        return [
            find(self.name),
            f"--kubeconfig={self._client.kubeconfig(self.folder / 'kubeconfig')}",
            "--controllers=namespace,garbagecollector,serviceaccount,clusterrole-aggregation",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]

    def ready(self) -> bool:
        # Aggregation runs view, edit, admin: reading pods is the last right to reach `admin`.
        role = self._client.get("rbac.authorization.k8s.io/v1", "ClusterRole", "admin") or {}
        return any("pods/log" in rule["resources"] for rule in role.get("rules") or [])


class ControlPlane(Service):
    """The three servers together. Each can also be stopped alone: `plane.apiserver.restart()`."""

    def __init__(self, folder: Path, *, audit: bool = False) -> None:
        self.etcd = Etcd(folder / "etcd")
        self.apiserver = ApiServer(folder / "apiserver", self.etcd.url, audit)
        self.controller_manager = ControllerManager(
            folder / "controller-manager", self.apiserver.clients["controller-manager"]
        )
        self.url = self.apiserver.url
        self.port = self.apiserver.port
        self.admin = self.apiserver.clients["admin"]
        self.kubeconfig = folder.absolute() / "kubeconfig"
        self._audit = audit

    @property
    def audit(self) -> AuditLog:
        if not self._audit:
            raise TenantryError("this control plane was made without audit=True")
        return AuditLog(self.apiserver.audit_log)

    @property
    def pid(self) -> int:
        return self.apiserver.pid

    def start(self) -> None:
        self.etcd.start()
        self.apiserver.start()
        self.admin.kubeconfig(self.kubeconfig)
        self.controller_manager.start()

    def stop(self) -> None:
        for server in (self.controller_manager, self.apiserver, self.etcd):
            server.stop()

    def kill(self) -> None:
        for server in (self.controller_manager, self.apiserver, self.etcd):
            server.kill()
