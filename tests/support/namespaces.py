"""Namespaces that no other test uses."""

import secrets
from contextlib import contextmanager, suppress

from tenantry.sandbox.admin import ApiError, address
from tests.support import manifests as m

# Consents first, so that an installation that is still running does not repair what follows.
SIDES = (m.NAMESPACE_MANAGEMENT, m.CONSENT, m.ARGOCD, m.MANAGER)
SWEPT = (
    *SIDES,
    m.APPLICATION,
    m.SEARCH_CLUSTER,
    m.NAME_SERVICE,
    m.GADGET,
    m.GIZMO,
    m.ROLE_BINDING,
    m.ROLE,
)


class Namespaces:
    """`namespaces("shop")` creates a namespace such as `shop-3fa2c1` and returns its name."""

    def __init__(self, admin):
        self._admin = admin
        self._names = set()

    def __call__(self, prefix="ns", labels=None):
        return self.create(self.name(prefix), labels)

    def name(self, prefix="ns"):
        """A unique name, for a namespace that is created later or never."""
        name = f"{prefix}-{secrets.token_hex(3)}"
        self._names.add(name)
        return name

    def create(self, name, labels=None):
        """Create a namespace of exactly this name, if it is not there."""
        self._names.add(name)
        self._admin.apply(m.manifest(m.NAMESPACE, name, labels=labels))
        return name

    @contextmanager
    def briefly(self):
        """Removes the namespaces that are made inside the block, once it ends."""
        before = set(self._names)
        yield
        made = Namespaces(self._admin)
        made._names, self._names = self._names - before, before
        made.remove()

    def sweep(self, kinds=SWEPT):
        """Remove what Tenantry would watch. The namespaces stay until `remove`."""
        for kind in kinds if self._names else ():
            try:
                for found in self._admin.list(*kind):
                    if found["metadata"]["namespace"] in self._names:
                        if found["metadata"].get("finalizers"):
                            self._admin.patch(*address(found), body={"metadata": {"finalizers": None}})
                        self._admin.delete(*address(found))
            except ApiError as error:
                if error.status != 404:
                    raise

    def remove(self):
        """Remove the namespaces at once. Their controller, which would spend a hundred requests on each, is skipped."""
        for name in self._names:
            with suppress(ApiError):  # It was never made, or is gone already.
                ending = self._admin.request("DELETE", path := self._admin.path(*m.NAMESPACE, name))
                self._admin.request("PUT", f"{path}/finalize", ending | {"spec": {"finalizers": []}})
