"""The sentence and the fix for each thing that the workers' checks find. Nothing here does I/O."""

from collections.abc import Iterable, Sequence

from tenantry.admin.diagnosis.answers import Fix, Note, do
from tenantry.admin.diagnosis.commands import kubectl
from tenantry.model.events import TenancyChanged
from tenantry.model.findings import Degradation, ForeignBinding
from tenantry.model.health import PROXY_UNCHECKED
from tenantry.model.kinds import ROLE_BINDING
from tenantry.model.reasons import Degraded

_REPORT = "If the controller has a proxy, see that it runs, and may get, create and patch that ConfigMap"
_RIGHTS = "`tenantry doctor --worker-service-account NAMESPACE/NAME` names the rights that a worker lacks"
_MENDING = {
    Degraded.CLUSTER_ROLE_MISSING: "Create the ClusterRole, or correct its name where it is asked for",
    Degraded.SERVICE_ACCOUNT_MISSING: "Name the ServiceAccount that the controller runs as, or install the controller",
    Degraded.LIST_NOT_WRITTEN: "Remove that cause; the worker tries again by itself",
    Degraded.WORKLOAD_MISSING: "Correct spec.publish.restart of the Manager, or install the controller",
    Degraded.RIGHT_MISSING: "Add that right to the controller's role, or roll back the version that asks for it",
    Degraded.PROXY_FAILING: "Read the log of the proxy in the controller's Pod, which has the cause",
    Degraded.OPERATOR_NOT_GRANTED: "See that the operator runs, and read its log",
    Degraded.OPERATOR_GRANTED: "Remove what the operator acts on: a label that was set by hand, or the consent",
}


def notes(outcomes: Iterable[TenancyChanged]) -> list[Note]:
    """What the checks of these tenancies found, for `explain` and the page."""
    found = []
    for outcome in outcomes:
        manager, check = outcome.tenancy.manager, outcome.check
        for one in check.open if check else ():
            message = f"The grant to {manager} has ended, but {one.sentence}"
            found.append(Note(type="AccessRemains", message=message, fix=removal(one, [outcome.namespace])))
        for fault in check.degraded if check else ():
            message = f"The tenancy with {manager} is degraded ({fault.reason}): {fault.message}"
            found.append(Note(type="Degraded", message=message, fix=mending(fault)))
        for what in outcome.unchecked:
            fix = do(f"See who can act there with `tenantry access {outcome.namespace}`. {_RIGHTS}")
            fix = do(_REPORT) if what.startswith(PROXY_UNCHECKED) else fix
            found.append(Note(type="NotChecked", message=f"For {manager}, {what}", fix=fix))
    return found


def mending(fault: Degradation) -> Fix:
    return do(next((text for reason, text in _MENDING.items() if reason == fault.reason), "Remove that cause"))


def removal(one: ForeignBinding, namespaces: Sequence[str]) -> Fix:
    if one.binding_kind == ROLE_BINDING.name:
        commands = (kubectl("delete", "rolebinding", "-n", name, "--", one.binding) for name in namespaces[:10])
        return do("Tenantry did not make it. If that access is not meant, delete it", *commands)
    if one.binding:
        text = (
            "It applies in every namespace. Once the controller's tenants have all consented, and it needs no "
            f"cluster-scoped right from there, take {one.account} out of it, or delete it"
        )
        return do(text, kubectl("delete", "clusterrolebinding", "--", one.binding))
    return do("Remove the access in the cluster's other authorizer, such as your cloud's IAM")
