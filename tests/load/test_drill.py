"""A slice of `make drill`."""

import pytest

from tests.load.drill import FAULTS, Drill, Plan


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("binaries")
def test_workers_lose_repeat_and_reorder_nothing_under_faults(tmp_path):
    plan = Plan(
        ("keyed", "plain"),
        workers=3,
        runs=16,
        deliveries=320,
        rounds=1,
        lease_seconds=2,
        durable=False,
    )
    drill = Drill(plan, tmp_path).run()
    assert drill.problems == []
    assert [drill.counts[each] for each in (*FAULTS, "crash the server")] == [1] * 5
    assert drill.counts["doubts listed"] > drill.counts["doubts that had landed"] > 0
    assert drill.counts["resends that a key absorbed"] > 0
