"""Tests that take `stage` run side by side, since most of their time is a wait for a lease or an outage to end.

The first of them to be called starts all that were selected, and each then waits for its own result. Such a test
takes only `stage` and its parameters; TENANTRY_TEST_AT_ONCE=1 runs one at a time.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.integration.faults.stage import Stage


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


@pytest.fixture(scope="session")
def stage(request, tmp_path_factory, control_plane, nats, postgres):
    """Each test's future. The test itself is handed a `Stage` of its own in its place."""
    servers = {"control_plane": control_plane, "nats": nats, "postgres": postgres}
    tmp_path_factory.getbasetemp()

    def play(item):
        with closing(Stage(servers, tmp_path_factory)) as own:
            try:
                item.function(own, **_parameters(item))
            except Exception as error:
                error.add_note(own.report())
                raise

    here = (item for item in request.session.items if item.path.parent == Path(__file__).parent)
    staged = [item for item in here if "stage" in item.fixturenames]
    staged.sort(key=lambda item: not getattr(item.function, "is_long", False))
    pool = ThreadPoolExecutor(int(os.environ.get("TENANTRY_TEST_AT_ONCE", "5")))
    yield {item: pool.submit(play, item) for item in staged}
    pool.shutdown(cancel_futures=True)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent and "stage" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(1200))  # It may be the last to get its turn.


def pytest_pyfunc_call(pyfuncitem):
    if "stage" not in pyfuncitem.funcargs:
        return None
    pyfuncitem.funcargs["stage"][pyfuncitem].result()
    return True
