"""What a worker makes of a cluster that was set up, or changed, while it did not run."""

from types import SimpleNamespace

import pytest

from tenantry.admin.handover.adopt import Adopter
from tenantry.kube.client import Kube
from tenantry.model import marks
from tenantry.store import queries, queue
from tests.simulation.network import MemoryTransport
from tests.support import argocd
from tests.support import manifests as m
from tests.support.cluster import as_the_operator_left_it, rbac_in
from tests.support.waiting import wait


def test_a_list_is_written_once_for_many_changes_and_only_after_the_access_exists(unstarted):
    stage = unstarted
    tenants = stage.install(*"abcdefghijkl")
    stage.admin.apply(argocd(stage.gitops))
    stage.consent(*tenants)
    stage.start()
    wait(lambda: [row.state for row in stage.sql(queries.tenants)], equals=["Refused"] * len(tenants))
    mark = stage.audit.mark()
    stage.admin.apply(argocd(stage.gitops, allow="team-*"))

    too_early = []

    def listed():
        found = stage.listed()
        too_early.extend(tenant for tenant in found if len(stage.admin.list(*m.ROLE_BINDING, tenant)) != 2)
        return found

    wait(listed, equals=set(tenants), interval=0.01)
    assert too_early == []
    written = wait(lambda: [write for write in stage.writes(mark) if write.resource == "secrets"])
    assert len(written) <= len(tenants) // 2


def test_with_both_records_lost_a_grant_whose_consent_went_meanwhile_is_revoked(unstarted):
    stage = unstarted
    stays, leaves = stage.install("stays", "leaves")
    stage.start().consent(stays, leaves)
    stage.settle(stays, leaves)
    stage.caught_up()
    stage.lose_everything()
    stage.withdraw(leaves)
    mark = stage.audit.mark()

    stage.start()

    wait(lambda: stage.history(leaves), equals=["Managed", "Revoked"])  # The first is its unlist grace.
    stage.settle(stays)
    assert stage.writes(mark, stays) == []


def test_a_wiped_claim_in_an_unwatched_namespace_is_no_withdrawal(unstarted, admin):
    stage = unstarted
    (tenant,) = stage.install("tenant")
    stage.start().consent(tenant)
    stage.settle(tenant)
    stage.caught_up()
    stage.stop()
    # Nothing but the RBAC and the last outcome now ties the new consent to the grant.
    admin.patch(*m.NAMESPACE, tenant, body={"metadata": {"annotations": None}})
    stage.withdraw(tenant)
    stage.consent(tenant)
    mark, stage.scope = stage.audit.mark(), [stage.gitops]

    stage.start()
    asked = [queue.Trigger(queue.Key(queue.TENANT, tenant), queue.Priority.REVOKE, verify=True)]
    stage.sql(queue.trigger, asked, stage.sim.clock.time())

    wait(lambda: any(one.namespace == tenant and one.resource == "rolebindings" for one in stage.requests(mark)))
    stage.sim.run(30)
    assert [write for write in stage.writes(mark, tenant, stage.gitops) if write.verb == "delete"] == []
    assert stage.serves(tenant)


@pytest.mark.parametrize("done", [1, 3, 4], ids=["one Role", "one binding", "all but the claim"])
def test_half_an_adoption_outlasts_an_unwatched_manager_but_not_its_withdrawal(unstarted, admin, done):
    stage, sim = unstarted, unstarted.sim
    sim.dismiss_oracle()  # It follows only what a worker gave.
    (shop,) = stage.install("shop")
    stage.consent(shop)
    as_the_operator_left_it(admin, stage.gitops, shop)

    def uids():
        return {key: body["metadata"]["uid"] for key, body in rbac_in(admin, shop).items()}

    before, stage.scope = uids(), [shop]
    command = SimpleNamespace(name="adopt", role="command", alive=True)
    adopter = Adopter(Kube(MemoryTransport(sim.network, sim.api, command), clock=sim.clock), sim.policy)
    for step in sim.loop.run_until_complete(adopter.survey(shop)).steps[:done]:
        sim.loop.run_until_complete(step.carry_out())
    stage.start(resync_seconds=2)
    wait(
        lambda: admin.get(*m.NAMESPACE_MANAGEMENT, "consent", shop)["status"]["conditions"][0]["reason"],
        equals="ManagerUnwatched",
    )
    assert uids() == before

    admin.apply(m.argocd(stage.gitops, [], [shop]))
    wait(lambda: len(uids()), equals=len(before) - done)
    assert {marks.owner_of(body) for body in rbac_in(admin, shop).values()} <= {None}
