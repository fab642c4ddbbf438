"""How to reach the cluster, the database and the log."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.model.errors import UsageError
from tenantry.model.names import is_namespace, quoted

MAX_INSTALLATION_LENGTH = 40
UI_PORT = 8088
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def check_installation(name: str) -> str:
    if not is_namespace(name) or len(name) > MAX_INSTALLATION_LENGTH:
        raise UsageError(
            f"--installation {quoted(name)} is not a name: use up to {MAX_INSTALLATION_LENGTH} "
            'lower-case letters, digits and "-"'
        )
    return name


def records_name(installation: str, dry_run: bool) -> str:
    """The name under which records are kept. A dry run's holds "_", which no installation's name can."""
    return f"{installation}_dryrun" if dry_run else installation


def pod_namespace() -> str | None:
    """The namespace of the Pod that this process runs in, if any."""
    file = SERVICE_ACCOUNT / "namespace"
    return file.read_text().strip() if os.environ.get("KUBERNETES_SERVICE_HOST") and file.exists() else None


def redacted(url: str) -> str:
    """The URL without credentials or query. It is not parsed, so a malformed one leaks nothing either."""
    scheme, separator, rest = url.partition("://")
    if not separator or not re.fullmatch(r"[a-z0-9+]+", scheme):
        scheme, separator, rest = "", "", url
    if re.search(r"[?&][a-z]*password=", rest):
        rest = rest.partition("?")[0]
    return scheme + separator + rest.rpartition("@")[2].partition("?")[0]


@dataclass(frozen=True)
class ClusterSettings:
    kubeconfig: str | None = None
    """The value of --kubeconfig. Without one, KUBECONFIG is read, as by kubectl."""
    context: str | None = None
    server: str | None = None
    """The API server's URL, without credentials. It is known once `tenantry.kube.credentials.pin` has chosen it."""


@dataclass(frozen=True)
class RecordSettings:
    """Which installation's records, and where they are."""

    installation: str = "default"
    database_url: str | None = field(default=None, repr=False)
    dry_run: bool = False

    @property
    def name(self) -> str:
        return records_name(self.installation, self.dry_run)


@dataclass(frozen=True)
class Lookup:
    """The options that select the installation to query. `tenantry.wiring.asking` finds it."""

    installation: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
    database_url: str | None = field(default=None, repr=False)
    dry_run: bool = False
    server: str | None = None
    pinned: ClusterSettings | None = None
    """The cluster, once the kubeconfig has been read. A pipe can be read only once, and a login is needed only once."""

    @property
    def records(self) -> RecordSettings:
        return RecordSettings(self.installation or RecordSettings.installation, self.database_url, self.dry_run)

    @property
    def cluster(self) -> ClusterSettings:
        return self.pinned or ClusterSettings(self.kubeconfig, self.context)

    @property
    def names_cluster(self) -> bool:
        return bool(self.kubeconfig or self.context)


@dataclass(frozen=True)
class NatsSettings:
    url: str = field(repr=False)
    """Empty stands for the private NATS of `run`."""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    credentials: Path | None = None
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None


@dataclass(frozen=True)
class LogSettings:
    nats: NatsSettings
    name: str
    replicas: int | None = None
    max_bytes: int | None = None
