"""The harness's way to wait for a condition."""

import pytest

from tests.support import eventually


def test_a_wait_that_fails_shows_the_condition_and_the_last_value():
    with pytest.raises(AssertionError, match=r"(?s)not 'Managed'.*lambda: .*returned 'Pending'"):
        eventually(lambda: "Pending", 0, equals="Managed")
