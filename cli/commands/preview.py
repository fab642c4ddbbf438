"""The command that shows what manifests would do before they are applied."""

from typing import Annotated, Literal

from typer import Exit, Option

from tenantry.cli import values
from tenantry.cli.options import DatabaseOptions, DefaultNamespace, Format, PolicyOptions, ScopeOptions, scope_option
from tenantry.model.errors import UsageError
from tenantry.reconciler.domain.policy import Policy

ACCESS_WOULD_CHANGE = 3


def plan(
    where: DatabaseOptions,
    policy: PolicyOptions,
    filename: Annotated[
        list[str] | None,
        Option("--filename", "-f", metavar="FILE", help="YAML or JSON; a folder; or - for standard input. Repeatable."),
    ] = None,
    base: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="The manifests before the change. What -f lacks of them is deleted. Repeatable."),
    ] = None,
    namespace: DefaultNamespace = None,
    watch_namespace: Annotated[list[str] | None, scope_option("The scope. By default, the chart's, or all.")] = None,
    delete: Annotated[bool, Option("--delete", help="As if these objects were deleted.")] = False,
    output: Annotated[
        Literal["table", "json", "yaml", "markdown"], Option("--output", "-o", help="How to print.")
    ] = "table",
) -> None:
    """Show who would gain or lose access by these manifests or policy options. It writes nothing.

    It exits with 3 if access would change.

    Example:
        tenantry plan -f tenant.yaml
        helm template ./platform | tenantry plan -f - -o json
        tenantry plan -f tenants --base ../main/tenants -o markdown
    """
    from tenantry.admin.preview import manifests

    if not (filename or (policy and not base and not delete)):
        raise UsageError("Missing option '--filename' / '-f'. Without it, only a change of a policy option is planned")
    if base and delete:
        raise UsageError("give --base or --delete, not both")
    default_namespace, files = namespace and values.namespace(namespace), filename or []
    found = manifests.load(files, default_namespace)
    before = manifests.load(base, default_namespace, is_base=True) if base else found
    if files and found.is_empty and before.is_empty:
        raise UsageError(f"there is no Kubernetes object in {', '.join(files)}")
    found = found.since(before) if base else found
    import asyncio

    from tenantry.cli.plan_output import print_markdown, print_plan
    from tenantry.model.scope import parse_scope
    from tenantry.wiring.planning import plan_of

    given, source = ScopeOptions(watch_namespace).namespaces()
    scope = parse_scope(given, None, source) if given else None
    Policy().with_options(policy)  # A bad option is refused before the cluster is asked.
    found = found.as_deleted() if delete else found
    result, basis = asyncio.run(plan_of(where.lookup, found, policy, scope))
    if output == "markdown":
        print_markdown(result, basis)
    else:
        print_plan(result, Format(output))
    if any(effect.change != "None" for effect in result.effects):
        raise Exit(ACCESS_WOULD_CHANGE)
