"""A store that is put back to a backup sends and undoes nothing twice."""

import shutil
from datetime import UTC, datetime

import pytest

from ledger import Ledger, NotAllowed, NotApplied, StoreError
from tests.support.shop import Shop, order, statuses


@pytest.fixture
def shop():
    return Shop()


def test_what_was_unsent_is_checked_and_only_the_rest_is_sent(where, shop, take_backup):
    tools = [shop.mail(check=True), shop.tool("pay", approval=True, check=True)]
    with Ledger(where, tools) as ledger, ledger.run("a") as a, ledger.run("b") as b:
        for run, name in [(a, "mail"), (b, "mail"), (b, "pay")]:
            run.call(name, order(f"{name} of {run.name}"))
        restore = take_backup()
        a.commit()
    restore()

    with Ledger(where, tools) as ledger:
        assert statuses(ledger.effects(unresolved=True)) == ["in_doubt"] * 3
        for name in "ab":
            ledger.run(name).close()
        assert statuses(ledger.effects()) == ["applied", "staged", "awaiting_approval"]
        ledger.run("b").commit()
        assert ledger.verify().ok
    assert shop.saw == ["mail mail of a", "mail mail of b"]


def test_a_key_resends_what_was_queued_but_never_what_was_only_staged(where, shop, take_backup):
    shop.honours_keys = True
    tools = [shop.mail(idempotent=True)]
    with Ledger(where, tools) as ledger, ledger.run("trip") as run:
        run.call("mail", order(1))
        run.commit(wait=False)
        run.call("mail", order(2))
        restore = take_backup()
        run.recover()
    restore()

    with Ledger(where, tools) as ledger, ledger.run("trip") as run:
        assert statuses(run.effects) == ["applied", "in_doubt"]
        run.commit()  # It counts once the doubt is settled.
        ledger.resolve(run.effects[1], applied=False, evidence="Not in the sent folder.")
        run.recover()
    assert shop.saw == ["mail 1", "mail 2"]


@pytest.mark.parametrize("settled_by", ["idempotent", "check"])
def test_what_was_discarded_since_is_not_sent(where, shop, take_backup, settled_by):
    tools = [shop.mail(**{settled_by: True})]
    with Ledger(where, tools) as ledger, ledger.run("trip") as run:
        run.call("mail", order(1))
        [queued] = run.commit(wait=False)
        restore = take_backup()
        ledger.discard(queued)
        run.call("mail", order(2))
        run.commit()
    restore()
    with Ledger(where, tools) as ledger:
        ledger.work(once=True)
        listed = statuses(ledger.effects(unresolved=True))
    assert (shop.saw, listed) == (["mail 2"], ["failed" if settled_by == "check" else "in_doubt"])


def test_a_reader_is_warned_and_exports_nothing(where, shop, take_backup, caplog, tmp_path):
    with Ledger(where) as ledger, ledger.run("trip") as run:
        run.call(shop.mail(), order(1))
        restore = take_backup()
        run.commit()
    restore()
    with Ledger(where, read_only=True) as ledger, pytest.raises(NotAllowed, match="restored"):
        ledger.export_runs(tmp_path / "runs.jsonl")
    assert "Run `ledger restored`" in caplog.text


def test_an_undo_that_was_due_is_not_made_twice(where, shop, take_backup):
    tools = [shop.tool(check=True, attempts=1)]
    shop.fail("uncharge", NotApplied("busy", retry=True))
    with Ledger(where, tools) as ledger, ledger.run("trip") as run:
        run.undo(run.call("charge", order(1)).effect)
        restore = take_backup()
        run.recover()
    restore()
    with Ledger(where, tools) as ledger, ledger.run("trip") as run:
        assert statuses(run.effects) == ["undone"]
    assert shop.saw == ["charge 1", "uncharge 1"]


