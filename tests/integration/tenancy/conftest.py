import pytest

from tests.support.installation import SHORT_GRACE


@pytest.fixture(scope="module")
def stage(request, module_stage):
    """One installation for the whole module. It watches all namespaces, with the module's `OPTIONS` and `ENV`."""
    module_stage.new_installation(env=getattr(request.module, "ENV", SHORT_GRACE))
    return module_stage.start(*getattr(request.module, "OPTIONS", ()))
