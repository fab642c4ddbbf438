"""Asks the API server what a ServiceAccount may do in one namespace. A Role in that namespace is enough to ask."""

import re
from typing import NamedTuple

from tenantry.kube.client import Body, Kube
from tenantry.model.kinds import ACCESS_REVIEW
from tenantry.model.names import shortened
from tenantry.model.rules import Request, user_of
from tenantry.model.shapes import as_object, as_text

_QUOTED = r'"((?:[^"\\]|\\.)*)"'
_ALLOWED_BY = re.compile(rf"RBAC: allowed by (ClusterRoleBinding|RoleBinding) {_QUOTED} of (\w+) {_QUOTED}")
_NOT_FOUND = re.compile(rf"clusterrole\.rbac\.authorization\.k8s\.io {_QUOTED} not found")


class Allowed(NamedTuple):
    """The first binding that allows a request. All fields are empty if an authorizer other than RBAC allowed it."""

    binding_kind: str = ""
    binding: str = ""
    role: str = ""
    """As `Kind/name`."""


class Answer(NamedTuple):
    allowed: Allowed | None
    missing_roles: set[str]
    """For a refusal, the ClusterRoles that the account is bound to, and that do not exist."""


async def ask(kube: Kube, account: str, request: Request, namespace: str, *, with_common: bool) -> Answer:
    """Asks about the ServiceAccount `namespace/name`. `with_common` counts the rights that every account has too.

    Raises Forbidden if the caller may not create a LocalSubjectAccessReview in `namespace`.
    """
    common = ["system:serviceaccounts", "system:authenticated"] if with_common else []
    spec = {
        "user": user_of(account),
        "groups": [f"system:serviceaccounts:{account.partition('/')[0]}", *common],
        "resourceAttributes": _attributes(request, namespace),
    }
    review = await kube.create(ACCESS_REVIEW, namespace, {"metadata": {"namespace": namespace}, "spec": spec})
    return _answer(review, namespace)


async def ask_for_self(kube: Kube, request: Request, namespace: str) -> Allowed | None:
    """Asks about the caller, who needs no right to ask. An empty namespace means all of them."""
    spec = {"resourceAttributes": _attributes(request, namespace)}
    review = await kube.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": spec})
    return _answer(review, namespace).allowed


def _attributes(request: Request, namespace: str) -> Body:
    resource, _, subresource = request.resource.partition("/")
    place = {"namespace": namespace, "name": request.name or ""}
    return {"verb": request.verb, "group": request.group, "resource": resource, "subresource": subresource, **place}


def _answer(review: Body, namespace: str) -> Answer:
    status = as_object(review.get("status"))
    reason = as_text(status.get("reason"))
    allowed = Allowed() if status.get("allowed") is True else None
    if allowed is not None and (named := _ALLOWED_BY.search(reason)):
        kind, binding, role_kind, role = map(_unquoted, named.groups())
        allowed = Allowed(kind, binding.removesuffix(f"/{namespace}"), f"{role_kind}/{role}")
    return Answer(allowed, set(map(_unquoted, _NOT_FOUND.findall(reason))))


def _unquoted(text: str) -> str:
    return shortened(re.sub(r'\\(["\\])', r"\1", text), 400)
