"""An operator for two kinds. A Site is a page that is served in a Theme. A Theme stays while a Site uses it.

kubectl apply -f examples/sites/crds.yaml
tenantry run --watch-namespace default --handlers examples/sites/sites.py
"""

from html import escape

from pydantic import BaseModel, Field

from tenantry import Client, PermanentError, Resource, RunAgain, handler

SITE, THEME = "example.com/v1/Site", "example.com/v1/Theme"


class SiteSpec(BaseModel):
    theme: str
    text: str = Field(max_length=1000)
    replicas: int = Field(default=1, ge=0, le=5)


async def sites_using(theme: Resource, client: Client) -> list[str]:
    sites = await client.list(SITE, fields=f"spec.theme={theme.name}")
    return [site["metadata"]["name"] for site in sites]


@handler(SITE, owns=["v1/ConfigMap", "apps/v1/Deployment"], watches={THEME: sites_using})
async def site(site: Resource[SiteSpec], client: Client) -> None:
    if site.deleted or site.deleting:
        return  # Kubernetes deletes what it owns along with it.
    theme = await client.get(THEME, site.spec.theme)
    if theme is None:
        raise PermanentError(f"there is no Theme {site.spec.theme}")  # Creating it calls this again.

    page = f'<body text="{escape(theme["spec"]["colour"])}">{escape(site.spec.text)}</body>'
    metadata, labels = {"name": site.name}, {"example.com/site": site.name}
    await client.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"index.html": page}})
    mount = {"name": "page", "mountPath": "/usr/share/nginx/html"}
    pod = {
        "containers": [{"name": "web", "image": "nginx:stable", "volumeMounts": [mount]}],
        "volumes": [{"name": "page", "configMap": {"name": site.name}}],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": site.spec.replicas, "selector": {"matchLabels": labels}, "template": template}
    deployment = await client.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})

    is_ready = deployment.get("status", {}).get("readyReplicas", 0) >= site.spec.replicas
    if is_ready and not site.status.get("ready"):
        await client.event("Serving", f"The page is served in the Theme {site.spec.theme}")
    await client.set_status({"ready": is_ready})


@handler(THEME, watches={SITE: lambda site: [site.spec["theme"]]}, finalizer="example.com/in-use")
async def theme(theme: Resource, client: Client) -> RunAgain | None:
    if theme.deleted:
        return None
    sites = await sites_using(theme, client)
    await client.set_status({"sites": len(sites)})
    if theme.deleting and sites:
        await client.event("InUse", f"It stays until no Site uses it: {', '.join(sites)}", warning=True)
        return RunAgain(after=600)  # The finalizer goes only when a call returns None.
    return None
