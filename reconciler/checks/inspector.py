"""The questions that the checks put to the API server. A worker may lack the right to ask any of them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.domain.policy import Policy
from tenantry.clock import Clock
from tenantry.errors import TenantryError
from tenantry.kinds import ACCESS_REVIEW, CLUSTER_ROLE, Kind
from tenantry.kube.client import Body, Kube
from tenantry.kube.errors import Denied, Forbidden
from tenantry.names import plain
from tenantry.rules import Request, user_of
from tenantry.shapes import as_object, as_text
from tenantry.timing import backoff

_QUOTED = r'"((?:[^"\\]|\\.)*)"'
_ALLOWED_BY = re.compile(rf"RBAC: allowed by (ClusterRoleBinding|RoleBinding) {_QUOTED} of (\w+) {_QUOTED}")
_NOT_FOUND = re.compile(rf"clusterrole\.rbac\.authorization\.k8s\.io {_QUOTED} not found")
# Only a wildcard allows this. For any other account the authorizer goes through every binding, and names broken ones.
_NOTHING_REAL = Request("check", "tenantry.dev", "nothing")


class NotChecked(TenantryError):
    """The worker lacks the right to ask."""


class Allowed(NamedTuple):
    """The binding that the authorizer names. All is empty if an authorizer other than RBAC allowed it."""

    binding_kind: str = ""
    binding: str = ""
    role: str = ""
    """As `Kind/name`."""


class _Refusal(NamedTuple):
    times: int
    until: float


@dataclass
class Inspector:
    kube: Kube
    policy: Policy
    clock: Clock

    def __post_init__(self) -> None:
        self._refusals: dict[str, _Refusal] = {}

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Body | None:
        """Raises NotChecked for a 403. A question that was refused is put less and less often."""
        lack = f"get {kind.plural} in {namespace}" if namespace else f"get {kind.name} {name}"
        refusal, now = self._refusals.get(lack), self.clock.monotonic()
        if refusal and now < refusal.until:
            raise _not_checked(lack)
        try:
            body = await self.kube.get(kind, namespace, name)
        except Forbidden:
            times = refusal.times + 1 if refusal else 0
            self._refusals[lack] = _Refusal(times, now + backoff(times, first=2, most=self.policy.resync_seconds))
            raise _not_checked(lack) from None
        self._refusals.pop(lack, None)
        return body

    async def items(self, kind: Kind, namespace: str) -> list[Body]:
        try:
            return await self.kube.items(kind, namespace)
        except Forbidden:
            raise _not_checked(f"list {kind.plural} in {namespace}") from None

    async def allowed(self, account: str, request: Request, namespace: str) -> Allowed | None:
        """What lets the ServiceAccount `namespace/name` do this there, apart from rights that every account has."""
        status = await self._review(account, request, namespace)
        if status.get("allowed") is not True:
            return None
        if named := _ALLOWED_BY.search(as_text(status.get("reason"))):
            kind, binding, role_kind, role = map(_unquoted, named.groups())
            return Allowed(kind, binding.removesuffix(f"/{namespace}"), f"{role_kind}/{role}")
        anyone = await self._review("tenantry-nowhere/nobody", request, namespace)
        return None if anyone.get("allowed") is True else Allowed()

    async def missing_cluster_roles(self, account: str, namespace: str) -> set[str]:
        """Those that the account is bound to there. Unlike reading a ClusterRole, this takes no cluster-wide right."""
        reason = as_text((await self._review(account, _NOTHING_REAL, namespace)).get("reason"))
        return set(map(_unquoted, _NOT_FOUND.findall(reason)))

    async def cluster_role(self, name: str) -> Body | None:
        return await self.get(CLUSTER_ROLE, None, name)

    async def _review(self, account: str, request: Request, namespace: str) -> Body:
        resource, _, subresource = request.resource.partition("/")
        attributes = {"namespace": namespace, "verb": request.verb, "group": request.group, "name": request.name or ""}
        spec = {
            "user": user_of(account),
            # Not the groups that hold every ServiceAccount: their rights are no finding, and would hide one.
            "groups": [f"system:serviceaccounts:{account.partition('/')[0]}"],
            "resourceAttributes": attributes | {"resource": resource, "subresource": subresource},
        }
        try:
            review = await self.kube.create(
                ACCESS_REVIEW, namespace, {"metadata": {"namespace": namespace}, "spec": spec}
            )
        except (Forbidden, Denied):
            raise _not_checked(f"create {ACCESS_REVIEW.plural} in {namespace}") from None
        return as_object(review.get("status"))


def _not_checked(lack: str) -> NotChecked:
    return NotChecked(f"the worker may not {plain(lack, 400)}")


def _unquoted(text: str) -> str:
    return plain(re.sub(r'\\(["\\])', r"\1", text), 400)
