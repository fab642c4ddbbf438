import pytest

from tests.support.installation import SHORT_GRACE


@pytest.fixture(scope="module")
def stage(request, module_stage):
    """One installation for the whole module. It watches all namespaces, with the module's `OPTIONS`."""
    module_stage.new_installation(env=SHORT_GRACE)
    return module_stage.start(*getattr(request.module, "OPTIONS", ()))
