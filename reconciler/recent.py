"""The claims that this worker has only just written, as the API server gave them back."""

import time
from collections import OrderedDict

from tenantry.facts import NamespaceFacts

_FRESH_SECONDS = 3


class RecentClaims:
    """Spares a manager's list one read for each tenant. No grant and no revocation ever rests on it."""

    def __init__(self) -> None:
        self._written: OrderedDict[str, tuple[float, NamespaceFacts]] = OrderedDict()

    def note(self, tenant: NamespaceFacts) -> None:
        now = time.monotonic()
        self.forget(tenant.name)
        self._written[tenant.name] = now, tenant
        while next(iter(self._written.values()))[0] < now - _FRESH_SECONDS:
            self._written.popitem(last=False)

    def forget(self, namespace: str) -> None:
        self._written.pop(namespace, None)

    def get(self, namespace: str) -> NamespaceFacts | None:
        written = self._written.get(namespace)
        return written[1] if written and written[0] >= time.monotonic() - _FRESH_SECONDS else None
