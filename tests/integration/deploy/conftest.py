"""These tests have a control plane of their own: a release makes cluster-wide objects and CRDs.

No pod runs here. tests/pods has the tests that need one.
"""

import pytest

from tenantry.sandbox.stack import crd_files
from tests.support.crd_files import OWN_CRDS
from tests.support.planes import running_plane
from tests.support.release import Release, releases


@pytest.fixture(scope="package")
def plane():
    with running_plane([file for file in crd_files() if file not in OWN_CRDS]) as plane:
        yield plane


@pytest.fixture(scope="package")
def admin(plane):
    return plane.admin


def _new_release(plane):
    yield from releases(lambda: Release(plane.admin, plane.kubeconfig))


new_release = pytest.fixture(_new_release, name="new_release")
module_release = pytest.fixture(_new_release, scope="module", name="module_release")
