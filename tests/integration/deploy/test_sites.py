"""examples/sites with its own values, so with the chart's rights and no others: two workers, one of which is killed."""

import json
import secrets

import pytest
import yaml

from tests.integration.deploy.stories import DEPLOYMENT, refusals
from tests.support import manifests as m
from tests.support.chart import scoped
from tests.support.process import ROOT
from tests.support.waiting import wait

EXAMPLE = ROOT / "examples/sites"
SITE, THEME = ("example.com/v1", "Site"), ("example.com/v1", "Theme")


@pytest.mark.long
def test_the_example_uses_all_of_it_and_carries_on_when_a_worker_is_killed(
    plane, admin, namespaces, new_release, postgres
):
    shop, release = namespaces("shop"), new_release()
    admin.install_crds(EXAMPLE / "crds.yaml")
    url = postgres.create_database(f"sites_{secrets.token_hex(4)}")
    admin.apply(m.manifest(m.SECRET, "sql", release.namespace, stringData={"url": url}))
    admin.apply(
        m.manifest(m.CONFIG_MAP, "sites", release.namespace, data={"sites.py": (EXAMPLE / "sites.py").read_text()})
    )
    values = yaml.safe_load((EXAMPLE / "values.yaml").read_text())
    release.install(**scoped(shop), **values, database={"existingSecret": "sql"}, worker={"replicas": 2}).kubelet.sync()
    names = [f"site-{number}" for number in range(6)]

    def site(name, **spec):
        admin.apply(m.manifest(SITE, name, shop, spec={"theme": "calm", "text": "s3cret-text"} | spec))

    def pages():
        found = admin.list(*m.CONFIG_MAP, shop)
        return {
            one["metadata"]["name"]: one["data"]["index.html"].split('"')[1]
            for one in found
            if "index.html" in one["data"]
        }

    def told(name, reason):
        found = admin.list("v1", "Event", shop)
        return " ".join(
            one["message"] for one in found if (one["involvedObject"]["name"], one["reason"]) == (name, reason)
        )

    site("wrong", replicas=9, theme="other")
    for name in names:
        site(name)
    wait(lambda: "spec.replicas" in told("wrong", "InvalidSpec") and "no Theme calm" in told(names[0], "HandlerFailed"))
    admin.apply(m.manifest(THEME, "calm", shop, spec={"colour": "navy"}))
    wait(pages, equals=dict.fromkeys(names, "navy"))
    assert "handlers" in [one["name"] for one in release.json("doctor") if one["result"] == "Passed"]

    admin.apply(m.manifest(THEME, "calm", shop, spec={"colour": "teal"}))
    release.kubelet.pods["tenantry-worker", 1].close()
    wait(pages, equals=dict.fromkeys(names, "teal"))
    admin.delete(*m.CONFIG_MAP, names[0], shop)
    admin.patch(*m.CONFIG_MAP, names[1], shop, body={"data": {"index.html": '"defaced"'}})
    ready = {"status": {"replicas": 1, "readyReplicas": 1}}
    admin.patch(*DEPLOYMENT, names[2], shop, body=ready, subresource="status")
    wait(pages, equals=dict.fromkeys(names, "teal"))
    wait(lambda: admin.get(*SITE, names[2], shop)["status"]["ready"] and told(names[2], "Serving"))

    admin.delete(*THEME, "calm", shop)
    wait(lambda: told("calm", "InUse"))
    site(names[0], theme="other")
    wait(lambda: admin.get(*THEME, "calm", shop)["status"]["sites"], equals=5)
    for name in names[1:]:
        admin.delete(*SITE, name, shop)
    wait(lambda: admin.get(*THEME, "calm", shop), equals=None)
    assert "s3cret-text" not in json.dumps(release.json("events")) and refusals(plane, release) == []
