"""`not_applied`, `Snapshot` and `undo_within`."""

import json
from datetime import timedelta
from functools import partial

import pytest

from ledger import InvalidTool, InvalidValue, Ledger, NotAllowed, Snapshot, tool
from ledger.testing import assert_survives_kills, assert_undo_spares
from ledger.tools import Workspace
from tests.support.shop import LOST_REPLY, Shop, gist, order, statuses


class SoldOut(Exception):
    pass


@pytest.mark.parametrize(
    ("on_ledger", "on_tool", "error", "status"),
    [
        (ValueError, None, ValueError("no such order"), "failed"),
        ((KeyError, ValueError), None, TimeoutError(), "in_doubt"),
        (ValueError, SoldOut, ValueError(), "failed"),
        (ValueError, [SoldOut], SoldOut(), "failed"),
        (ValueError, (), ValueError(), "in_doubt"),
        (lambda error: "404" in str(error), None, OSError("404"), "failed"),
        (lambda error: error.status == 404, None, OSError("404"), "in_doubt"),
        (ValueError, None, InvalidValue("A blob is too big."), "in_doubt"),
    ],
)
def test_an_applications_errors_can_mean_that_nothing_happened(
    tmp_path, on_ledger, on_tool, error, status
):
    shop = Shop()
    shop.fail("charge", error)
    with Ledger(tmp_path / "a.db", not_applied=on_ledger) as ledger:
        assert ledger.run("a").call(shop.tool(not_applied=on_tool), order(1)).status == status


def test_such_an_error_counts_from_an_undo_and_never_from_a_check(run, shop):
    charge = shop.tool(check=True, not_applied=ValueError)
    shop.fail("uncharge", ValueError("too old"))
    undone = run.undo(run.call(charge, order(1)).effect)
    assert (undone.status, undone.error) == ("undo_failed", "ValueError: too old")
    shop.fail("charge", LOST_REPLY)
    shop.fail("find", ValueError("bad query"))
    assert run.call(charge, order(2)).status == "in_doubt"


def test_the_ready_made_tools_take_no_notice_of_the_ledgers_errors(tmp_path):
    writes = [each for each in Workspace(tmp_path, shell=True).tools if not each.read_only]
    assert {each.not_applied for each in writes} == {()}


@pytest.mark.parametrize("read_only", [False, True])
def test_a_returned_error_can_mean_the_same(run, read_only):
    @tool(not_applied_if=lambda result: result.startswith("Error"), read_only=read_only)
    def cancel(order: str):
        return {"1": "Error: not pending", "2": "Cancelled"}.get(order)

    outcomes = [run.call(cancel, order(number)) for number in (1, 2, 3)]
    assert statuses(outcomes) == ["failed", "applied", "failed" if read_only else "in_doubt"]
    assert (outcomes[0].error, "not_applied_if" in outcomes[2].error) == (
        "Error: not pending",
        True,
    )


def test_the_first_doubt_from_an_ordinary_error_gives_the_line_to_add(run, shop, caplog):
    charge = shop.tool()
    shop.fail("charge", TimeoutError(), SoldOut(), SoldOut())
    for number in range(3):
        run.call(charge, order(number))
    [said] = caplog.messages
    assert said.endswith("Ledger(..., not_applied=SoldOut)")


@pytest.mark.parametrize("wrong", ["ValueError", KeyboardInterrupt, [ValueError, 3], str])
def test_not_applied_takes_only_errors(tmp_path, wrong):
    with pytest.raises(InvalidTool, match="exception type"):
        tool(lambda: None, name="a", not_applied=wrong)
    with pytest.raises(InvalidValue, match="exception type"):
        Ledger(tmp_path / "a.db", not_applied=wrong)


# Snapshots.


@pytest.fixture
def orders():
    return {"7": {"address": "Bergen", "status": "pending", "items": ["tea"], "credit": 10}}


@pytest.fixture
def editor(shop, orders):
    def declare(change, **more):
        def edit(order: str, to: str | int | None = None):
            change(orders[order], to)
            shop.do("edit", order, None)

        snapshot = Snapshot(
            read=shop.hook(lambda order: orders[order]),
            write=lambda order, value: orders.update({order: value}),
            **more,
        )
        return tool(edit, snapshot=snapshot, lag=0)

    return declare


def move(record, to):
    record["address"] = to


def cancel(record, to):
    record["status"] = "cancelled"


