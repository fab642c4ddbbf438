"""What the tests of plan, adopt, release and dry runs ask of the cluster."""

from base64 import b64decode

from reconciler.managers.argocd import CONTROLLER, RULES, SERVER
from tenantry.marks import ARGOCD_MANAGED_BY
from tests.support import eventually
from tests.support import manifests as m

ONLY_KUBECONFIG = {"TENANTRY_NATS_URL": None, "TENANTRY_DATABASE_URL": None}
SECRET_NAME = "argocd-default-cluster-config"


def has_access(admin, gitops, tenant):
    return admin.can(f"{gitops}/argocd-{CONTROLLER}", "create", "deployments.apps", tenant)


def rbac_in(admin, namespace):
    found = (body for kind in (m.ROLE, m.ROLE_BINDING) for body in admin.list(*kind, namespace))
    return {(body["kind"], body["metadata"]["name"]): body for body in found}


def metadata(admin, namespace):
    return admin.get(*m.NAMESPACE, namespace)["metadata"]


def listed(admin, gitops):
    return set(b64decode(admin.get(*m.SECRET, SECRET_NAME, gitops)["data"]["namespaces"]).decode().split(","))


def writes(installation, since=None):
    return [request for request in installation.requests(since) if request.is_write]


def binding(name, namespace, role, *accounts, role_kind="Role", labels=None):
    return m.manifest(
        m.ROLE_BINDING if namespace else m.CLUSTER_ROLE_BINDING,
        name,
        namespace,
        labels=labels,
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role},
        subjects=[
            {"kind": "ServiceAccount", "namespace": account.split("/")[0], "name": account.split("/")[1]}
            for account in accounts
        ],
    )


def reader(admin, home, *, resources=("*",), inside=(None,)):
    """A ServiceAccount that can only read: everywhere, or `inside` these namespaces."""
    rules = [{"apiGroups": ["*"], "resources": list(resources), "verbs": ["get", "list", "watch"]}]
    admin.apply(m.manifest(m.CLUSTER_ROLE, home, rules=rules))
    for namespace in inside:
        admin.apply(binding(home, namespace, home, f"{home}/reader", role_kind="ClusterRole"))
    eventually(lambda: all(admin.can(f"{home}/reader", "list", "namespaces", namespace) for namespace in inside))
    return f"{home}/reader"


def as_the_operator_left_it(admin, gitops, *tenants):
    labels = {"app.kubernetes.io/part-of": "argocd", "app.kubernetes.io/managed-by": "argocd"}
    for tenant in tenants:
        admin.patch(*m.NAMESPACE, tenant, body={"metadata": {"labels": {ARGOCD_MANAGED_BY: gitops}}})
        for component in (CONTROLLER, SERVER):
            name = f"argocd-{component}"
            admin.apply(m.manifest(m.ROLE, name, tenant, labels=labels, rules=RULES[component]))
            admin.apply(binding(name, tenant, name, f"{gitops}/{name}", labels=labels))
    data = {"server": "https://kubernetes.default.svc", "namespaces": ",".join(sorted([gitops, *tenants]))}
    kind = {"argocd.argoproj.io/secret-type": "cluster"}
    admin.apply(m.manifest(m.SECRET, SECRET_NAME, gitops, labels=kind, stringData=data))
