"""The manual's commands are run as they are written."""

import re
import shlex

import pytest

from tests.support import eventually
from tests.support.crd_files import third_party_crds
from tests.support.process import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# The pages share one cluster and one installation, so each starts from what the one before has left.
ORDER = ["crds", "quickstart", "plan", "argocd", "events", "recovery", "scope", "troubleshooting", "handlers"]
NOT_RUN = {
    "make ": "CI runs make, and tests/chaos the chaos run",
    ". ": "it only sets variables",
    "tenantry sandbox": "tests/integration/setup runs it",
    "tenantry adopt": "it needs what argocd-operator leaves, which tests/integration/adopt sets up",
    "docker ": "there is no container engine",
    " exec ": "there are no pods",
}
# The exit codes that the pages themselves lead one to expect.
EXPECTED = {"tenantry plan": 3, "tenantry doctor": 1}


def commands_in(page):
    for language, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("$ ") or (language == "sh" and line.strip() and not line.startswith("#")):
                yield line.removeprefix("$ ")


class Reader:
    """Someone who types what the manual says."""

    def __init__(self, installation):
        self._installation = installation
        self._running = {}
        for part in ("examples", "deploy"):
            (installation.folder / part).symlink_to(ROOT / part)

    def type(self, line):
        line = line.replace("--installation NAME", f"--installation {self._installation.name}")
        if line.startswith("tenantry run"):
            self._run(shlex.split(line, comments=True)[1:])
        elif line.startswith("kubectl") and " auth can-i " in line:
            eventually(lambda: self._shell(line))  # The authorizer's cache trails the status.
        else:
            self._shell(line)
        if line.startswith("helm uninstall"):
            # `run` stands in for the release's pods. Left running, it would repair what `release` takes away.
            assert self._running.pop(False).stop() == 0

    def _shell(self, line):
        expected = next((code for start, code in EXPECTED.items() if line.startswith(start)), 0)
        return self._installation.shell(line, input="y\n", code=expected)

    def _run(self, arguments):
        is_dry = "--dry-run" in arguments
        if is_dry in self._running:
            assert self._running[is_dry].stop() == 0
        self._running[is_dry] = self._installation.start(*arguments)
        self._running[is_dry].wait_for_log("worker started", timeout=60)
        flags = ["--dry-run"] * is_dry
        eventually(lambda: any(row["state"] != "Stale" for row in self._installation.json("watchers", *flags)))


@pytest.mark.long
@pytest.mark.timeout(900)
def test_every_command_in_the_manual_works_as_written(own_control_plane, installations, tmp_path):
    own_control_plane.admin.install_crds(*third_party_crds(tmp_path))
    reader = Reader(installations(kubeconfig=own_control_plane.kubeconfig, nats_url=None, database=None))
    pages = sorted(PAGES, key=lambda page: ORDER.index(page.stem) if page.stem in ORDER else len(ORDER))
    typed = 0
    for page in pages:
        for line in commands_in(page):
            if not any(line.startswith(part) or (part[0] == " " and part in line) for part in NOT_RUN):
                reader.type(line)
                typed += 1
    assert typed > 30
