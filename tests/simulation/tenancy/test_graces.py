"""The unlist grace and the manager's grace."""

from datetime import datetime, timedelta

from tests.simulation.endings import grants_on
from tests.support import consent, manager
from tests.support import manifests as m
from tests.support.cluster import PODS
from tests.support.rbac import role, rule

SIDE = {"grants": {"op": PODS}, "publish": {"configMap": "scope"}}


def operator_with_tenants(stage, count):
    home, tenants = stage.namespaces("search"), [stage.namespaces("shop") for _ in range(count)]
    stage.apply(manager(home, tenants, **SIDE), *(consent(tenant, home) for tenant in tenants))
    for tenant in tenants:
        stage.expect(tenant, "Success")
    return home, tenants


def test_a_deny_ends_access_in_the_middle_of_the_managers_grace(stage):
    home, (shop, blog) = operator_with_tenants(stage, 2)
    stage.apply(manager(home, "nobody", **SIDE))
    stage.expect(shop, "Ending")

    stage.apply(manager(home, "nobody", shop, **SIDE))

    stage.expect(shop, "Denied")
    stage.loses(f"{home}/op", shop)
    stage.expect(blog, "Ending")


def test_an_expiry_is_unlisted_early_and_ends_on_time(unstarted):
    stage = unstarted.start(unlist_grace_seconds=3600)
    home, (shop,) = operator_with_tenants(stage, 1)
    expires = (stage.sim.clock.now() + timedelta(minutes=30)).replace(microsecond=0)

    stage.apply(consent(shop, home, expires=expires.isoformat()))

    assert "(Expired)" in stage.expect(shop, "Ending").message
    assert stage.published(home) == [home]
    assert datetime.fromisoformat(grants_on(stage.admin.get(*m.NAMESPACE, shop))[home]["ending"]["at"]) == expires
    stage.apply(consent(shop, home, expires=(expires + timedelta(days=1)).isoformat()))
    stage.expect(shop, "Success")


def test_the_access_ends_on_time_though_the_list_cannot_be_written(unstarted):
    stage = unstarted
    (shop,) = stage.install("shop", confined=True)
    stage.start().consent(shop)
    stage.settle(shop)
    stage.apply(
        role("reader", rule("get list watch", "*", "*"), namespace=stage.gitops),
        m.binding("reader", stage.gitops, "reader", stage.account),
    )
    stage.shut_out(stage.gitops)

    stage.withdraw(shop)

    stage.sim.run_until(lambda: not stage.serves(shop), within=6)
    assert stage.listed() == {shop}
