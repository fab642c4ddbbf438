"""Starts a control plane for tests."""

from contextlib import contextmanager

from tenantry.sandbox.control_plane import ControlPlane
from tenantry.sandbox.stack import crd_files, scratch_folder
from tests.support.crd_files import third_party_crds
from tests.support.kubeconfigs import admit_users, serving_certificate, write


@contextmanager
def running_plane(crds=None, *, upstream=False, audit=False, fairness=False):
    """It serves the files `crds`, by default the sandbox's. `upstream` adds those of `third_party_crds`.

    Upstream's CRDs cost an API server three seconds of CPU, so one that serves few tests does without them.
    API Priority and Fairness adds to the cost of every request, so only a test of it asks for `fairness`.
    """
    with scratch_folder() as folder:
        plane = ControlPlane(folder, audit=audit)
        admit_users(plane.apiserver)
        plane.apiserver.flags.append(f"--enable-priority-and-fairness={str(fairness).lower()}")
        # Every watch opens a connection, and the server's own RSA key would make each of those cost more.
        for name, text in zip(("apiserver.crt", "apiserver.key"), serving_certificate(), strict=True):
            write(plane.apiserver.folder / name, text)
        with plane:
            others = third_party_crds(folder) if upstream else []
            plane.admin.install_crds(*others, *(crd_files() if crds is None else crds))
            yield plane
