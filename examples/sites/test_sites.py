"""The operator's unit tests. They need pytest and pytest-asyncio, and no cluster."""

import pytest
from sites import site, theme

from tenantry import PermanentError
from tenantry.testing import MemoryClient

pytestmark = pytest.mark.asyncio
CALM = {"apiVersion": "example.com/v1", "kind": "Theme", "metadata": {"name": "calm"}, "spec": {"colour": "navy"}}
BLOG = CALM | {"kind": "Site", "metadata": {"name": "blog"}, "spec": {"theme": "calm", "text": "a < b"}}


async def test_a_site_gets_its_page_in_its_theme():
    client = MemoryClient(BLOG, CALM)
    await client.handle(site)
    assert client.objects["v1/ConfigMap", "blog"]["data"] == {"index.html": '<body text="navy">a &lt; b</body>'}
    assert client.resource.status == {"ready": False}


async def test_a_site_is_ready_once_its_deployment_is():
    client = MemoryClient(BLOG, CALM)
    await client.handle(site)
    client.objects["apps/v1/Deployment", "blog"]["status"] = {"readyReplicas": 1}
    await client.handle(site)
    assert (client.resource.status, client.events[0].reason) == ({"ready": True}, "Serving")


async def test_a_missing_theme_and_a_wrong_spec_are_not_retried():
    with pytest.raises(PermanentError, match="no Theme calm"):
        await MemoryClient(BLOG).handle(site)
    with pytest.raises(PermanentError, match=r"spec\.replicas"):
        await MemoryClient(BLOG | {"spec": BLOG["spec"] | {"replicas": 9}}, CALM).handle(site)


async def test_a_theme_stays_while_a_site_uses_it():
    client = MemoryClient(CALM, BLOG)
    await client.handle(theme)
    client.start_deletion()
    assert await client.handle(theme) and client.resource.status == {"sites": 1}
    del client.objects["example.com/v1/Site", "blog"]
    await client.handle(theme)
    assert client.resource.deleted
