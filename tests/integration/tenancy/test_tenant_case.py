"""The founding case, and the promises that hold whatever the log says, on both databases."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import nats
import pytest
from sqlalchemy import select

from store import queries, tables
from tenantry import events, marks, subjects
from tenantry.extract import extract
from tenantry.facts import ManagerRef
from tests.integration.tenancy.examples import example
from tests.integration.tenancy.story import MANAGED_BY, PATIENCE, PODS, Story, cluster_secret, controller, server
from tests.support import address, argocd, consent, eventually, manager, namespace_management
from tests.support import manifests as m

OPTIONS = ("--grantable-cluster-roles", PODS)


@pytest.fixture(scope="module")
def story(admin, readers, module_installations, database):
    return Story(admin, module_installations(database=database)).start(*OPTIONS)


def test_a_tenant_gets_all_of_its_access_and_loses_all_of_it(story, admin, namespaces):
    gitops, shop, other = namespaces.name("gitops"), namespaces.name("storefront"), namespaces("other")
    story.apply(argocd(other, allow="*"))
    admin.apply_yaml(example("argocd/tenant.yaml", {"gitops": gitops, "storefront": shop}))

    assert "not permitted" not in story.settle(shop, "Success").message
    before = {"kubernetes.io/metadata.name": shop, "pod-security.kubernetes.io/warn": "baseline"}
    assert story.labels(shop) == before | {MANAGED_BY: gitops}
    names = {"argocd-argocd-application-controller", "argocd-argocd-server"}
    assert story.ours(m.ROLE, shop).keys() == story.ours(m.ROLE_BINDING, shop).keys() == names
    assert admin.can(controller(gitops), "create", "deployments.apps", shop)
    assert admin.can(server(gitops), "patch", "deployments.apps", shop)
    assert not admin.can(server(gitops), "create", "deployments.apps", shop)
    assert not admin.can(controller(gitops), "get", "pods", other)
    assert not admin.can(controller(other), "get", "pods", shop)
    assert (story.argocd_list(gitops), story.argocd_list(other)) == ([gitops, shop], None)
    (status,) = admin.get(*m.NAMESPACE_MANAGEMENT, "storefront-team", shop)["status"]["conditions"]
    assert (status["type"], status["status"], status["reason"]) == ("Reconciled", "True", "Success")
    row = story.installation.tenant(shop)
    assert (row["state"], row["manager"], row["managerName"]) == ("Managed", gitops, "argocd")
    assert story.process.wait_for_log("tenancy changed", namespace=shop, state="Managed")

    admin.delete(*m.NAMESPACE_MANAGEMENT, "storefront-team", shop)

    story.settle(shop)
    story.loses(controller(gitops), shop)
    story.loses(server(gitops), shop)
    assert story.labels(shop) == before
    assert admin.list(*m.ROLE, shop) == admin.list(*m.ROLE_BINDING, shop) == []
    assert story.argocd_list(gitops) == [gitops]
    assert story.history(shop)[-2:] == ["Managed", "Revoked"]


def test_one_side_alone_gives_nothing_and_the_message_names_the_field(story, admin, namespaces):
    gitops, silent, unwanted, confused = (namespaces(name) for name in ("gitops", "silent", "unwanted", "confused"))
    story.apply(
        argocd(gitops, allow=[silent, confused], name="the-instance"),
        namespace_management(unwanted, gitops),
        namespace_management(confused, "the-instance"),
    )

    refusal = story.settle(unwanted, "NotAllowed")
    assert f"add {{name: {unwanted}, allowManagedBy: true}} to spec.namespaceManagement" in refusal.message
    pending = story.settle(confused, "ManagerMissing")
    assert "spec.managedBy of NamespaceManagement consent must be the instance's namespace" in pending.message
    assert (refusal.state, pending.state) == ("Refused", "Pending")
    story.settle(silent)
    for tenant in (silent, unwanted, confused):
        assert not admin.can(controller(gitops, "the-instance"), "get", "pods", tenant)
        assert MANAGED_BY not in story.labels(tenant)


def test_the_list_is_never_emptied_and_never_added_to_a_secret_without_one(story, admin, namespaces):
    scoped, wide, shop, blog = (namespaces(name) for name in ("scoped", "wide", "shop", "blog"))
    _, unlimited = story.apply(cluster_secret(scoped, namespaces=scoped), cluster_secret(wide))
    story.apply(argocd(scoped, allow="*"), argocd(wide, allow="*"))
    consents = story.apply(namespace_management(blog, wide), namespace_management(shop, scoped))
    story.settle(blog, "Success")
    story.settle(shop, "Success")

    for found in consents:
        admin.delete(*address(found))

    story.settle(blog)
    story.settle(shop)
    assert story.argocd_list(scoped) == [scoped]
    assert [secret["metadata"] for secret in admin.list(*m.SECRET, wide)] == [unlimited["metadata"]]


def test_access_ends_when_the_manager_withdraws(story, admin, namespaces):
    gitops, shop = story.argocd_tenant(namespaces)
    story.apply(argocd(gitops))
    story.settle(shop, "NotAllowed")
    story.loses(controller(gitops), shop)

    story.apply(argocd(gitops, allow=[shop]))
    story.settle(shop, "Success")
    admin.delete(*m.ARGOCD, "argocd", gitops)

    story.settle(shop, "ManagerMissing")
    story.loses(controller(gitops), shop)
    assert story.argocd_list(gitops) == [gitops]


def forge(story, *forged, on_subject_of=None):
    """Put events on the installation's log, and wait until the worker has read them and done all that they asked."""

    async def publish():
        client = await nats.connect(story.installation.nats_url)
        try:
            for event in forged:
                subject = events.subject_of(story.installation.name, on_subject_of or event)
                stored = await client.jetstream().publish(subject, event.model_dump_json().encode())
                last[subjects.partition_of((on_subject_of or event).namespace)] = stored.seq
        finally:
            await client.close()

    def digested(connection):
        cursors = dict(connection.execute(select(tables.partitions.c.id, tables.partitions.c.sequence)).all())
        work = tables.work.c
        places = {event.namespace for event in forged}
        waiting = connection.execute(select(work.due, work.owner).where(work.namespace.in_(places))).all()
        busy = any(owner or (due is not None and due < events.now().timestamp() + 2) for due, owner in waiting)
        return all(cursors[partition] >= sequence for partition, sequence in last.items()) and not busy

    last = {}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, publish()).result()
    eventually(lambda: story.sql(digested), PATIENCE)


