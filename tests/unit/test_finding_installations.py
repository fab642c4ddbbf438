"""Which installation `plan` and `adopt` take when none is named."""

import asyncio
import json

import pytest

from tenantry.admin.installations import SETTINGS, Ambiguous
from tenantry.model import directory, marks
from tenantry.model.facts import Claim, Grant, ManagerRef
from tenantry.model.kinds import CLUSTER_ROLE, CONFIG_MAP, NAMESPACE
from tenantry.process.settings import Lookup
from tenantry.wiring.installation import find_installation

CLAIM = Claim(grants=(Grant(manager=ManagerRef(kind="Manager", namespace="ops", name="operator")),))
SHOP = frozenset(["shop"])


def marked(key, **value):
    return {"metadata": {"name": "chart", "labels": {key: ""}, "annotations": {key: json.dumps(value)}}}


class Cluster:
    """It has these charts' installations, and one namespace."""

    def __init__(self, charts, claimant):
        annotations = {marks.INSTALLATION: claimant, marks.GRANTS: CLAIM.model_dump_json()} if claimant else {}
        entry = {"namespace": "tenantry", "worker": "worker", "pods": ""}
        self.listed_everywhere = False
        self._objects = {
            NAMESPACE: [{"metadata": {"name": "shop", "uid": "1", "annotations": annotations}}],
            CLUSTER_ROLE: [marked(SETTINGS, installation=name) for name in charts],
            CONFIG_MAP: [marked(directory.MARK, installation=name, **entry) for name in charts],
        }

    async def items(self, kind, namespace, selector=None):
        self.listed_everywhere |= namespace is None
        return self._objects[kind]

    async def get(self, kind, namespace, name):
        return self._objects[kind][0]


@pytest.mark.parametrize(
    ("charts", "claimant", "within", "is_running", "expected"),
    [
        (["prod"], "default", None, False, "default, prod"),
        (["prod"], "default", SHOP, False, "default, prod"),
        (["prod"], None, SHOP, False, "prod"),
        (["default", "prod"], "prod", SHOP, False, "prod"),
        ([], "local", SHOP, False, "local"),
        (["prod"], None, None, True, "default, prod"),
        (["default"], None, None, True, "default"),
        ([], "other", None, True, "default"),
    ],
)
def test_nothing_of_a_trial_wins_over_the_chart(monkeypatch, charts, claimant, within, is_running, expected):
    monkeypatch.setattr("tenantry.wiring.asking.is_running", lambda _: is_running)
    monkeypatch.setattr("tenantry.wiring.installation.found_installation", lambda _: None)
    cluster = Cluster(charts, claimant)
    finding = find_installation(cluster, Lookup(), None, None, within)
    if ", " in expected:
        with pytest.raises(Ambiguous, match=expected):
            asyncio.run(finding)
    else:
        assert asyncio.run(finding) == expected
    assert not (within and cluster.listed_everywhere)
