"""Which request is put to the authorizer, or to recorded rules."""

from tenantry.admin.access import built_in
from tenantry.admin.access.question import catalog_for, request_of
from tenantry.model.catalog import Catalog
from tenantry.model.rules import Rule
from tenantry.reconciler.checks.search import requests_in


def test_a_rule_that_also_reaches_kubelets_is_still_asked_about_what_it_gives_in_a_namespace():
    rules = [Rule(("get",), ("",), ("nodes", "nodes/proxy", "services"))]
    assert {one.resource for one in requests_in(rules, Catalog(built_in.resources()))} == {"nodes/proxy", "services"}


def test_an_add_on_that_no_role_names_does_not_make_a_question_about_the_past_ambiguous():
    rules = [Rule(("get",), ("networking.istio.io",), ("gateways",))]
    assert request_of("get gateways", catalog_for("get gateways", rules), rules).group == "networking.istio.io"
