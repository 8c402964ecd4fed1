"""The pauses between tries."""

import random

import pytest

from ledger.backoff import pause_after


@pytest.mark.parametrize(("tries", "most"), [(1, 0.1), (2, 0.2), (4, 0.8), (5000, 10)])
def test_pauses_double_up_to_a_limit_and_differ(tries, most):
    pauses = {pause_after(tries, 0.1, 10) for _ in range(50)}
    assert len(pauses) > 40
    assert most / 2 <= min(pauses) < max(pauses) <= most


def test_the_applications_random_numbers_are_left_alone():
    before = random.getstate()
    pause_after(1, 0.1, 10)
    assert random.getstate() == before
