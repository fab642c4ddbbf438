"""Whatever is put on the log, or in place of our marks, changes nobody's access."""

import pytest

from tenantry.model import events, marks
from tenantry.model.extract import extract
from tenantry.model.facts import ManagerRef
from tenantry.reconciler.managers import registry
from tenantry.store import queries
from tests.support import argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.cluster import controller
from tests.support.manifests import MANAGED_BY
from tests.support.samples import gone
from tests.support.waiting import PATIENCE


def seen(stage, body):
    facts = extract(body["kind"], body, stage.tenantry.name, registry.sides())
    return events.ObjectSeen(
        time=events.now(), namespace=body["metadata"]["namespace"], kind=body["kind"], object=facts
    )


def test_forged_observations_give_nothing(stage, admin, audit, namespaces):
    gitops, silent, unwanted = namespaces("gitops"), namespaces("silent"), namespaces("unwanted")
    instance, _ = stage.apply(argocd(gitops, allow=[silent]), namespace_management(unwanted, gitops))
    stage.expect(unwanted, "NotAllowed")
    mark = audit.mark()

    invented = seen(stage, namespace_management(silent, gitops))
    stage.forge(invented, on_subject_of=gone(unwanted, "elsewhere", "NamespaceManagement"))
    assert any(unwanted in subject for _, subject, _ in stage.sql(queries.events_set_aside))
    stage.forge(invented, seen(stage, instance | {"spec": argocd(gitops, allow="*")["spec"]}))

    def checked_live():
        reads = {found.namespace for found in stage.tenantry.requests(mark) if found.resource == "namespaces"}
        return {silent, unwanted} <= reads

    eventually(checked_live, PATIENCE)
    stage.expect(silent)
    stage.expect(unwanted, "NotAllowed")
    assert stage.changes(mark, gitops, silent, unwanted) == []
    assert not any(admin.can(controller(gitops), "get", "pods", tenant) for tenant in (silent, unwanted))


def test_a_false_gone_takes_nothing_away(stage, admin, audit, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    mark, history = audit.mark(), stage.history(shop, pending=True)

    stage.forge(gone(gitops, "argocd", "ArgoCD"), gone(shop, "argocd-argocd-server", "RoleBinding"))
    stage.forge(gone(shop, "consent", "NamespaceManagement"))
    stage.forge(gone(shop, shop, "Namespace"))

    stage.expect(shop, "Success")
    assert stage.changes(mark, gitops, shop) == []
    assert stage.history(shop, pending=True) == history


def test_forged_outcomes_are_corrected_and_change_no_access_and_no_list(stage, admin, audit, namespaces):
    gitops, shop = stage.argocd_tenant(namespaces)
    stage.sim.dismiss_oracle()  # It would take each correction for an invented consent.
    outsider = namespaces("outsider")
    (real,) = stage.sql(queries.tenants, shop)
    mark, now = audit.mark(), dict.fromkeys(("time", "changed_at"), stage.sim.clock.now())
    ended = {"state": None, "rights": (), "labels": (), "listed": False, "revoked": True}
    thief = real.tenancy.model_copy(update={"manager": ManagerRef(kind="ArgoCD", namespace=outsider, name="argocd")})

    stage.forge(
        real.model_copy(update=now | ended),
        real.model_copy(update=now | {"namespace": outsider}),
        real.model_copy(update=now | {"tenancy": thief}),
    )

    stage.expect(shop, "Success")
    stage.expect(outsider)
    assert stage.changes(mark, gitops, shop, outsider) == []
    assert not admin.can(controller(gitops), "get", "pods", outsider)
    assert not admin.can(controller(outsider), "get", "pods", shop)


@pytest.mark.parametrize("keys", [(marks.INSTALLATION,), (marks.INSTALLATION, marks.GRANTS)], ids=["owner", "both"])
def test_nonsense_in_our_annotations_keeps_nothing_of_ours_in_place(stage, admin, namespaces, keys):
    gitops, shop = stage.argocd_tenant(namespaces)
    admin.patch(*m.NAMESPACE, shop, body={"metadata": {"annotations": dict.fromkeys(keys, "nonsense")}})
    stage.expect(shop, "Success")
    assert "Revoked" not in stage.history(shop)

    admin.patch(*m.NAMESPACE, shop, body={"metadata": {"annotations": dict.fromkeys(keys, "nonsense")}})
    admin.delete(*m.NAMESPACE_MANAGEMENT, "consent", shop)
    stage.expect(shop)
    assert MANAGED_BY not in stage.labels(shop)
    stage.loses(controller(gitops), shop)
