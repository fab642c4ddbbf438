"""Which namespaces use a controller. The proxy's report and field managers show it, and its rules let one guess."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tenantry.admin.handover.confining import sidecar
from tenantry.admin.handover.confining.objects import account_of, pod_of
from tenantry.admin.handover.confining.split import READS
from tenantry.model.catalog import NAMESPACE_WRITES, Catalog, Resource, is_built_in
from tenantry.model.errors import UsageError
from tenantry.model.kinds import MANAGER, NAMESPACE
from tenantry.model.names import quoted
from tenantry.model.proxy_report import NO_NAMESPACE, ProxyReport, request_of
from tenantry.model.rules import ANY, Request, Rule, allows, brief, rule_for
from tenantry.model.shapes import Body

TENANT, READS_ONLY = "Tenant", "Reads"
OBSERVED, GUESSED = "Observed", "Guessed"
_BOOKKEEPING = ("events", "leases")
"""Writing these does not serve a namespace."""
_COMMON_NAMES = {"app", "controller", "controller-manager", "default", "helm", "kubectl", "main", "manager", "operator"}


class Finding(NamedTuple):
    namespace: str
    needs: str
    basis: str
    evidence: str


class Kinds(NamedTuple):
    own: list[Resource]
    others: list[Resource]
    """Other custom kinds that it can watch. It probably creates these, and does not serve them."""


def requests_by_namespace(report: ProxyReport | None, catalog: Catalog) -> dict[str, set[Request]]:
    """The controller's requests in each namespace that it named, including those that the proxy refused."""
    found: dict[str, set[Request]] = {}
    for right, places in (*report.used.items(), *report.refused.items()) if report else ():
        if not (request := request_of(right)):
            continue
        changes_namespace = request.resource == NAMESPACE.plural and request.verb in NAMESPACE_WRITES
        if changes_namespace or not catalog.is_cluster_scoped(request.group, request.resource):
            # Events about cluster-scoped objects go to `default`, and a controller does without them.
            for place in places.keys() - {NO_NAMESPACE, "default" if request.resource == "events" else ""}:
                found.setdefault(place, set()).add(request._replace(name=None))
    return found


def in_report(namespace: str, requests: Collection[Request]) -> Finding:
    writes = [one for one in requests if one.verb not in READS and one.resource not in _BOOKKEEPING]
    seen = f"the proxy saw it {brief(map(rule_for, writes or requests), 100)}"
    return Finding(namespace, TENANT if writes else READS_ONLY, OBSERVED, seen)


def field_managers(workloads: Iterable[Body], accounts: Iterable[str]) -> set[str]:
    """The controller's likely field managers. The API server uses the program's name unless the client gives one."""
    names = set(accounts)
    for body in workloads:
        names |= {body["metadata"]["name"], account_of(body)}
        for one in (one for one in pod_of(body)["containers"] if one["name"] != sidecar.NAME):
            paths = one["name"], one.get("image", ""), *(one.get("command") or ())[:1]
            names |= {re.split("[:@]", path.rpartition("/")[2])[0] for path in paths}
    return names


def written_kinds(rules: Collection[Rule], catalog: Catalog) -> list[Resource]:
    """The kinds that the controller may write, and on which it may so be a field manager."""
    return [
        one
        for one in catalog.resources
        if one.is_namespaced and "list" in one.verbs and one.kind.plural not in _BOOKKEEPING
        if any(_may(rules, one, "create", "update", "patch", part=part) for part in ("", "/status", "/scale"))
    ]


def in_object(metadata: Body, kind: Resource, names: set[str], *, is_own_kind: bool) -> Iterator[Finding]:
    """What one object shows. A common field manager, such as `manager`, counts only on the controller's own kinds."""
    writers = {entry.get("manager") for entry in metadata.get("managedFields") or ()} & names
    if writers := writers if is_own_kind else writers - _COMMON_NAMES:
        yield Finding(metadata["namespace"], TENANT, OBSERVED, f"the field manager {min(writers)} wrote to {kind}")
    elif is_own_kind:
        yield Finding(metadata["namespace"], TENANT, GUESSED, f"it holds {kind}")


def strongest(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each namespace. A guess that it is served outranks observed reads: its objects may be idle."""
    ranked = sorted(findings, key=lambda one: (one.needs == TENANT, one.basis == OBSERVED, one.evidence))
    return sorted({one.namespace: one for one in ranked}.values())


def kinds_of(rules: Collection[Rule], catalog: Catalog, named: Sequence[str]) -> Kinds:
    """The kinds in `named`, or else the first of these that is not empty:

    1. custom kinds that it watches, in a group where it writes a status, or that it cannot create itself;
    2. any custom kinds that it watches;
    3. built-in kinds whose status it writes, as a controller of Deployments does.

    Rules for every API group are ignored.
    """
    if named:
        return Kinds([_resolve(text, catalog) for text in named], [])
    rules = [rule for rule in rules if ANY not in rule.groups]
    watched = [one for one in catalog.resources if one.is_namespaced and "watch" in one.verbs]
    watched = [one for one in watched if one.group != MANAGER.group and _may(rules, one, "watch")]
    custom = [one for one in watched if not is_built_in(one.group)]
    reported = [one for one in watched if _may(rules, one, "update", "patch", part="/status")]
    groups = {one.group for one in reported}
    own = [one for one in custom if one.group in groups or not _may(rules, one, "create")]
    if not any(one.group in groups for one in own):
        own = custom or [one for one in reported if "status" in one.subresources]
    return Kinds(own, [one for one in custom if one not in own])


def in_words(kinds: Sequence[Resource]) -> str:
    """Operators have a dozen kinds or more, so those of one group are counted."""
    by_group: dict[str, list[str]] = {}
    for kind in kinds:
        by_group.setdefault(kind.group, []).append(str(kind))
    return ", ".join(
        f"{len(names)} kinds of {group}" if group and len(names) > 3 else ", ".join(names)
        for group, names in by_group.items()
    )


def _may(rules: Collection[Rule], resource: Resource, *verbs: str, part: str = "") -> bool:
    return any(allows(rules, Request(verb, resource.group, resource.kind.plural + part)) for verb in verbs)


def _resolve(text: str, catalog: Catalog) -> Resource:
    found = catalog.named(text)
    if len(found) > 1:
        raise UsageError(f"--kind {quoted(text)} could be {' or '.join(map(str, found))}: write one of those")
    if not found:
        raise UsageError(f"--kind {quoted(text)} is not served: write it as for kubectl get, as in deployments.apps")
    if not (found[0].is_namespaced and "list" in found[0].verbs):
        raise UsageError(f"--kind {quoted(text)} cannot be listed in a namespace")
    return found[0]
