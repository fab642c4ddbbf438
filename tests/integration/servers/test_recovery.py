"""When an outage ends, no work sleeps on for a minute because of it."""

import base64

from aiohttp import web

from tests.support import argocd, eventually, namespace_management
from tests.support import manifests as m
from tests.support.gateway import Gateway


class JustStarted(Gateway):
    """Answers 403 once for one path, as an API server does until it has loaded its RBAC."""

    refuses = None

    async def _serve(self, request):
        if request.path != self.refuses:
            return await super()._serve(request)
        self.refuses = None
        return web.Response(status=403, text="forbidden")


def test_a_tenant_that_one_403_kept_off_a_list_is_listed_before_the_lists_resync(
    control_plane, admin, namespaces, installation, tmp_path
):
    gitops, shop = namespaces("gitops"), namespaces("shop")

    def listed():
        return [base64.b64decode(found["data"]["namespaces"]).decode() for found in admin.list(*m.SECRET, gitops)]

    admin.apply(argocd(gitops, allow=[shop]))
    admin.apply(namespace_management(shop, gitops))
    installation.migrate()
    installation.start("watch", "--watch-namespace", f"{gitops},{shop}")
    first = installation.start("work")
    eventually(listed, 60, equals=[f"{gitops},{shop}"])
    assert first.stop() == 0
    admin.delete(*m.SECRET, "argocd-default-cluster-config", gitops)

    with JustStarted(control_plane) as gateway:
        gateway.refuses = f"/api/v1/namespaces/{shop}"
        kubeconfig = admin.kubeconfig(tmp_path / "kubeconfig", server=gateway.url)
        installation.start("work", env={"KUBECONFIG": kubeconfig})
        eventually(lambda: gateway.refuses is None, 60)
        # The list's own resync comes after 45 s at the earliest.
        eventually(listed, 30, equals=[f"{gitops},{shop}"])
