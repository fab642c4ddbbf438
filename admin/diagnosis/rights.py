"""The rights that watchers, workers and handlers need, and which of them the API server says that they lack."""

import contextlib
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenantry.admin.diagnosis.answers import Check, Examined, do, failed, restart, skipped
from tenantry.admin.diagnosis.commands import piped
from tenantry.admin.diagnosis.sources import EVERYWHERE, Survey, needed
from tenantry.kube import discovery
from tenantry.kube.client import Body, Kube
from tenantry.log.liveness import ALL_NAMESPACES, WatcherState
from tenantry.model.errors import UsageError
from tenantry.model.facts import ManagerFacts
from tenantry.model.kinds import (
    ACCESS_REVIEW,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    EVENT,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    SERVICE_ACCOUNT,
    Kind,
    is_for_tenancy,
)
from tenantry.model.names import digest, some
from tenantry.model.rules import Request, groups_of, merged, rule_for, user_of
from tenantry.process.timing import each
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.rights import Need, may
from tenantry.reconciler.handlers import duties
from tenantry.reconciler.handlers.duties import Described
from tenantry.reconciler.managers import registry

_READS = ("get", "list", "watch")


def watcher_needs(kinds: Iterable[Kind], scope: str) -> set[Need]:
    """`kinds` are the custom and the watched kinds that are served. A scope is a namespace, or EVERYWHERE."""
    own = may("get watch" if scope else "get list watch", NAMESPACE)
    return own | may("get list watch", ROLE, ROLE_BINDING, *kinds)


def worker_needs(
    policy: Policy, served: set[Kind], managers: list[ManagerFacts], *, tenant: bool, dry_run: bool
) -> set[Need]:
    """The rights that a worker needs in one namespace, which holds these managers."""
    kinds = registry.served(policy)
    sides = served & {side for kind in kinds for side in (kind.manager, kind.consent)}
    with_status = sides - {kind.manager for kind in kinds if not kind.has_status}
    needs = may("get", NAMESPACE) | may("list", *sides) | may("get list", ROLE, ROLE_BINDING)
    needs |= may("patch", *with_status, part="/status")
    if tenant:
        needs |= may("patch", NAMESPACE) | may("create", EVENT)
        needs = needs.union(*(kind.needs_in_tenant(policy) for kind in kinds if kind.manager in served))
    if not dry_run:
        needs = needs.union(*(registry.kind_of(manager).needs_at_home(manager, policy) for manager in managers))
    if policy.remove_operator_leftovers and not dry_run:
        labels = {label for one in managers for label in registry.kind_of(one).offer(one, policy).labels}
        lists = [kind.list_kind] if (kind := registry.operated(labels)) and kind.list_kind else []
        needs |= may("list patch", *lists) | may("delete" if tenant else "", ROLE, ROLE_BINDING)
    return _for_run(needs, dry_run=dry_run)


def _for_run(needs: set[Need], *, dry_run: bool) -> set[Need]:
    """A dry run writes nothing."""
    return {need for need in needs if need.verb in _READS or not dry_run}


def check_needs(served: set[Kind], policy: Policy, scope: str, *, tenant: bool, home: bool) -> set[Need]:
    """What a worker needs, beyond `worker_needs`, to check the access that controllers really have."""
    kinds = registry.served(policy)
    needs = may("create", ACCESS_REVIEW) if tenant or home else set()
    needs |= may("get", *served & {kind.consent for kind in kinds}) if tenant else set()
    if home:
        needs |= may("get list", SERVICE_ACCOUNT) | may("get", *served & {k.manager for k in kinds if k.has_status})
    if scope == EVERYWHERE:
        needs |= may("get", CLUSTER_ROLE) | may("list", CLUSTER_ROLE_BINDING)
    return needs


