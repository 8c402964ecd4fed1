"""A long run opens from a snapshot, which is only a cache."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from ledger import InvalidValue, Ledger, NotApplied, StoreError
from ledger.store import schema, snapshots
from tests.support.shop import LOST_REPLY, Shop
from tests.support.snapshots import differences

TURNS = 40


def turn(run, number):
    run.append({"role": "user", "content": f"Message {number}."})
    run.call("charge", {"order": str(number)}, call_id=f"charge-{number}")
    run.call("mail", {"order": "all", "cents": number}, call_id=f"mail-{number}")
    run.commit()
    run.checkpoint(f"turn-{number}")
    return run.context(last=2)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def ledger(where, shop):
    with Ledger(where, [shop.tool("charge", once=True), shop.mail()]) as ledger:
        with ledger.run("chat") as run:
            run.note("An early note.")
            for number in range(TURNS):
                turn(run, number)
        yield ledger


def stored(sql):
    with sql.engine.connect() as connection:
        return connection.execute(schema.snapshots.select()).all()


def change(sql, **values):
    with sql.engine.begin() as connection:
        connection.execute(schema.snapshots.update().values(**values))


def test_turns_that_reopen_the_run_read_none_of_its_history(ledger, events_read):
    for number in range(TURNS, TURNS + 12):
        with ledger.run("chat") as run:
            events_read.clear()
            assert turn(run, number)[0]["content"] == f"Message {number}."
            assert run.view.effects("unresolved") == run.view.effects("undelivered") == []
            assert len(events_read) <= 2
    events_read.clear()
    ledger.run("chat").close()
    assert len(events_read) < snapshots.EVERY
    assert ledger.verify().problems == []


def test_a_context_is_read_only_back_to_its_last_rewrite(ledger, events_read):
    with ledger.run("chat") as run:
        run.rewrite(["A summary."])
        run.take_notice()
        run.transact(lambda tx: [tx.checkpoint(str(each)) for each in range(snapshots.EVERY)])
        rewritten = run.context()
    events_read.clear()
    with ledger.run("chat") as run:
        run.append("More.")
        assert run.context() == [*rewritten, "More."]
    assert len(events_read) < TURNS


def test_what_the_snapshot_left_out_still_counts(ledger, shop):
    def reopened(act):
        with ledger.run("chat") as run:
            return act(run)

    assert reopened(lambda run: run.call("charge", {"order": "3"})).status == "refused"
    assert (
        reopened(lambda run: run.call("charge", {"order": "3"}, call_id="charge-3")).status
        == "applied"
    )
    assert reopened(lambda run: run.notes) == ["An early note."]
    assert len(reopened(lambda run: run.state.messages)) == TURNS
    report = reopened(lambda run: run.backtrack(f"turn-{TURNS - 3}", reason="Too far."))
    assert (len(report.undone), len(report.flagged)) == (2, 2)
    assert shop.saw.count("charge 3") == 1


def test_an_open_doubt_is_in_the_snapshot(ledger, shop, events_read):
    shop.fail("charge", LOST_REPLY)
    with ledger.run("chat") as run:
        doubt = run.call("charge", {"order": "lost"}).effect
        run.transact(lambda tx: [tx.append(each) for each in range(snapshots.EVERY)])
    events_read.clear()
    with ledger.run("chat") as run:
        assert run.view.effects("doubtful") == [doubt]
    assert events_read == [each.offset for each in doubt.history]


def test_an_early_effect_changes_after_the_snapshot(ledger):
    with ledger.run("chat") as run:
        run.undo(ledger.effects(tool="charge")[0])
    store = ledger._store
    assert list(differences(store, store.find_run("chat"), Random(0), rounds=20)) == []


@pytest.mark.parametrize(
    "damage", [{"data": b"{}"}, {"checksum": 1}, {"offset": 9}, {"offset": 9999}]
)
def test_a_damaged_snapshot_is_passed_over_reported_and_replaced(ledger, sql, damage):
    change(sql, **damage)
    assert ledger.verify().problems == [
        "Run 'chat': its snapshot differs from the log. `ledger rebuild` removes it."
    ]
    with ledger.run("chat") as run:
        assert run.call("charge", {"order": "3"}).status == "refused"
    assert (ledger.verify().problems, len(stored(sql))) == ([], 1)


def test_verify_finds_a_snapshot_that_is_whole_but_wrong(ledger, sql):
    (row,) = stored(sql)
    data = row.data.replace(b'"on_hold":false', b'"on_hold":true')
    hash = bytes.fromhex(ledger.verify().heads["chat"])
    change(sql, data=data, checksum=snapshots._checksum(data, hash))
    assert "snapshot differs" in ledger.verify().problems[0]
    ledger.rebuild()
    assert (ledger.verify().problems, stored(sql)) == ([], [])


def test_an_erasure_and_a_purge_take_the_snapshot_along(ledger, sql):
    ledger.erase(containing="Message 39.")
    assert stored(sql) == []
    with ledger.run("chat") as run:
        assert "Message 39." not in str(run.context())
    assert len(stored(sql)) == 1
    ledger.purge(datetime.now(UTC) + timedelta(days=1))
    assert stored(sql) == []


def test_the_state_can_be_read_after_closing_but_not_after_a_purge(ledger, where):
    with Ledger(where) as other:
        (kept := other.run("chat")).close()
        (lost := other.run("chat")).close()
    assert len(kept.state.messages) == TURNS
    ledger.purge(datetime.now(UTC) + timedelta(days=1))
    with pytest.raises(StoreError, match="no longer as it was"):
        lost.view.context(-1)


@pytest.mark.parametrize("last", [0, -1, 1.5, True])
def test_last_must_be_a_count(last):
    with Ledger(":memory:") as ledger, pytest.raises(InvalidValue, match="1 or more"):
        ledger.run("chat").context(last=last)


def pad(run):
    run.transact(lambda tx: [tx.append(each) for each in range(snapshots.EVERY)])


def test_a_waiting_approval_and_a_later_failure_cost_no_history(ledger, shop, events_read):
    shop.fail("charge", NotApplied("declined"))
    with ledger.run("chat") as run:
        run.call(shop.tool("pay", approval=True), {"order": "dear"})
        run.call("charge", {"order": "declined"})
        pad(run)
    events_read.clear()
    with ledger.run("chat") as run:
        turn(run, TURNS)
    assert len(events_read) < 10


def test_only_the_turn_that_needs_the_history_reads_it(ledger, events_read):
    with ledger.run("chat") as run:
        run.rewrite(["A summary."])
        assert "Already done" in run.take_notice()
    events_read.clear()
    ledger.run("chat").close()
    assert events_read == []


def test_a_held_effect_that_changes_raises_no_false_alarm(where, shop):
    with Ledger(where, [shop.tool("pay", outbox=True)]) as ledger:
        with ledger.run("chat") as run:
            effect = run.call("pay", {"order": "1"}).effect
            run.commit()
            pad(run)
        shop.fail("unpay", NotApplied("refused"))
        with ledger.run("chat") as run:
            assert run.undo(effect).status == "undo_failed"
            pad(run)
        assert ledger.verify().problems == []


def test_a_closed_run_shows_no_state_that_an_erasure_has_overtaken(ledger):
    (closed := ledger.run("chat")).close()
    ledger.erase(containing="Message 3.")
    with pytest.raises(StoreError, match="purged or erased"):
        closed.state  # noqa: B018
