"""The test harness. tests/conftest.py lists the fixtures and shows a whole test."""

from sandbox.admin import ApiError, address
from tests.support.installation import Installation
from tests.support.manifests import argocd, consent, manager, namespace_management
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

__all__ = [
    "ApiError",
    "Installation",
    "Proxy",
    "address",
    "argocd",
    "consent",
    "eventually",
    "manager",
    "namespace_management",
]
