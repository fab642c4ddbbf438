from contextlib import closing

import pytest

from tests.integration.explain.stage import ExplainStage
from tests.support.manifests import SEARCH


@pytest.fixture(scope="module")
def stage(request, module_namespaces, module_installations):
    with closing(ExplainStage(request.getfixturevalue, module_namespaces, module_installations)) as made:
        made.begin("--watch-kind", SEARCH)
        yield made
