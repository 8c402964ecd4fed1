"""Interleavings that are rare in the simulator, each played directly."""

import pytest

from ledger import Ledger, NotApplied, Run, Settings, StoreError, tool
from ledger.store.store import Store
from tests.support.shop import LOST_REPLY, LOST_REQUEST, Shop, order, statuses


@pytest.fixture
def shop():
    return Shop()


def queue(ledger, name):
    with ledger.run(name) as run:
        run.call("mail", order(name))
        run.commit(wait=False)


# Restores.


def test_a_doubt_that_was_settled_and_undone_since_the_backup_is_not_undone_again(
    connect, shop, take_backup
):
    charge = shop.tool(check=True)
    shop.fail("charge", LOST_REPLY)
    shop.fail("find", TimeoutError(), TimeoutError())
    with connect(charge) as ledger, ledger.run("trip") as run:
        run.call(charge, order(1))
        assert statuses(run.backtrack("start", reason="").flagged) == ["in_doubt"]
        restore = take_backup()
        run.recover()
    restore()
    (ledger := connect(charge)).work(once=True)
    assert (statuses(ledger.effects()), shop.saw) == (["undone"], ["charge 1", "uncharge 1"])


def test_a_restore_starts_a_doubts_lag_again_if_it_was_resent(connect, shop, clock, take_backup):
    charge = shop.tool(check=True, idempotent=True, lag=10, attempts=1)
    shop.fail("charge", LOST_REQUEST, LOST_REQUEST, LOST_REQUEST)
    shop.fail("find", TimeoutError(), TimeoutError())
    with connect(charge, clock=clock) as ledger, ledger.run("trip") as run:
        run.call(charge, order(1))
        restore = take_backup()
        clock.advance(60)
        run.recover()  # This request may yet land.
    restore()
    (ledger := connect(charge, clock=clock)).work(once=True)
    assert statuses(ledger.effects()) == ["in_doubt"]


@pytest.mark.parametrize(("final", "status"), [(False, "in_doubt"), (True, "failed")])
def test_a_late_refusal_does_not_speak_for_attempts_that_a_restore_lost(where, final, status):
    @tool
    def charge():
        with Ledger(where) as operator:
            operator.restored()
        raise NotApplied("declined", final=final)

    with Ledger(where) as ledger, ledger.run("trip") as run:
        assert run.call(charge).status == status


def test_a_worker_with_nothing_to_do_notices_a_restore(connect, shop, take_backup):
    with connect(mail := shop.mail()) as ledger, ledger.run("trip") as run:
        run.call(mail, order(1))
        restore = take_backup()
        run.commit()
    restore()
    (ledger := connect(mail)).work(once=True)
    assert statuses(ledger.effects()) == ["in_doubt"]


@pytest.fixture
def around_next_commit(monkeypatch):
    """Lets others act just before or after one commit, as if its process were frozen there."""

    def arrange(before=lambda: None, after=lambda: None):
        def append(*args):
            monkeypatch.undo()
            before()
            Store.append(*args)
            after()

        monkeypatch.setattr(Store, "append", append)

    return arrange


def test_a_slow_senders_note_does_not_hide_a_later_one(
    where, shop, take_backup, around_next_commit
):
    restores, mail = [], shop.mail()

    def meanwhile():
        restores.append(take_backup())
        quick.commit()

    with Ledger(where, [mail]) as one, Ledger(where, [mail]) as other:
        slow, quick = one.run("slow"), other.run("quick")
        for run in (slow, quick):
            run.call(mail, order(run.name))
            run.commit(wait=False)
        around_next_commit(after=meanwhile)
        slow.recover()
    restores[0]()
    with Ledger(where, [mail]) as ledger:
        ledger.work(once=True)
    assert shop.saw == ["mail quick", "mail slow"]


def test_an_attempt_that_a_restore_took_away_is_not_entered(
    where, shop, take_backup, around_next_commit
):
    def meanwhile():
        restore()
        other.work(once=True)

    with Ledger(where, [shop.mail()]) as one, Ledger(where, [shop.mail()]) as other:
        (run := one.run("trip")).call("mail", order(1))
        run.commit(wait=False)
        restore = take_backup()
        around_next_commit(after=meanwhile)
        with pytest.raises(StoreError, match="restored from a backup"):
            run.recover()
    assert shop.saw == ["mail 1"]


