"""When consents expire, as the watchers last saw them."""

from datetime import UTC, datetime

from sqlalchemy import Connection, select

from tenantry.model.events import TenancyChanged
from tenantry.store.bodies import bodies, parsed, rows
from tenantry.store.tables import GRANTED, objects, tenancies

# The end of the year 9999 in a western zone is past what Python can hold in UTC.
_LATEST = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
_EXPIRIES = select(*objects.c["namespace", "kind", "name", "expires"]).where(objects.c.expires.is_not(None))
Consent = tuple[str, str, str]
"""Its namespace, kind and name."""


def consent_of(outcome: TenancyChanged) -> Consent:
    return outcome.namespace, outcome.tenancy.consent_kind, outcome.tenancy.consent


def load(connection: Connection, namespace: str | None = None) -> dict[Consent, datetime]:
    """The expiry of each consent that has one, also if it has passed."""
    found = rows(connection, _EXPIRIES, namespace=namespace)
    return {
        (one.namespace, one.kind, one.name): datetime.fromtimestamp(min(one.expires, _LATEST), UTC) for one in found
    }


def with_endings(connection: Connection, namespace: str | None = None) -> dict[Consent, datetime]:
    """As `load`, but a grant that has a deadline counts with that."""
    ending = parsed(connection, TenancyChanged, bodies(tenancies, namespace).where(GRANTED, tenancies.c.ending))
    return load(connection, namespace) | {consent_of(one): one.ending.at for one in ending if one.ending}


def of_grants(connection: Connection) -> list[datetime]:
    """Only of the consents that give access now."""
    if not (expires := load(connection)):
        return []
    granted = connection.execute(select(tenancies.c.namespace, tenancies.c.key).where(GRANTED))
    consents = ((namespace, *key.split("/")[:2]) for namespace, key in granted)
    return [expires[consent] for consent in consents if consent in expires]
