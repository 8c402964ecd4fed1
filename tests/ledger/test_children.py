"""Child runs, and backtracking past their start."""

import pytest

from ledger import BehindBarrier, NotAllowed, RunAbandoned, UndoConflict
from tests.support.shop import LOST_REPLY, order, statuses


def test_a_child_is_tied_to_its_position_and_resumes_by_name(connect):
    with connect() as ledger, ledger.run("trip", tags={"customer": "7"}) as run:
        with run.child("scout", tags={"role": "scout"}) as child:
            child.append("found it")
        tied_at = run.head
    ledger = connect()
    run = ledger.run("trip")
    assert (run.child("scout").state.messages, run.head) == (["found it"], tied_at)
    info = ledger.runs()[1]
    assert (info.name, info.parent, info.parent_offset) == ("scout", "trip", tied_at)
    assert info.tags == {"customer": "7", "role": "scout"}
    for taken in ("scout", "other"):
        with pytest.raises(NotAllowed, match=f"'other/{taken}'"), ledger.run("other") as other:
            other.child(taken)


def test_backtracking_past_a_child_abandons_its_whole_family_in_order(ledger, run, shop):
    charge = shop.tool()
    earlier = run.child("earlier")
    run.checkpoint("fork")
    earlier.call(charge, order("stays"))
    child = run.child("child")
    grandchild = child.child("grandchild")
    for number, each in enumerate([child, run, grandchild, child]):
        each.call(charge, order(number))
    grandchild.call(shop.mail(), order("unsent"))
    grandchild.commit(wait=False)
    child.call(shop.tool("notify", undo=False), order("loud"))

    preview = ledger.preview("trip", "fork")
    report = run.backtrack("fork", reason="")
    for each in (preview, report):
        assert [effect.run for effect in each.undone] == ["child", "grandchild", "trip", "child"]
        assert [effect.run for effect in each.discarded + each.flagged] == ["grandchild", "child"]
    assert ledger.work(once=True) == []
    assert shop.saw[6:] == [f"uncharge {number}" for number in (3, 2, 1, 0)]
    assert '"loud", "cents": 100}) by the subagent "child": applied' in run.context()[-1]["content"]
    assert [each.abandoned for each in ledger.runs()] == [False, False, True, True]
    for each in (child, grandchild):
        with pytest.raises(RunAbandoned):
            each.call(charge, order("late"))


def test_the_parent_hears_when_an_abandoned_childs_effect_settles(ledger, run, shop):
    with run.child("child") as child:
        shop.fail("charge", LOST_REPLY)
        child.call(shop.tool(), order(1))
    (doubt,) = run.backtrack("start", reason="").flagged
    run.context()
    assert run.take_notice() is None
    ledger.resolve(doubt, applied=True, evidence="seen")
    assert statuses(ledger.work(once=True)) == ["undone"]
    assert 'by the subagent "child": undone' in run.take_notice()


def test_a_childs_failed_undo_holds_back_the_parents_on_that_target(ledger, run, shop):
    charge = shop.tool()
    run.call(charge, order(1))
    run.child("child").call(charge, order(1))
    shop.fail("uncharge", UndoConflict())
    assert statuses(run.backtrack("start", reason="").flagged) == ["applied", "undo_failed"]
    assert ledger.work(once=True) == []
    assert statuses(run.recover()) == ["undone", "undone"]


def test_an_abandoned_child_starts_over_under_the_same_name(run, shop):
    charge = shop.tool(once=True)
    for _ in range(2):
        with run.child("child") as child:
            assert child.state.messages == []
            child.append("work")
            child.note("learnt")
            child.call(charge, order(1), call_id="c1").unwrap()
        assert len(run.backtrack("start", reason="").undone) == 1
    assert (shop.saw, child.notes) == (["charge 1", "uncharge 1"] * 2, ["learnt"] * 2)


def test_a_childs_barrier_binds_its_parent(run, shop):
    child = run.child("child")
    child.call(shop.tool(), order(1))
    child.checkpoint("paid", barrier=True)
    with pytest.raises(BehindBarrier, match="of run 'child'"):
        run.backtrack("start", reason="")
    assert (child.call("charge", order(2)).status, len(shop.saw)) == ("applied", 2)


def test_the_notice_lists_what_an_older_child_did_on_the_dropped_branch(run, shop):
    charge, child = shop.tool(), run.child("child")
    child.call(charge, order("before"))
    run.checkpoint("fork")
    child.child("grandchild").call(charge, order("after"))
    stays = run.backtrack("fork", reason="").notice.partition("They stay:")[2]
    assert ('"after"' in stays, '"before"' in stays, len(shop.saw)) == (True, False, 2)


@pytest.mark.parametrize(
    ("options", "fault", "cents"), [({}, LOST_REPLY, 5), ({}, None, 100), ({"once": True}, None, 5)]
)
def test_a_parent_does_not_repeat_what_an_abandoned_child_left(run, shop, options, fault, cents):
    charge = shop.tool(undo=False, **options)
    shop.fail("charge", fault)
    left = run.child("child").child("grandchild").call(charge, order(1)).effect
    run.backtrack("start", reason="")
    refused = run.call(charge, order(1, cents=cents))
    assert (refused.status, refused.effect.id) == ("refused", left.id)
    assert run.call(charge, order(2)).status == "applied"


def test_a_held_run_cannot_act_through_a_new_child(ledger, run):
    ledger.hold("trip")
    with pytest.raises(NotAllowed, match="on hold"):
        run.child("child")
