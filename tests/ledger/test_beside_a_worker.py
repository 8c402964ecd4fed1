"""A backtrack or a commit ends as it would alone, even if a worker gets to its effect first."""

import pytest

from tests.support.shop import LOST_REPLY, LOST_REQUEST, order, statuses


@pytest.fixture
def race(connect, shop, background):
    """Makes a tool for which a worker, once `race.armed`, makes the next attempt before the writer
    can. That attempt ends in doubt, and the worker's own check of it never comes back."""

    def make(**options):
        worker = connect(shop.tool(check=True, destination="shop", **options))

        def destination(deps):  # The writer asks this just before it attempts anything.
            if make.armed:
                make.armed, gate = False, shop.gate("find")
                held.append((gate, background(worker.work, once=True)))
                gate.wait()
            return "shop"

        return shop.tool(check=True, destination=destination, **options)

    make.armed, held = False, []
    yield make
    for gate, work in held:
        gate.open()
        work.result()


@pytest.mark.parametrize("fault", [LOST_REPLY, LOST_REQUEST])
def test_a_backtrack_settles_the_doubt_that_a_workers_undo_left(run, shop, race, fault):
    run.call(race(), order(7))
    shop.fail("uncharge", fault)
    race.armed = True
    report = run.backtrack("start", reason="wrong")
    assert (statuses(report.undone), report.flagged) == (["undone"], [])
    assert shop.saw == ["charge 7", "uncharge 7"]


@pytest.mark.parametrize("fault", [LOST_REPLY, LOST_REQUEST])
def test_a_commit_settles_the_doubt_that_a_workers_delivery_left(run, shop, race, fault):
    charge = race(outbox=True)
    run.call(charge, order(7))
    run.call(charge, order(8))
    shop.fail("charge", fault)
    race.armed = True
    assert statuses(run.commit()) == ["applied", "applied"]
    assert shop.saw == ["charge 7", "charge 8"]
