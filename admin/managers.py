"""`tenantry managers`: what each installation's workers have published for whoever is logged in."""

from typing import Any

from tenantry.admin import installations
from tenantry.admin.diagnosis.commands import consent_to
from tenantry.admin.installations import Listed
from tenantry.kube.client import Kube
from tenantry.kube.errors import ApiError
from tenantry.model.directory import Offered
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.events import Terms
from tenantry.model.facts import Ceiling
from tenantry.model.kinds import NAMESPACE
from tenantry.model.rules import brief, merged
from tenantry.reconciler.managers import registry

_WHOLE = 10**6


async def listing(kube: Kube, namespace: str | None, name: str | None) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows and the notes, of the named installation or of all."""
    if not (found := [one for one in await installations.catalogs(kube) if name in (None, one.installation)]):
        which = f"no installation {name}" if name else "no installation"
        raise TenantryError(f"{which} publishes its managers to you: check --context, or ask your administrator")
    notes = [f"These are the managers of the installation {', '.join(one.installation for one in found)}."]
    notes += [f"The answer of {one.installation} may be stale: {one.doubt}." for one in found if one.doubt]
    uid = None
    if namespace:
        try:
            if not (body := await kube.get(NAMESPACE, None, namespace)):
                raise UsageError(f"Namespace {namespace} does not exist")
            uid = body["metadata"]["uid"]
        except ApiError:
            notes.append(f"Which of them accept {namespace} is not checked, since you may not get that Namespace.")
    rows = []
    for one in found:
        accepting = one.catalog.accepting(uid) if uid else None
        if uid and accepting is None:
            notes.append(f"{one.installation} does not watch {namespace}, or has not seen it yet.")
        for offered in (offered for offered in one.catalog.managers if registry.of_manager(offered.manager.kind)):
            accepts = None if accepting is None else offered in accepting
            rows.append(_row(one, offered, namespace) | {"accepts": accepts})
    return rows, notes


def _row(source: Listed, offered: Offered, namespace: str | None) -> dict[str, Any]:
    manager, wide = offered.manager, offered.cluster_wide
    name = f"{manager.namespace}-{manager.name}"[:253].rstrip("-.")
    consent, command = consent_to(manager, namespace, name, Terms(ceiling=_ceiling(offered)))
    rights = [
        {
            "serviceAccount": f"{manager.namespace}/{one.right.service_account}",
            "roleKind": one.right.role_kind,
            "role": one.right.role,
            "allows": None if one.rules is None else brief(one.rules, _WHOLE),
        }
        for one in offered.holdings
    ]
    return {
        "installation": source.installation,
        "manager": manager.namespace,
        "managerName": manager.name,
        "managerKind": manager.kind,
        "rights": rights,
        "labels": list(offered.labels),
        # A stale answer may say "not confined", but never "confined".
        "confined": False if wide else None if wide is None or source.doubt else True,
        "clusterWide": [one.sentence for one in wide or ()],
        "stale": source.doubt or None,
        "consent": consent,
        "commands": [command],
    }


def _ceiling(offered: Offered) -> Ceiling:
    """What the manager gets now. It has rules only if all are known."""
    held = offered.holdings
    rules = merged(rule._replace(urls=()) for one in held for rule in one.rules or ())
    roles = tuple(sorted({one.right.role for one in held}))
    return Ceiling(cluster_roles=roles, labels=offered.labels, rules=rules if all(one.rules for one in held) else None)
