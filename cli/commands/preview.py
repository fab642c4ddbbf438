"""The command that shows what manifests would do before they are applied."""

import sys
from typing import Annotated

from typer import Context, Exit, Option

from cli import values
from cli.options import ClusterOptions, DatabaseUrl, Format, InstallationOptions, Output, ScopeOptions
from cli.output import Columns, Row, show
from cli.policy_options import PolicyOptions
from tenantry.errors import UsageError

ACCESS_WOULD_CHANGE = 3


def plan(
    invocation: Context,
    filename: Annotated[
        list[str],
        Option("--filename", "-f", metavar="FILE", help="YAML or JSON; a folder; or - for standard input. Repeatable."),
    ],
    installation: InstallationOptions,
    cluster: ClusterOptions,
    policy: PolicyOptions,
    database_url: DatabaseUrl = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", metavar="NS", help="For manifests that name no namespace.")
    ] = None,
    watch_namespace: Annotated[
        list[str] | None,
        Option(
            envvar=[],
            metavar="LIST",
            help="The installation's scope. By default, all namespaces count as watched. "
            "[env var: TENANTRY_WATCH_NAMESPACE, WATCH_NAMESPACE]",
        ),
    ] = None,
    delete: Annotated[bool, Option("--delete", help="As if these objects were deleted, not applied.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Show who would gain or lose access if these manifests were applied. It writes nothing.

    The exit code is 0 if no access would change, 3 if some would, 2 for a bad manifest and 1 for a failure.

    Example:
        tenantry plan -f tenant.yaml
        helm template ./platform | tenantry plan -f - -o json
    """
    from admin.preview import documents, manifests

    found = manifests.select(documents.read(filename), namespace and values.namespace(namespace))
    if not (found.bodies or found.others):
        # Most likely the command before it in a pipe has failed, and "no change" would be a lie.
        raise UsageError(f"there is no Kubernetes object in {', '.join(filename)}")
    import asyncio

    from admin.preview.forecast import Effect, Forecast, Reach
    from cli.effective_policy import choose_policy
    from cli.rows import manager_cell
    from tenantry.kube.client import Kube
    from tenantry.scope import parse_scope

    given, source = ScopeOptions(watch_namespace).namespaces()
    scope = parse_scope(given, None, source)
    chosen = choose_policy(invocation, policy, installation.installation, database_url)
    print(
        f"Scope: {scope}. Objects that bear on access: {len(found.bodies)} of {len(found.bodies) + found.others}.",
        file=sys.stderr,
    )

    async def forecast() -> list[Effect]:
        async with Kube.connect(cluster.settings()) as kube:
            reach = Reach(scope.includes, scope.names if scope.is_explicit else None)
            return await Forecast(kube, chosen, reach, found.bodies, delete).effects()

    rows: list[Row] = [
        {
            "change": effect.change,
            "namespace": effect.namespace,
            "manager": effect.manager.namespace,
            "managerName": effect.manager.name,
            "managerKind": effect.manager.kind,
            "reason": effect.why.reason,
            "message": effect.why.message,
            "rights": [
                {
                    "serviceAccount": f"{effect.manager.namespace}/{right.service_account}",
                    "roleKind": right.role_kind,
                    "role": right.role,
                    "binding": right.binding,
                }
                for right in effect.rights
            ],
            "labels": dict.fromkeys(effect.labels, effect.manager.namespace),
        }
        for effect in asyncio.run(forecast())
    ]
    columns: Columns = {"CHANGE": "change", "NAMESPACE": "namespace", "MANAGER": manager_cell, "REASON": "reason"}
    show(rows, output, {**columns, "ACCESS OR CAUSE": _plan_cell}, "No access would change.")
    if any(row["change"] != "None" for row in rows):
        raise Exit(ACCESS_WOULD_CHANGE)


def _plan_cell(row: Row) -> str:
    parts = [f"{right['serviceAccount']} as {right['roleKind']} {right['role']}" for right in row["rights"]]
    parts += [f"label {key}={value}" for key, value in row["labels"].items()]
    return "; ".join(parts if row["reason"] == "Success" else [*parts, row["message"]])
