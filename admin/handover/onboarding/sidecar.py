"""The patch that puts `tenantry proxy` into a controller's Pod."""

from admin.handover.onboarding.move import Account
from tenantry.shapes import Body

NAME = "tenantry-proxy"
_FOLDER, _ACCOUNT_FOLDER = "/var/run/tenantry", "/var/run/secrets/kubernetes.io/serviceaccount"
# The Pod's containers share their ports, and controllers tend to take 8080, 8081, 8443 and 9443.
_PORT, _PROBE_PORT = 16443, 16081
_IMAGE_USER = 65532


def example_workload(account: Account) -> Body:
    """Stands in for a workload that was not found."""
    pod = {"containers": [{"name": "manager"}]}
    return {"kind": "Deployment", "metadata": {"name": account.name}, "spec": {"template": {"spec": pod}}}


def patch(account: Account, workload: Body, image: str) -> Body:
    """A strategic merge patch. Each container finds the proxy where it looked for the API server."""
    pod = workload["spec"]["template"]["spec"]
    user, changing = shared_user(workload)
    containers = [
        {
            "name": container["name"],
            "env": [
                {"name": "KUBECONFIG", "value": f"{_FOLDER}/kubeconfig"},
                {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
                {"name": "KUBERNETES_SERVICE_PORT", "value": str(_PORT)},
            ],
            "volumeMounts": [
                {"name": NAME, "mountPath": path, "readOnly": True} for path in (_FOLDER, _ACCOUNT_FOLDER)
            ],
        }
        | ({"securityContext": {"runAsUser": user}} if container["name"] in changing else {})
        for container in _controllers(pod)
    ]
    spec = {
        "initContainers": [_proxy(account, pod, image, user)],
        "containers": containers,
        "volumes": [{"name": NAME, "emptyDir": {"medium": "Memory"}}],
    }
    metadata = {"name": workload["metadata"]["name"], "namespace": account.home}
    return {
        "apiVersion": "apps/v1",
        "kind": workload["kind"],
        "metadata": metadata,
        "spec": {"template": {"spec": spec}},
    }


def shared_user(workload: Body) -> tuple[int, list[str]]:
    """The proxy's user, who alone can read its files, and the containers that must change to that user."""
    pod = workload["spec"]["template"]["spec"]
    default = (pod.get("securityContext") or {}).get("runAsUser")
    users = {one["name"]: (one.get("securityContext") or {}).get("runAsUser", default) for one in _controllers(pod)}
    user = next((found for found in users.values() if found is not None), _IMAGE_USER)
    return user, [name for name, found in users.items() if found != user]


def _controllers(pod: Body) -> list[Body]:
    return [container for container in pod["containers"] if container["name"] != NAME]


def _proxy(account: Account, pod: Body, image: str, user: int) -> Body:
    # Where the Pod mounts its token by hand, the proxy takes that mount over.
    mounts = (mount for container in pod["containers"] for mount in container.get("volumeMounts") or ())
    token = [mount for mount in mounts if mount["mountPath"].rstrip("/") == _ACCOUNT_FOLDER and mount["name"] != NAME]
    return {
        "name": NAME,
        "image": image,
        # This makes it a sidecar: the controller starts once the probe passes, and stops before it.
        "restartPolicy": "Always",
        "args": [
            "proxy",
            f"--scope-from={account.home}/{account.config_map}",
            f"--write-kubeconfig={_FOLDER}/kubeconfig",
            f"--write-service-account={_FOLDER}",
            f"--listen-port={_PORT}",
            f"--health-probe-bind-address=:{_PROBE_PORT}",
        ],
        "startupProbe": {
            "httpGet": {"path": "/readyz", "port": _PROBE_PORT},
            "periodSeconds": 1,
            "failureThreshold": 120,
        },
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": _PROBE_PORT}, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "20m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "runAsUser": user,
            "runAsNonRoot": user != 0,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [{"name": NAME, "mountPath": _FOLDER}, *token[:1]],
    }
