"""The labels and annotations that say what Tenantry made. They are a stored format."""

from typing import Any

INSTALLATION = "tenantry.dev/installation"
MANAGER = "tenantry.dev/manager"
GRANTS = "tenantry.dev/grants"
LISTED_PREFIX = "tenantry.dev/listed."
CHANGED_AT = "tenantry.dev/changed-at"
RESTART = "tenantry.dev/restart"
RESTARTED_AT = "tenantry.dev/restarted-at"
SCOPE = "tenantry.dev/scope"
ADOPTED = "tenantry.dev/adopted"

ARGOCD_MANAGED_BY = "argocd.argoproj.io/managed-by"


def labels_of(body: dict[str, Any]) -> dict[str, str]:
    return body.get("metadata", {}).get("labels") or {}


def annotations_of(body: dict[str, Any]) -> dict[str, str]:
    return body.get("metadata", {}).get("annotations") or {}


def owner_of(body: dict[str, Any]) -> str | None:
    """The label makes our objects selectable; the annotation outlives a stripped label."""
    return annotations_of(body).get(INSTALLATION) or labels_of(body).get(INSTALLATION)


def ownership(installation: str, manager: str) -> dict[str, Any]:
    return {
        "labels": {INSTALLATION: installation, "app.kubernetes.io/managed-by": "tenantry"},
        "annotations": {INSTALLATION: installation, MANAGER: manager},
    }


def selector(installation: str) -> str:
    return f"{INSTALLATION}={installation}"