def test_snapshots_are_put_back_newest_first(run, orders, editor):
    edit = editor(move).replace(name="move")
    for place in ("Oslo", "Bodø"):
        run.call(edit, order(7, to=place))
    assert run.call(edit, order(8, to="Oslo")).status == "failed"
    assert run.effects[0].targets == ("order:7",)
    assert (run.backtrack("start", reason="").clean, orders["7"]["address"]) == (True, "Bergen")


def test_a_snapshot_spares_a_later_change_and_its_preview_says_so(ledger, run, orders, editor):
    run.call(editor(move), order(7, to="Oslo"))
    assert [each.verdict for each in ledger.reconcile()] == ["agrees"]
    orders["7"]["status"] = "shipped"
    foreseen = run.backtrack("start", reason="", dry_run=True)
    assert gist(foreseen) == gist(report := run.backtrack("start", reason=""))
    assert (statuses(report.flagged), orders["7"]["status"]) == (["undo_failed"], "shipped")


@pytest.mark.parametrize(
    ("change", "to", "more", "status", "end"),
    [
        (move, "Oslo", {}, "applied", "undone"),
        (lambda e, to: e["items"].append(to), "tea", {}, "applied", "undone"),
        (lambda e, to: e.update(credit=e["credit"] - to), 3, {}, "applied", "undone"),
        (lambda e, to: None, "Oslo", {}, "failed", "failed"),
        (
            cancel,
            None,
            {"shows": lambda value: value["status"] == "cancelled"},
            "applied",
            "undone",
        ),
        # Each of these may as well be someone else's doing, in whole or in part.
        (cancel, None, {}, "in_doubt", "in_doubt"),
        (lambda e, to: move(e, "Alta"), "Oslo", {}, "in_doubt", "in_doubt"),
        (lambda e, to: move(e, to) or cancel(e, to), "Oslo", {}, "applied", "undo_failed"),
    ],
)
def test_after_a_lost_reply_a_snapshot_claims_only_what_shows_the_call(
    run, shop, orders, editor, change, to, more, status, end
):
    before = json.dumps(orders)
    shop.fail("edit", LOST_REPLY)
    assert run.call(editor(change, **more), order(7, to=to)).status == status
    run.backtrack("start", reason="")
    assert (run.effects[0].status, json.dumps(orders) == before) == (
        end,
        end in ("undone", "failed"),
    )


def price_setter(file):
    def set_price(value: int):
        file.write_text(str(value))

    snapshot = Snapshot(read=lambda: int(file.read_text()), write=set_price)
    return tool(set_price, snapshot=snapshot)


def test_a_snapshot_passes_the_trials_of_a_tool(tmp_path, quick_kills):
    (file := tmp_path / "price").write_text("3")
    build = partial(price_setter, file)
    assert_survives_kills(build, {"value": 4}, observe=file.read_text)
    assert_undo_spares(
        build, {"value": 4}, meddle=lambda: file.write_text("5"), observe=file.read_text
    )
    with pytest.raises(InvalidTool, match="from its snapshot="):
        build().undo(lambda: None)


# Deadlines.


def test_an_undo_is_not_tried_after_its_deadline(connect, shop, clock):
    ledger = connect(charge := shop.tool(undo_within=timedelta(hours=1)), clock=clock)
    run = ledger.run("trip")
    early = run.call(charge, order(1))
    assert early.effect.undo_until.isoformat().startswith("2027-01-15T09:00:00")
    assert str(early).endswith("It can be undone until 2027-01-15 09:00:00 UTC.")
    clock.advance(1800)
    run.call(charge, order(2))
    clock.advance(1801)
    with pytest.raises(NotAllowed, match="time for that is over"):
        run.undo(early.effect)

    foreseen = run.backtrack("start", reason="", dry_run=True)
    report = run.backtrack("start", reason="")
    assert gist(foreseen) == gist(report)
    [late] = report.flagged
    assert (late.id, late.status, late.undoable) == (early.effect.id, "applied", False)
    assert "could be undone is over" in report.notice
    assert (run.recover(), shop.saw) == ([], ["charge 1", "charge 2", "uncharge 2"])


def test_a_credit_that_has_been_spent_is_not_taken_for_undone(run, orders, editor):
    run.call(editor(lambda e, to: e.update(credit=e["credit"] + to)), order(7, to=5))
    orders["7"]["credit"] -= 5
    assert statuses(run.backtrack("start", reason="").flagged) == ["undo_failed"]
