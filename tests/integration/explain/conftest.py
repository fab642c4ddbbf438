from contextlib import closing

import pytest

from tests.integration.explain.stage import ExplainStage
from tests.support.manifests import SEARCH
from tests.support.namespaces import SIDES


@pytest.fixture(scope="module")
def stage(request, module_namespaces, module_installations):
    with closing(ExplainStage(request.getfixturevalue, module_namespaces, module_installations)) as made:
        made.begin("--watch-kind", SEARCH)
        yield made


@pytest.fixture
def swept(stage):
    """Removes the test's namespaces and managers afterwards, or each later test would pay for their checks."""
    with stage.namespaces.briefly():
        yield
        stage.namespaces.sweep(SIDES)
