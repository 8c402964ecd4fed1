"""The audit's filters, a person as a run's writer, and reconciling."""

from datetime import UTC, datetime

import pytest

from ledger import Ledger, RunBusy, UnknownRun
from ledger.tools import Workspace
from tests.support.shop import LOST_REPLY, LOST_REQUEST, order


def test_the_audit_filters_by_tool_target_and_time(connect, shop, clock):
    ledger = connect(clock=clock)
    run = ledger.run("trip")
    early = run.call(shop.tool(), order("a/b")).effect.id
    clock.advance(100)
    late = run.call(shop.tool("book"), order("a/c")).effect.id
    middle = datetime.fromtimestamp(clock() - 50, UTC)

    def ids(**filters):
        return [each.id for each in ledger.effects(**filters)]

    assert ids(tool="book") == ids(since=middle) == ids(target="order:a/c") == [late]
    assert (ids(until=middle), ids(target="order:a"), ids(target="order")) == (
        [early],
        [early, late],
        [],
    )
    run.undo(early)
    assert ids(since=middle, until=middle) == []  # Nothing happened to it in that period.
    assert ids(since=middle, until=datetime.fromtimestamp(clock() + 1, UTC)) == [early, late]
    [info] = ledger.runs("trip")
    assert (info.events, info.effects) == (len(ledger.events("trip")), 2)
    assert info.changed_at.timestamp() == clock()


def test_a_delivery_that_nobody_sends_becomes_unresolved(connect, shop, clock):
    ledger = connect(clock=clock)
    with ledger.run("trip") as run:
        run.call(shop.mail(), order(7))
        run.commit(wait=False)
    assert ledger.effects(unresolved=True) == []
    clock.advance(301)
    assert [each.status for each in ledger.effects(unresolved=True)] == ["queued"]


def test_events_can_be_read_by_kind(where, monkeypatch):
    monkeypatch.setattr("ledger.store.store.PAGE", 2)
    with Ledger(where) as ledger, ledger.run("trip") as run:
        notes = [(run.append("x"), run.note("y"))[1] for _ in range(5)]
        assert [each.offset for each in ledger.iter_events("trip", kinds=["noted"])] == notes


@pytest.mark.parametrize("page", [1, 2, 3])
def test_listings_are_the_same_however_they_are_paged(connect, shop, clock, monkeypatch, page):
    ledger = connect(shop.mail(), shop.tool("pay", approval=True), clock=clock)
    for name in "abcd":  # They all start in the same microsecond.
        with ledger.run(name, tags={"name": name, "task": "booking"}) as run:
            for tool in ("pay", "mail", "mail"):
                run.call(tool, order(1))
            run.commit()

    def listings():
        return ledger.runs(), ledger.effects(), ledger.effects(unresolved=True)

    whole = listings()
    assert [*map(len, whole)] == [4, 12, 12]
    monkeypatch.setattr("ledger.store.audit.RUNS_AT_ONCE", page)
    monkeypatch.setattr("ledger.store.audit.PAGE", page)
    assert listings() == whole


def test_a_person_is_on_the_record_and_sets_nothing_off_unasked(ledger, shop):
    with ledger.run("trip") as run:
        charged = run.call(shop.tool(), order(7)).effect
        run.call(shop.mail(), order(7))
        run.commit(wait=False)
        with pytest.raises(RunBusy):
            ledger.operate("trip")
    known = len(ledger.events("trip"))
    with ledger.operate("trip", by="ada", reason="a complaint") as run:
        run.undo(charged)
    assert shop.saw == ["charge 7", "uncharge 7"]
    events = ledger.events("trip")[known:]
    assert {each.actor for each in events} == {"ada"}
    assert events[0].content["reason"] == "a complaint"
    with pytest.raises(UnknownRun):
        ledger.operate("typo")


def verdicts(ledger):
    return [each.verdict for each in ledger.reconcile()]


def test_reconciling_finds_drift_both_ways_and_logs_nothing(connect, ledger, run, shop):
    charge, plain = shop.tool(check=True), shop.tool("plain")
    vanished, undone, _ = (run.call(charge, order(each)).effect for each in (1, 2, 3))
    run.undo(undone)
    shop.fail("charge", LOST_REQUEST)
    written_off = run.call(charge, order(4)).effect
    run.call(plain, order(5))
    shop.fail("plain", LOST_REPLY)
    run.call(plain, order(6))
    reader, events = connect(charge, plain, read_only=True), ledger.events("trip")
    assert verdicts(reader) == ["agrees"] * 4 + ["unchecked"]

    lost = (vanished.key, undone.undo_key)
    shop.landed = {id: each for id, each in shop.landed.items() if each[2] not in lost}
    shop.do("charge", "4", written_off.key)
    assert verdicts(reader) == ["drifted", "drifted", "agrees", "drifted", "unchecked"]
    shop.fail("find", ConnectionError("down"))
    assert reader.reconcile()[0].detail == "ConnectionError: down"
    assert set(verdicts(connect())) == {"unknown"}
    assert ledger.events("trip") == events
    ledger.hold("trip")
    assert set(verdicts(reader)) == {"unchecked"}


def test_reconciling_files_tells_strangers_from_later_effects_and_touches_nothing(tmp_path):
    (root := tmp_path / "work").mkdir()
    with Ledger(tmp_path / "agent.db", Workspace(root).tools) as ledger, ledger.run("job") as run:
        for path in ("a", "gone", "new/b", "c"):
            run.call("write_file", {"path": path, "content": "one"})
        run.call("edit_file", {"path": "a", "old": "one", "new": "two"})
        run.call("delete_file", {"path": "gone"})
        run.call("move_file", {"source": "c", "destination": "moved/d"})
        run.undo(run.call("write_file", {"path": "kept/e", "content": "one"}).effect)
        assert verdicts(ledger) == ["overtaken"] * 2 + ["agrees", "overtaken"] + ["agrees"] * 4

        (root / "a").write_text("a stranger's")
        (root / "gone").write_text("back")
        (root / "new/b").unlink()
        (root / "moved/d").rename(root / "c")
        (root / "kept").mkdir()
        tree = sorted(root.rglob("*"))
        assert verdicts(ledger)[2:] == ["drifted", "agrees", *["drifted"] * 3, "agrees"]
        assert sorted(root.rglob("*")) == tree
