"""Making an effect again, and what a tool says of its undo beforehand."""

import pytest

from ledger import InvalidValue, NotAllowed, PartlyApplied, UndoConflict
from tests.support.shop import LOST_REPLY, gist, order, statuses


def test_a_redo_is_a_new_effect_with_new_keys_and_the_model_is_told(ledger, run, shop):
    first = run.call(shop.tool(once="ledger"), order(1)).effect
    run.backtrack("start", reason="")
    run.take_notice()
    again = run.redo(first).effect
    assert (again.redoes, again.status, again.args) == (first.id, "applied", first.args)
    assert (again.key != first.key, ledger.effect(first.id).status) == (True, "undone")
    assert "It redoes an earlier call" in run.take_notice()
    assert statuses(run.backtrack("start", reason="").undone) == ["undone"]
    assert shop.saw == ["charge 1", "uncharge 1"] * 2


@pytest.mark.parametrize("fault", [None, LOST_REPLY])
def test_only_one_redo_of_an_effect_stands(run, shop, fault):
    first = run.undo(run.call(shop.tool(repeatable=True), order(1)).effect)
    second = run.undo(run.redo(first).effect)
    shop.fail("charge", fault)
    run.redo(second)
    assert [run.redo(each).status for each in (first, second)] == ["refused"] * 2
    assert shop.saw.count("charge 1") == 3


def test_what_stands_cannot_be_redone(run, shop):
    effect = run.call(shop.tool(), order(1)).effect
    shop.fail("uncharge", PartlyApplied(reason="Half was refunded."))
    for status in ("applied", "partly_undone"):
        with pytest.raises(NotAllowed, match=f"is {status}"):
            run.redo(effect)
        run.backtrack("start", reason="")


def test_a_discarded_effect_needs_its_approval_afresh(ledger, run, shop):
    first = run.call(shop.tool("mail", undo=False, approval=True), order(1)).effect
    ledger.approve(ledger.effect(first.id))
    run.backtrack("start", reason="")
    again = run.redo(first).effect
    run.recover()
    assert (again.status, shop.saw) == ("awaiting_approval", [])
    ledger.approve(ledger.effect(again.id))
    run.recover()
    assert shop.saw == ["mail 1"]


def test_a_redo_hook_takes_the_place_of_the_call(run, shop):
    charge = shop.tool()
    charge.redo(
        shop.hook(lambda effect: shop.do("revive", effect.original.result["id"], effect.key))
    )
    run.redo(run.undo(run.call(charge, order(1)).effect)).unwrap()
    assert shop.saw == ["charge 1", "uncharge 1", "revive charge-1"]


def test_a_preview_asks_the_hook_and_says_where_it_only_assumes(ledger, run, shop):
    def look(order, effect):
        effect.add_change(f"order {order}", "left" if order == "2" else "removed")
        if order == "2":
            raise UndoConflict("It has shipped.")

    book = shop.tool("book", undo=False)
    book.undo(shop.hook(look))
    book.preview_undo(shop.hook(look))
    for each, number in (book, 1), (book, 2), (shop.tool(), 3):
        run.call(each, order(number))
    before = ledger.events(run.name)
    foreseen = run.backtrack("start", reason="", dry_run=True)
    assert ([each.tool for each in foreseen.assumed], ledger.events(run.name)) == (
        ["charge"],
        before,
    )
    assert [each[:2] for each in foreseen.changes] == [("order 2", "left"), ("order 1", "removed")]
    assert gist(foreseen) == gist(run.backtrack("start", reason=""))


def test_a_preview_hook_that_breaks_is_only_an_assumption(run, shop, caplog):
    (charge := shop.tool()).preview_undo(lambda: 1 / 0)
    run.call(charge, order(1))
    assert statuses(run.backtrack("start", reason="", dry_run=True).assumed) == ["undone"]
    assert "assumed to succeed" in caplog.text


def test_a_group_is_acknowledged_whole_or_not_at_all(ledger, run, shop):
    notify = shop.tool("notify", undo=False)
    for number in (1, 2):
        run.call(notify, order(number))
    flagged = run.backtrack("start", reason="").flagged
    with pytest.raises(NotAllowed):
        ledger.acknowledge_all([*flagged, run.call(notify, order(3)).effect])
    with pytest.raises(InvalidValue, match="one run"):
        ledger.acknowledge_all([*flagged, ledger.run("other").call(notify, order(4)).effect])
    assert len(ledger.effects(unresolved=True)) == 2
    ledger.acknowledge_all(flagged, evidence="Harmless.")
    assert ledger.effects(unresolved=True) == []


def test_erasing_an_effect_erases_the_names_in_its_undo(ledger, run, shop):
    copy = shop.tool("copy", undo=False)
    copy.undo(lambda effect: effect.add_change("marker.txt", "removed"))
    effect = run.call(copy, order(1)).effect
    run.backtrack("start", reason="")
    assert "marker.txt" in run.take_notice()
    run.close()
    ledger.erase(run.name, effect.offset)
    assert "marker" not in str(ledger.events(run.name))
    with pytest.raises(NotAllowed, match="erased"):
        ledger.run(run.name).redo(effect)
