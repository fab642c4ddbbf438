import pytest

from tests.support import address
from tests.support.installation import ONLY_KUBECONFIG


@pytest.fixture
def apply(admin):
    """Like `admin.apply`, and deletes it afterwards: a cluster-wide binding would show in every later test."""
    made = []

    def apply(*manifests):
        made.extend(manifests)
        return [admin.apply(manifest) for manifest in manifests]

    yield apply
    for manifest in reversed(made):
        admin.delete(*address(manifest))


@pytest.fixture
def tenantry(installations):
    """The command, for someone who has a kubeconfig and nothing else."""
    return installations(env=ONLY_KUBECONFIG)