def test_hooks_do_not_run_without_what_prepare_saved(where, shop, take_backup):
    mail = shop.mail(check=True, undo=True)
    mail.prepare(lambda: "the draft before")
    with Ledger(where, [mail]) as ledger, ledger.run("trip") as run:
        run.call(mail, order(1))
        restore = take_backup()
        run.commit()
    restore()
    with Ledger(where, [mail]) as ledger, ledger.run("trip") as run:
        ledger.resolve(run.effects[0], applied=True, evidence="It was sent.")
        [flagged] = run.backtrack("start", reason="").flagged
    assert ("lost in a restore" in flagged.error, len(shop.requests)) == (True, 1)


@pytest.mark.parametrize("regrown", [0, 2, 9])
def test_a_live_writer_stops_however_long_its_log_has_grown_again(
    where, shop, take_backup, regrown
):
    with Ledger(where) as ledger, Ledger(where) as other:
        run = ledger.run("trip")
        restore = take_backup()
        run.call(charge := shop.tool(), order("before"))
        restore()
        for number in range(regrown):
            (other.release if number % 2 else other.hold)("trip")
        for act in (lambda: run.call(charge, order("after")), run.close):
            with pytest.raises(StoreError, match="restored from a backup"):
                act()
        assert other.verify().ok
    assert shop.saw == ["charge before"]


def test_a_live_process_sends_nothing_from_a_run_that_looks_unchanged(where, shop, take_backup):
    with Ledger(where, [shop.mail()]) as ledger, ledger.run("a") as a:
        a.call("mail", order(1))
        with ledger.run("b") as b:
            b.call("mail", order(2))
            b.commit(wait=False)
        restore = take_backup()
        ledger.work(once=True)
        restore()
        with pytest.raises(StoreError, match="restored from a backup"):
            a.commit()
        ledger.work(once=True)
        assert statuses(ledger.effects()) == ["in_doubt"] * 2
    assert shop.saw == ["mail 2"]


def test_a_purge_is_not_taken_for_a_restore(where, shop):
    with Ledger(where, [shop.mail()]) as ledger:
        for name in ("waiting", "done"):
            with ledger.run(name) as run:
                run.call("mail", order(name))
                run.commit(wait=name == "done")
        assert ledger.purge(datetime.max.replace(tzinfo=UTC)).runs == ["done"]
    with Ledger(where, [shop.mail()]) as ledger:
        assert statuses(ledger.work(once=True)) == ["applied"]


def test_a_moved_store_opens_as_before_unless_it_is_said_to_be_restored(tmp_path, shop):
    with Ledger(tmp_path / "a.db", [shop.mail()]) as ledger, ledger.run("trip") as run:
        for number in (1, 2):
            run.call("mail", order(number))
            run.commit(wait=number == 1)
    shutil.copy(tmp_path / "a.db", tmp_path / "backup.db")
    shutil.move(tmp_path / "a.db", tmp_path / "b.db")
    with Ledger(tmp_path / "b.db", [shop.mail()]) as ledger:
        ledger.work(once=True)
    with Ledger(tmp_path / "backup.db", [shop.mail()]) as ledger:
        [doubt] = ledger.restored(by="ada")
        assert (doubt.status, doubt.history[-1].actor) == ("in_doubt", "ada")
        assert [each.id for each in ledger.restored()] == [doubt.id]
        ledger.work(once=True)
    assert shop.saw == ["mail 1", "mail 2"]


def test_a_copy_in_another_schema_is_not_taken_for_a_restore(new_postgres, shop):
    first, second = new_postgres(), new_postgres()
    with Ledger(first, [shop.mail()]) as ledger, ledger.run("trip") as run:
        run.call("mail", order(1))
        run.commit()
        [(id,)] = ledger._store.ask("SELECT id FROM ledger_store")
    with Ledger(second, [shop.mail()]) as ledger:
        ledger._store.ask(f"UPDATE ledger_store SET id = {id} RETURNING id")
    with Ledger(second, [shop.mail()]) as ledger:
        assert ledger._store.ask("SELECT epoch FROM ledger_store") == [(0,)]
