"""Makes installations on the shared servers, and removes every trace of them."""

import secrets
from contextlib import ExitStack

from tests.support import manifests as m
from tests.support.cluster import READERS
from tests.support.installation import Installation

# Every ServiceAccount here is a cluster admin. One for each installation tells them apart in the audit log.
ACCOUNTS = "test-installations"
SHARED = object()


def prepare_accounts(admin):
    for name, resource in READERS.items():
        rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]
        admin.apply(m.manifest(m.CLUSTER_ROLE, name, rules=rules))
    admin.apply(m.manifest(m.NAMESPACE, ACCOUNTS))
    admin.apply(
        m.manifest(
            m.CLUSTER_ROLE_BINDING,
            ACCOUNTS,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            subjects=[{"kind": "Group", "name": f"system:serviceaccounts:{ACCOUNTS}"}],
        )
    )


class Installations:
    """Call it for a new `Installation`. Nothing runs until you `start` something."""

    def __init__(self, fixture, folders):
        self._fixture = fixture
        self._folders = folders
        self._cleanup = ExitStack()
        self.made = []

    def __call__(
        self, name=None, *, database="sqlite", nats_url=SHARED, account=None, kubeconfig=None, env=None, forked=True
    ):
        """
        name        unique unless given.
        database    "sqlite" or "postgresql" for an empty one; or a URL; or None for Tenantry's default.
        nats_url    the shared server unless given; None makes `run` start its private one.
        account     a ServiceAccount, `namespace/name`, to run as; by default a cluster admin of its own.
        kubeconfig  a file to use instead, for another control plane or a proxy.
        env         more variables for every command.
        forked      False starts a new Python for each command, in place of a fork of one that has the imports.
        """
        unique = f"t{secrets.token_hex(4)}"
        folder = self._folders.mktemp(unique)
        user = audit = None
        if kubeconfig is None:
            plane = self._fixture("control_plane")
            account = account or f"{ACCOUNTS}/{unique}"
            kubeconfig = plane.admin.kubeconfig(folder / "kubeconfig", account)
            user, audit = f"system:serviceaccount:{account.replace('/', ':')}", plane.audit
        if database == "sqlite":
            database = f"sqlite:///{folder}/tenantry.db"
        elif database == "postgresql":
            database = self._fixture("postgres").url  # Each installation has a schema of its own there.
        shared_nats = self._fixture("nats").url

        installation = Installation(
            name or unique,
            folder,
            kubeconfig=kubeconfig,
            nats_url=shared_nats if nats_url is SHARED else nats_url,
            database_url=database,
            user=user,
            audit=audit,
            env=env,
            forks=self._fixture("fork_server") if forked else None,
        )
        # Whatever its URL, it may have reached the shared server through a proxy.
        self._cleanup.callback(installation.delete_streams, shared_nats)
        self.made.append(installation)
        return installation

    def close(self):
        with self._cleanup:
            for installation in self.made:
                installation.close()
