"""RBAC that bears this installation's marks, but that no grant in the Namespace's claim names.

A worker removes such an object as soon as it sees it. One that stays is outside the scope, is protected by a tool that
copied it there, or has a name that Tenantry never gives. A binding among them gives access that nobody agreed to.
"""

from collections.abc import Iterable, Iterator

from tenantry.admin.diagnosis.answers import Check, Examined, Fix, do, failed
from tenantry.admin.diagnosis.commands import on
from tenantry.admin.diagnosis.sources import EVERYWHERE, Survey, needed
from tenantry.kube.client import Body
from tenantry.model import authorship, marks
from tenantry.model.bindings import binding_of
from tenantry.model.extract import namespace_facts, owned_facts
from tenantry.model.facts import Grant, NamespaceFacts, is_storable
from tenantry.model.kinds import NAMESPACE, RBAC_KINDS
from tenantry.model.names import plain, some
from tenantry.process.timing import each


def described(kind: str, body: Body, failure: str | None) -> tuple[str, Fix]:
    """The message and the fix for a stray. `failure` is the error of the worker's last pass over its namespace."""
    namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
    delete, what = on("delete", kind, namespace, name), f"{kind} {plain(name, 80)}"
    if "roleRef" in body:
        binding = binding_of(body)
        names = some([subject.name for subject in binding.subjects]) or "nobody"
        what += f" gives {binding.role_kind} {binding.role} to {names}. It"
    message = f"In {namespace}, {what} has Tenantry's marks, but belongs to no grant"
    if not is_storable(name):
        message += f". Tenantry gives no name of {len(name)} characters, and so leaves it alone"
        return message, do("Find out who made it, and delete it", delete)
    message += f", and the worker cannot remove it: {failure}" if failure else ", and no worker has removed it"
    return message, do("If a tool copies it here, as HNC does from a parent, stop that. Then delete it", delete)


def among(
    rbac: Iterable[tuple[str, Body]], tenant: NamespaceFacts | None, installation: str, wanted: Iterable[Grant] = ()
) -> Iterator[tuple[str, Body]]:
    """`rbac` is the kind and body of objects in one namespace. `wanted` are grants that the claim may not list yet."""
    claimed = tenant.grants_by(installation) if tenant else ()
    granted = {right.binding for grant in (*claimed, *wanted) for right in grant.rights}
    for kind, body in rbac:
        facts = owned_facts(kind, body, installation)
        is_odd = marks.owner_of(body) == installation and not is_storable(body["metadata"]["name"])
        # What `adopt` has marked is claimed only when it finishes.
        if is_odd or (facts and not facts.adopted and facts.name not in granted):
            yield kind, body


async def check(survey: Survey) -> Examined:
    kube, installation = survey.kube, survey.sources.installation
    scope = needed(survey.known_scope or None, "a watcher, or --namespace")
    by_namespace: dict[str, list[tuple[str, Body]]] = {}

    async def collect(namespace: str | None) -> None:
        for kind in RBAC_KINDS.values():
            # Not by selector: an object whose label was stripped is the one that no watcher sees.
            async for page in kube.pages(kind, namespace):
                for body in page["items"]:
                    if installation in (marks.owner_of(body), authorship.author_of(body)):
                        by_namespace.setdefault(body["metadata"]["namespace"], []).append((kind.name, body))

    async def inside(namespace: str) -> list[Check]:
        body = await kube.get(NAMESPACE, None, namespace)
        found = among(by_namespace[namespace], namespace_facts(body) if body else None, installation)
        # A revocation removes the RBAC and then the claim, and may have done both since the list was read.
        return [
            failed(*described(kind, one, survey.sources.failure_in(namespace)))
            for kind, one in found
            if await kube.get(RBAC_KINDS[kind], namespace, one["metadata"]["name"])
        ]

    await each([None] if EVERYWHERE in scope else sorted(scope), collect)
    findings = [one for found in await each(sorted(by_namespace), inside) for one in found]
    total = sum(map(len, by_namespace.values()))
    return Examined(total, "Roles and RoleBindings with Tenantry's marks", "each belongs to a grant", findings)
