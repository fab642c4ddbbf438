"""Kopf as its tutorial teaches: `on.create`, the typed client, default settings.

Two things are kinder than the tutorial: one client serves all calls, and the manager's rules come from an index.
"""

import os
from typing import Any

import kopf
import kubernetes

from bench import job


@kopf.on.startup()
def start(memo: Any, **_: Any) -> None:
    client = kubernetes.config.new_client_from_config()
    memo.core = kubernetes.client.CoreV1Api(client)
    memo.rbac = kubernetes.client.RbacAuthorizationV1Api(client)


@kopf.index("argoproj.io", "v1beta1", "argocds")
def rules(namespace: Any, spec: Any, **_: Any) -> dict[str, list[Any]]:
    return {namespace: list(spec.get("namespaceManagement", ()))}


@kopf.on.create("argoproj.io", "v1beta1", "namespacemanagements")
def onboard(namespace: Any, spec: Any, patch: kopf.Patch, memo: Any, **indices: Any) -> None:
    manager = spec["managedBy"]
    if not any(job.allows(found, namespace) for found in indices["rules"].get(manager, ())):
        raise kopf.PermanentError(f"{manager} does not allow {namespace}")
    memo.core.patch_namespace(namespace, job.label(manager))
    for account in job.ACCOUNTS:
        if (role_kind := os.environ[job.ROLE_KIND]) == "Role":
            memo.rbac.create_namespaced_role(namespace, job.role(account))
        memo.rbac.create_namespaced_role_binding(namespace, job.binding(account, manager, role_kind))
    patch.status.update(job.success())