@dataclass(frozen=True)
class Identity:
    kube: Kube
    account: str | None
    """A ServiceAccount, as namespace/name; None for the caller."""

    def __str__(self) -> str:
        return self.account or "the caller"

    async def lacking(self, needs: dict[str, set[Need]]) -> dict[str, set[Need]]:
        """The missing rights, by scope. A right that is allowed everywhere is asked about only once."""
        distinct = sorted(set[Need]().union(*needs.values()))
        answers = await each(distinct, lambda need: self._allowed(EVERYWHERE, need), at_once=16)
        narrow = {need for need, allowed in zip(distinct, answers, strict=True) if not allowed}
        asked = [(scope, need) for scope in needs for need in needs[scope] & narrow]
        answers = await each(asked, lambda pair: self._allowed(*pair), at_once=32)
        lacks: dict[str, set[Need]] = {}
        for (scope, need), allowed in zip(asked, answers, strict=True):
            if not allowed:
                lacks.setdefault(scope, set()).add(need)
        return lacks

    async def _allowed(self, scope: str, need: Need) -> bool:
        resource, _, subresource = need.resource.partition("/")
        name = scope if resource == NAMESPACE.plural else need.name
        attributes = {"namespace": scope, "verb": need.verb, "group": need.group, "name": name}
        spec: Body = {"resourceAttributes": attributes | {"resource": resource, "subresource": subresource}}
        if self.account:
            spec |= {"user": user_of(self.account), "groups": groups_of(self.account)}
        path = f"/apis/authorization.k8s.io/v1/{'' if self.account else 'self'}subjectaccessreviews"
        return bool((await self.kube.request("POST", path, {"spec": spec}))["status"]["allowed"])

    async def subject(self) -> dict[str, str]:
        account = self.account
        if account is None:
            review = await self.kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"spec": {}})
            user: str = review["status"]["userInfo"]["username"]
            if not user.startswith("system:serviceaccount:"):
                return {"kind": "User", "name": user}
            account = user.removeprefix("system:serviceaccount:").replace(":", "/")
        home, _, name = account.partition("/")
        return {"kind": "ServiceAccount", "namespace": home, "name": name}


async def of_watchers(survey: Survey) -> Examined:
    watchers = survey.sources.watchers or {}
    kinds, needs = dict[str, Kind | None](), dict[str, set[Need]]()
    for text in {text for one in watchers.values() for text in one.kinds if not is_for_tenancy(text)}:
        with contextlib.suppress(UsageError):  # Its watcher reports it.
            kinds[text] = await discovery.resolve(survey.kube, text)
    for scope in survey.scope:
        watcher = watchers.get(scope or ALL_NAMESPACES)
        is_named = survey.watcher_account or (scope in survey.namespaces and not survey.sources.is_remote)
        if watcher and watcher.state is WatcherState.WATCHING and not is_named:
            continue  # A watcher that is watching has its rights, and the caller's own would say nothing of them.
        extra = filter(None, map(kinds.get, watcher.kinds if watcher else ()))
        sides = [kind for kind in survey.served if not watcher or kind.name in watcher.kinds]
        needs[scope] = watcher_needs([*sides, *extra], scope)
    if not needs:
        return Examined(len(survey.scope), "scopes", "each watcher is watching, so it has what it needs")
    identity = Identity(survey.kube, survey.account("watcher"))
    lacks = await _findings("watcher", identity, needs)
    return Examined(len(survey.scope), "scopes", f"{identity} has what a watcher needs", lacks)


async def of_workers(survey: Survey) -> Examined:
    identity, policy = Identity(survey.kube, survey.account("worker")), survey.policy
    homes, consenting = _homes(survey), {outcome.namespace for outcome in survey.outcomes}
    needs: dict[str, set[Need]] = {}
    for scope in survey.scope | homes | {outcome.namespace for outcome in survey.outcomes if outcome.granted}:
        tenant = not (scope and policy.protects(scope)) and (scope in consenting or scope not in homes)
        managers = [one for one in survey.managers if one.namespace == scope] if scope in homes else []
        needs[scope] = worker_needs(policy, survey.served, managers, tenant=tenant, dry_run=survey.sources.dry_run)
    if everywhere := needs.get(EVERYWHERE):
        needs = {scope: found - everywhere if scope else found for scope, found in needs.items()}
    lacks = await _findings("worker", identity, needs)
    return Examined(len(needs), "scopes", f"{identity} has what a worker needs", lacks)


async def for_checks(survey: Survey) -> Examined:
    """A worker does its job without these rights, so their lack is shown as checks that cannot be made."""
    identity = Identity(needed(None if survey.sources.dry_run else survey.kube, "a real run"), survey.account("worker"))
    homes = _homes(survey)
    tenants = (survey.scope - homes) | {outcome.namespace for outcome in survey.outcomes if outcome.granted}
    needs = {
        scope: check_needs(survey.served, survey.policy, scope, tenant=scope in tenants, home=scope in homes)
        for scope in homes | tenants
    }
    lacks = await _findings("worker", identity, needs)
    gaps = [skipped(f"real access is not checked in full: {one.message}", one.fix) for one in lacks]
    return Examined(len(needs), "scopes", f"{identity} may check the access that controllers really have", gaps)


