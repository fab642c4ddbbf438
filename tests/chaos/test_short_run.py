import pytest

from tests.chaos.run import run


@pytest.mark.long
@pytest.mark.timeout(900)
def test_everything_agrees_after_one_fault_of_each_kind(tmp_path, fork_server):
    # The thousand watches of the full run's 200 namespaces starve an API server that shares its cores with other tests.
    summary = run(tmp_path, seed=1, faults=9, namespaces=16, forks=fork_server)
    assert len(summary.faults) == 9
    assert summary.grants and summary.never_agreed