@pytest.mark.parametrize(
    "act", [Run.recover, lambda run: run.backtrack("start", reason="")], ids=["send", "discard"]
)
def test_a_restore_just_before_a_commit_stops_it(where, shop, take_backup, around_next_commit, act):
    def meanwhile():
        other.work(once=True)
        restore()

    with Ledger(where, [shop.mail()]) as one, Ledger(where, [shop.mail()]) as other:
        with one.run("trip") as run:
            run.call("mail", order(1))
            run.commit(wait=False)
            restore = take_backup()
            around_next_commit(before=meanwhile)
            with pytest.raises(StoreError, match="restored from a backup"):
                act(run)
        other.work(once=True)
        assert (statuses(other.effects()), shop.saw) == (["in_doubt"], ["mail 1"])


def test_a_second_restore_is_dealt_with_though_the_clock_was_set_back(
    connect, shop, clock, take_backup
):
    mail = shop.mail(check=True)
    with connect(mail, clock=clock) as ledger:
        queue(ledger, "a")
        with ledger.run("b") as run:
            run.call(mail, order("b"))
        restore = take_backup()
        ledger.work(once=True)
    for _ in range(2):
        restore()
        clock.advance(-60)
        with connect(mail, clock=clock) as ledger, ledger.run("b") as run:
            run.commit()
            run.call(mail, order(clock()))
            assert statuses(run.commit()) == ["applied"]


def test_a_delivery_under_way_at_a_restore_is_not_resent_without_its_prepare(where, shop):
    mail, interruptions = shop.mail(idempotent=True), [lambda: other.restored()]
    mail.prepare(lambda: bool(interruptions and interruptions.pop()()))
    with Ledger(where, [mail]) as one, Ledger(where) as other, one.run("trip") as run:
        run.call(mail, order(1))
        assert (statuses(run.commit()), shop.requests) == (["in_doubt"], [])


# Other runs.


def test_a_family_is_undone_in_order_though_the_clock_was_set_back(connect, shop, clock):
    charge = shop.tool()
    with connect(charge, clock=clock).run("parent") as parent:
        with parent.child("child") as child:
            child.call(charge, order("shared/first"))
        parent.call(charge, order("shared"))
        clock.advance(-60)
        parent.call(charge, order("aside"))
        assert parent.backtrack("start", reason="").clean
    undos = [each for each in shop.saw if each.startswith("uncharge shared")]
    assert undos == ["uncharge shared", "uncharge shared/first"]


def test_an_undo_waits_for_a_childs_later_effect_that_was_abandoned_meanwhile(ledger, shop):
    charge, aside = shop.tool(), shop.tool("aside", undo=False)
    aside.undo(lambda: bool(child.backtrack("start", reason="")))
    parent = ledger.run("parent")
    parent.child("child").close()
    parent.backtrack("start", reason="")
    child = parent.child("child")
    parent.checkpoint("here")
    parent.call(charge, order(1))
    parent.call(aside, order(2))
    child.call(charge, order(1, cents=5))
    shop.fail("uncharge", NotApplied("declined"))
    parent.backtrack("here", reason="")
    assert shop.saw == ["charge 1", "aside 2", "charge 1"]
    parent.recover()
    assert statuses(ledger.effects()) == ["undone"] * 3


def test_a_resend_does_not_make_a_stale_prepare_fresh(ledger, shop):
    charge = shop.tool(destination="bank", idempotent=True, attempts=3)
    charge.prepare(lambda: len(shop.landed))
    shop.fail("charge", LOST_REQUEST, None, NotApplied("start over", retry=True, final=True))

    @charge.check
    def let_another_run_in():
        ledger.run("b").call(charge, order(1), again=True)
        raise TimeoutError

    effect = ledger.run("a").call(charge, order(1)).effect
    assert (effect.status, effect.saved) == ("applied", 1)


@pytest.mark.slow
def test_processes_that_could_not_log_an_outcome_do_not_wait_for_each_other(
    where, shop, background, around_next_commit
):
    def refuse():
        raise StoreError("The disk is full.")

    charge = shop.tool(destination="bank", check=True)
    brisk = Settings(lease_seconds=6)  # The outcomes are logged at a heartbeat.
    with Ledger(where, settings=brisk) as one, Ledger(where, settings=brisk) as other:
        runs = {"x": one.run("a"), "y": other.run("b")}
        for name, run in runs.items():
            around_next_commit(after=lambda: around_next_commit(before=refuse))
            with pytest.raises(StoreError, match="could not be logged"):
                run.call(charge, order(name))
        calls = [
            background(runs[mine].call, charge, order(theirs, cents=5))
            for mine, theirs in ("xy", "yx")
        ]
        assert [each.result(20).status for each in calls] == ["applied"] * 2
