"""Asks the API server what a ServiceAccount may do in one namespace. A Role there is right enough to ask."""

import re
from typing import NamedTuple

from tenantry.kinds import ACCESS_REVIEW
from tenantry.kube.client import Kube
from tenantry.names import plain
from tenantry.rules import Request
from tenantry.shapes import as_object, as_text

_ALLOWED_BY = re.compile(r'RBAC: allowed by ((?:Cluster)?RoleBinding ".*?") of ')


class Answer(NamedTuple):
    allowed: bool
    binding: str
    """The first binding that allows it, such as `ClusterRoleBinding "view"`. Empty if RBAC did not decide."""


async def ask(kube: Kube, home: str, account: str, namespace: str, request: Request) -> Answer:
    """Raises Forbidden if the caller may not create a LocalSubjectAccessReview in `namespace`."""
    spec = {
        "user": f"system:serviceaccount:{home}:{account}",
        "groups": ["system:serviceaccounts", f"system:serviceaccounts:{home}", "system:authenticated"],
        "resourceAttributes": {
            "namespace": namespace,
            "verb": request.verb,
            "group": request.group,
            "resource": request.resource,
        },
    }
    review = await kube.create(ACCESS_REVIEW, namespace, {"metadata": {"namespace": namespace}, "spec": spec})
    status = as_object(review.get("status"))
    named = _ALLOWED_BY.search(as_text(status.get("reason")))
    return Answer(status.get("allowed") is True, plain(named[1], 400) if named else "")