async def of_handlers(survey: Survey) -> Examined:
    """Finds a kind that no watcher records for a handler, and a right that the worker lacks for one."""
    if not (handlers := duties.described(survey.rows.handlers)):
        return Examined(0, "handlers", "")
    sources, worker = survey.sources, Identity(survey.kube, survey.account("worker"))
    options = {kind: "--watch-kind" for one in handlers for kind in (one.kind, *one.owns)}
    options |= {kind: "--watch-status" for one in handlers for kind in one.watches}
    found, served = [], dict[str, Kind]()
    for text, option in options.items():
        with contextlib.suppress(UsageError):  # Its watcher reports it.
            served |= {text: kind} if (kind := await discovery.resolve(worker.kube, text)) else {}
        watchers = [one for one in (sources.watchers or {}).values() if one.is_following and text not in one.kinds]
        if watchers:
            where = some(
                sorted("all namespaces" if one.namespace == ALL_NAMESPACES else one.namespace for one in watchers)
            )
            fix = restart("Have the watchers record it", option, "add", text)
            found.append(failed(f"a handler needs {text}, which the watcher of {where} does not record", fix))
    wanted = _for_run(_handler_needs(handlers, served), dry_run=sources.dry_run)
    found += await _findings("worker", worker, dict.fromkeys(survey.scope, wanted))
    gaps = ["it needs NATS to see which kinds are watched"] if sources.watchers is None else []
    return Examined(len(handlers), "handlers", f"their kinds are watched, and {worker} has their rights", found, gaps)


def _handler_needs(handlers: Sequence[Described], served: dict[str, Kind]) -> set[Need]:
    """The rights that follow from the decorator. Only the handler's code knows what else it reads or applies."""
    found = set[Need]()
    for one in handlers:
        own, owned, watched = (
            [served[text] for text in texts if text in served] for texts in ([one.kind], one.owns, one.watches)
        )
        found |= may("get", *own, *owned, *watched)
        found |= may("patch", *own, part="/status") | may("create patch delete", *owned) | may("create", EVENT)
        found |= may("patch" if one.has_finalizer else "", *own)
    return found


def _homes(survey: Survey) -> set[str]:
    return {manager.namespace for manager in survey.managers if survey.sources.policy.may_manage(manager.namespace)}


async def _findings(part: str, identity: Identity, needs: dict[str, set[Need]]) -> list[Check]:
    """One finding for each set of missing rights, with the namespaces that lack it."""
    scopes_of: dict[frozenset[Need], list[str]] = {}
    for scope, lacks in sorted((await identity.lacking(needs)).items()):
        scopes_of.setdefault(frozenset(lacks), []).append(scope)
    subject = await identity.subject() if scopes_of else {}
    who = "/".join(filter(None, (subject.get("namespace"), subject.get("name"))))
    advice = "Under Helm, correct the values and upgrade. Otherwise give the rights"
    if identity.account is None:
        advice = f"If the {part} runs as someone else, name it with --{part}-service-account. {advice}"
    found = []
    for missing, scopes in scopes_of.items():
        scopes = [EVERYWHERE] if EVERYWHERE in scopes else scopes
        rules = _rules(missing)
        in_words = "; ".join(
            " ".join([", ".join(rule["verbs"]), "on", ", ".join(rule["resources"]), *rule.get("resourceNames", ())])
            for rule in rules
        )
        where = "cluster-wide" if scopes == [EVERYWHERE] else f"in {some(scopes)}"
        fix = do(advice, _grant(part, subject, rules, scopes))
        found.append(failed(f"as a {part}, {who} lacks {where}: {in_words}", fix))
    return found


def _rules(needs: Iterable[Need]) -> list[Body]:
    requests = (Request(need.verb, need.group, need.resource, need.name or None) for need in needs)
    return [rule.as_body() for rule in merged(map(rule_for, requests))]


def _grant(part: str, subject: dict[str, str], rules: list[Body], scopes: list[str]) -> str:
    # The role is named after its content, so that applying one fix never takes back another.
    name = f"tenantry-{part}-{digest([subject, rules])[:8]}"
    role_kind, binding_kind = (ROLE, ROLE_BINDING) if all(scopes) else (CLUSTER_ROLE, CLUSTER_ROLE_BINDING)
    role = role_kind.manifest(name, rules=rules)
    reference = {"apiGroup": role_kind.group, "kind": role_kind.name, "name": name}
    binding = binding_kind.manifest(name, roleRef=reference, subjects=[subject])
    echo = piped({"apiVersion": "v1", "kind": "List", "items": [role, binding]})
    if len(scopes) > 1:
        return f'for ns in {shlex.join(scopes)}; do {echo} kubectl apply -n "$ns" -f -; done'
    return f"{echo} kubectl apply {f'-n {shlex.quote(scopes[0])} ' if scopes[0] else ''}-f -"
