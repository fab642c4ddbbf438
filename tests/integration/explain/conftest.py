import pytest

from tests.integration.explain.world import World
from tests.support import manifests as m


@pytest.fixture(scope="module")
def world(admin, module_namespaces, module_installations):
    return World(admin, module_namespaces, module_installations(), "--watch-kind", "/".join(m.SEARCH_CLUSTER))