def seen(story, body):
    facts = extract(body["kind"], body, story.installation.name)
    return events.ObjectSeen(
        time=events.now(), namespace=body["metadata"]["namespace"], kind=body["kind"], object=facts
    )


def gone(namespace, kind, name):
    return events.ObjectGone(time=events.now(), namespace=namespace, kind=kind, name=name)


def test_forged_observations_give_nothing(story, admin, audit, namespaces):
    gitops, silent, unwanted = namespaces("gitops"), namespaces("silent"), namespaces("unwanted")
    instance, _ = story.apply(argocd(gitops, allow=[silent]), namespace_management(unwanted, gitops))
    story.settle(unwanted, "NotAllowed")
    mark = audit.mark()

    invented = seen(story, namespace_management(silent, gitops))
    forge(story, invented, on_subject_of=gone(unwanted, "NamespaceManagement", "elsewhere"))
    assert any(unwanted in subject for _, subject, _ in story.sql(queries.events_set_aside))
    forge(story, invented, seen(story, instance | {"spec": argocd(gitops, allow="*")["spec"]}))

    def checked_live():
        reads = {found.namespace for found in story.installation.requests(mark) if found.resource == "namespaces"}
        return {silent, unwanted} <= reads

    eventually(checked_live, PATIENCE)
    story.settle(silent)
    story.settle(unwanted, "NotAllowed")
    assert story.writes(mark, gitops, silent, unwanted) == []
    assert not any(admin.can(controller(gitops), "get", "pods", tenant) for tenant in (silent, unwanted))


