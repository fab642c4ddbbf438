"""Commands that need only a kubeconfig: who can act in a namespace, and which controllers it could let in."""

from typing import Annotated

from typer import Argument, Exit, Option

from tenantry.cli import values
from tenantry.cli.options import At, Can, FindOptions, Format, LookupOptions, Output, refuse_csv
from tenantry.cli.output import Row, note, say, say_commands, show
from tenantry.model.errors import UsageError
from tenantry.process.pasting import in_answer

_ANSWERS = {True: "yes", False: "no", None: "not checked"}


def access(
    where: LookupOptions,
    namespace: Annotated[str | None, Argument(metavar="NS", help="The namespace. With none, an overview.")] = None,
    can: Can = None,
    include_system: Annotated[bool, Option("--include-system", help="Also show the control plane's own.")] = False,
    at: At = None,
    output: Output = Format.TABLE,
) -> None:
    """Show who from outside can act in a namespace, and whether that was agreed.

    It needs only a kubeconfig, even a tenant's. With --at it answers from the record instead.
    It exits with 1 if something was unreadable.

    Example:
        tenantry access
        tenantry access storefront --can "get secrets"
        tenantry access storefront --can "get secrets" --at 2027-03-01T09:30:00Z
    """
    namespace = values.optional_namespace(namespace)
    if at is not None:
        _from_record(where, namespace, can, at, output)
        return
    import asyncio

    from tenantry.admin.access import answers, question
    from tenantry.admin.access.overview import overview
    from tenantry.admin.access.reading import Rbac, for_tenant, read_rbac
    from tenantry.cli import access_output
    from tenantry.kube.client import Kube
    from tenantry.model.rules import Request

    async def read() -> tuple[Rbac, Request | None]:
        async with Kube.connect(where.settings()) as kube:
            rbac = await read_rbac(kube, namespace)
            request = None if can is None else question.request_of(can, rbac.catalog, rbac.bound_rules())
            return await for_tenant(kube, rbac, request) if rbac.is_tenants else rbac, request

    if can is not None:
        question.words_of(can)
    rbac, request = asyncio.run(read())
    found = answers.ways_in(
        rbac.bindings, rbac.origin, rbac.catalog, namespace=namespace, request=request, with_system=include_system
    )
    empty = access_output.when_empty(found, rbac)
    if namespace:
        access_output.print_ways(namespace, found.ways, output, empty)
    else:
        access_output.print_overview(overview(found.ways, rbac.namespaces), output, empty)
    access_output.print_omissions(found, rbac)
    if rbac.unread:
        raise Exit(1)


def _from_record(where: LookupOptions, namespace: str | None, can: str | None, at: str, output: Format) -> None:
    if namespace is None:
        raise UsageError("--at answers for one namespace: name it, or see all with `tenantry tenants --at`")
    from tenantry.cli.access_output import WAY_COLUMNS
    from tenantry.wiring.asking import asking

    with asking("access", where.lookup, namespace=namespace, at=at, can=can) as found:
        rows = found.taken()
    show(rows, output, WAY_COLUMNS, "The record has no such access. The notes say what it does not cover.")
    if any(row["allows"] is None for row in rows):
        raise Exit(1)


async def managers(
    where: FindOptions,
    manager: Annotated[str | None, Argument(metavar="MANAGER", help="Only this NAMESPACE or NAMESPACE/NAME.")] = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", metavar="NS", help="Say which managers accept it.")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show which controllers you could consent to, what each would get, and a consent to apply. Any user may.

    Example:
        tenantry managers -n storefront
        tenantry managers search-system/opensearch -n storefront
    """
    refuse_csv(output, "managers")
    namespace = values.optional_namespace(namespace)
    from tenantry.admin.managers import listing
    from tenantry.kube.client import Kube

    async with Kube.connect(where.settings()) as kube:
        rows, notes = await listing(kube, namespace, where.installation)
    rows = [row for row in rows if manager in (None, row["manager"], f"{row['manager']}/{row['managerName']}")]
    note(*notes)
    if output is not Format.TABLE or not rows:
        show(rows, output, {}, "No manager of that name is published." if manager else "No manager is published.")
        return
    for number, row in enumerate(in_answer(rows)):
        print(end="\n" if number else "")
        _print_manager(row, namespace)


def _print_manager(row: Row, namespace: str | None) -> None:
    say("", f"{row['managerKind']} {row['manager']}/{row['managerName']}, of {row['installation']}", style="bold")
    say("  Accepts:  ", f"{namespace}: {_ANSWERS[row['accepts']]}" if namespace else "not checked: give --namespace")
    say("  Confined: ", ": ".join(filter(None, (_ANSWERS[row["confined"]], "; ".join(row["clusterWide"])))))
    for right in row["rights"]:
        allows = right["allows"] or "its rules are not published, so ask your administrator for them"
        say("  Gets:     ", f"{right['serviceAccount']} as {right['roleKind']} {right['role']}: {allows}")
    for label in row["labels"]:
        say("  Gets:     ", f"the label {label}={row['manager']} on your namespace")
    if row["accepts"] is False:
        say("  Consent:  ", f"first have the owner of {row['manager']} allow {namespace}")
        return
    bound = "with what it gets now as its ceiling" if "ceiling" in row["consent"]["spec"] else "which has no ceiling"
    say("  Consent:  ", f"create a {row['consent']['kind']}, {bound}:")
    say_commands("    ", row["commands"])
