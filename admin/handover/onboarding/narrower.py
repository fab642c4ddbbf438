"""The role that the proxy's report suggests. It is only a proposal, since a rare task may not have come up yet."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from tenantry.admin.handover.confining.operator import Account, Rules
from tenantry.admin.handover.confining.split import READS, tidy
from tenantry.model.catalog import is_built_in
from tenantry.model.proxy_report import ProxyReport, request_of
from tenantry.model.rules import ANY, Request, rule_for

_VERBS_OF_REQUESTS = (*READS, "create", "update", "patch", "delete", "deletecollection", ANY)


class Proposal(NamedTuple):
    used: Rules
    unseen: Rules
    """What the API server checks on the way, such as `bind`, and paths such as /metrics. The proposal keeps these."""
    never_used: Rules
    """A wildcard is listed whole, even if a part of it is in `used`."""


def propose(account: Account, report: ProxyReport) -> Proposal:
    asked = {request for request in map(request_of, report.used) if request}
    # The proxy lists before each watch, though a client that streams its lists does not.
    asked |= {request._replace(verb="list") for request in asked if request.verb == "watch"}
    # The API server asks for this when an object is made that blocks its owner's deletion.
    owners = {
        one._replace(verb="update", resource=f"{one.resource}/finalizers") for one in asked if one.verb == "watch"
    }
    used, unseen, never = list[Request](), list[Request](), list[Request]()
    for held in {one for rule in (*account.tenant_rules, *account.cluster_rules) for one in rule.requests()}:
        # The report names no object, so a right that is limited to some names stays limited to them.
        any_name = rule_for(held._replace(name=None))
        if held.url or held.verb not in _VERBS_OF_REQUESTS or held.resource.endswith("/finalizers"):
            unseen.append(held)
            continue
        used += (matching := [one._replace(name=held.name) for one in asked if any_name.allows(one)])
        unseen += (
            one._replace(name=held.name) for one in owners if not is_built_in(one.group) and any_name.allows(one)
        )
        never += [held] if ANY in "".join(held[:3]) or not matching else []
    return Proposal(_rules(used), _rules(unseen), _rules(never))


def watched_for(report: ProxyReport, now: datetime) -> int:
    """In seconds, up to now if a proxy is still reporting, and else up to the last request that one saw."""
    is_running = any(not one.ended for one in report.current(now).values())
    end = (
        now if is_running else max(time for places in report.used.values() for time in (report.since, *places.values()))
    )
    return max(0, int((end - report.since).total_seconds()))


def _rules(requests: Iterable[Request]) -> Rules:
    return tidy(map(rule_for, requests))