def granted_and_audited(story, namespaces):
    """The Secret is a grant's last write, and can be read before the audit log has its line."""
    gitops, shop = story.argocd_tenant(namespaces)
    eventually(lambda: ("create", "secrets") in story.writes(None, gitops), PATIENCE)
    return gitops, shop


def test_a_false_gone_takes_nothing_away(story, admin, audit, namespaces):
    gitops, shop = granted_and_audited(story, namespaces)
    mark, history = audit.mark(), story.history(shop)

    forge(story, gone(gitops, "ArgoCD", "argocd"), gone(shop, "RoleBinding", "argocd-argocd-server"))
    forge(story, gone(shop, "NamespaceManagement", "consent"))
    forge(story, gone(shop, "Namespace", shop))

    story.settle(shop, "Success")
    assert story.writes(mark, gitops, shop) == []
    assert story.history(shop) == history


def test_forged_outcomes_are_corrected_and_change_no_access_and_no_list(story, admin, audit, namespaces):
    gitops, shop = granted_and_audited(story, namespaces)
    outsider = namespaces("outsider")
    (real,) = story.rows(shop)
    mark, now = audit.mark(), {"time": events.now(), "changed_at": events.now()}
    ended = {"state": None, "rights": (), "labels": (), "listed": False, "revoked": True}
    thief = real.tenancy.model_copy(update={"manager": ManagerRef(kind="ArgoCD", namespace=outsider, name="argocd")})

    forge(
        story,
        real.model_copy(update=now | ended),
        real.model_copy(update=now | {"namespace": outsider}),
        real.model_copy(update=now | {"tenancy": thief}),
    )

    story.settle(shop, "Success")
    story.settle(outsider)
    assert story.writes(mark, gitops, shop, outsider) == []
    assert not admin.can(controller(gitops), "get", "pods", outsider)
    assert not admin.can(controller(outsider), "get", "pods", shop)


def test_what_was_withdrawn_while_tenantry_was_down_is_removed(story, admin, namespaces):
    gitops, search = namespaces("gitops"), namespaces("search")
    left, dropped, orphan, stays = tenants = [namespaces(name) for name in ("left", "dropped", "orphan", "stays")]
    story.apply(
        argocd(gitops, allow=tenants), manager(search, "*", grants={"op": PODS}, publish={"configMap": "scope"})
    )
    story.apply(*(namespace_management(tenant, gitops) for tenant in (left, dropped, stays)), consent(orphan, search))
    for tenant in tenants:
        story.settle(tenant, "Success")
    untouched = story.ours(m.ROLE_BINDING, stays)
    story.stop()

    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", left)
    story.apply(argocd(gitops, allow=[left, stays]))
    admin.delete(*m.MANAGER, "operator", search)
    # Nor does it help to wipe every mark meanwhile.
    wiped = {"metadata": {"labels": None, "annotations": None}}
    admin.patch(*m.ROLE_BINDING, "argocd-argocd-server", left, body=wiped)
    admin.patch(*m.NAMESPACE, left, body={"metadata": {"annotations": None}})
    admin.patch(*m.NAMESPACE, dropped, body={"metadata": {"annotations": {marks.GRANTS: None}}})
    story.start(*OPTIONS, "--watch-namespace", ",".join([gitops, search, *tenants]), "--namespaces-per-process", "3")

    story.settle(left)
    story.settle(dropped, "NotAllowed")
    story.settle(orphan, "ManagerMissing")
    story.settle(stays, "Success")
    for account, tenant in ((server(gitops), left), (controller(gitops), dropped), (f"{search}/op", orphan)):
        story.loses(account, tenant)
        assert MANAGED_BY not in story.labels(tenant)
    assert (story.argocd_list(gitops), story.scope(search)) == ([gitops, stays], [search])
    assert story.ours(m.ROLE_BINDING, stays) == untouched
