"""A slice of `make drill`."""

import pytest

from ledger import Ledger, tool
from tests.load.drill import FAULTS, Drill, Plan

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize("numbers", [[0, 1], [0], [0, 1, 1], [1, 0]], ids=str)
def test_a_lost_repeated_or_reordered_delivery_is_a_problem(tmp_path, numbers):
    drill = Drill(Plan(("plain",), runs=1, deliveries=2), tmp_path)
    [name] = drill.tool_of
    with Ledger(":memory:") as drill.ledger, drill.ledger.run(name) as run:
        for name_of_tool in ("first", "second"):
            run.call(tool(lambda: None, name=name_of_tool))
        (tmp_path / "requests").write_text("".join(f"plain {name} {n} key 1\n" for n in numbers))
        drill._judge_destination()
    assert bool(drill.problems) == (numbers != [0, 1])
