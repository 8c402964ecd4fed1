"""Nothing waits for ever: not for a frozen process, a lock, or a server that has gone."""

import socket
import threading
import time
from concurrent.futures import wait

import psycopg
import pytest
import sqlalchemy as sa

from ledger import Ledger, Settings, StoreError, tool
from ledger.store import postgres
from ledger.store.database import driver_of
from tests.support.postgres import own_server
from tests.support.shop import eventually

BRISK = Settings(lease_seconds=1)
LOCK = "SELECT FROM ledger_runs FOR UPDATE"

both_ways = pytest.mark.parametrize("through_pgbouncer", [False, True])


@pytest.fixture
def where(new_postgres):
    return new_postgres()


def holds_a_lock(sql):
    return not sql(f"{LOCK} SKIP LOCKED")


@both_ways
def test_the_server_ends_a_transaction_that_froze_between_statements(connect, run, sql, background):
    frozen, thaw = connect(lease_seconds=1)._store.database, threading.Event()
    work = background(frozen.write, lambda link: (link.exec_driver_sql(LOCK), thaw.wait(60)))
    eventually(lambda: holds_a_lock(sql))
    run.append("not held up")
    assert not work.done()
    thaw.set()
    work.result()  # On waking, it starts its transaction again.


@both_ways
def test_those_who_wait_end_a_transaction_that_froze_inside_a_batch(connect, sql, background):
    run, thaw = connect(lease_seconds=1).run("trip"), threading.Event()

    def freeze(connection):
        with driver_of(connection).pipeline():  # As `executemany` does.
            driver_of(connection).execute(LOCK).fetchall()
            thaw.wait(60)

    work = background(connect()._store.database.write, freeze)
    eventually(lambda: holds_a_lock(sql))
    run.append("not held up")
    assert not work.done()
    thaw.set()
    work.result()


def test_a_lease_is_kept_while_another_program_blocks_every_connection(where, background):
    with Ledger(where, settings=BRISK) as ledger, psycopg.connect(where) as other:
        runs = [ledger.run(str(number)) for number in range(postgres.POOL_SIZE)]
        other.execute(LOCK)
        appends = [background(run.append, "waiting") for run in runs]
        assert not wait(appends, timeout=2.5).done  # A session that is not ours is never ended.
        [(expires_at,)] = other.execute("SELECT expires_at FROM ledger_holders")
        assert expires_at / 1e6 > time.time() - 1
        other.commit()
        assert [each.result() for each in appends] == [2] * len(runs)


def test_the_loser_of_a_deadlock_tries_again(ledger, background):
    for name in "ab":
        ledger.run(name).close()
    met, tries = threading.Barrier(2), []
    lock = "SELECT FROM ledger_runs WHERE name = %s FOR UPDATE"

    def lock_both(first, second):
        def work(connection):
            tries.append(first)
            connection.exec_driver_sql(lock, (first,))
            if tries.count(first) == 1:
                met.wait(20)
            connection.exec_driver_sql(lock, (second,))

        ledger._store.database.write(work)

    for each in [background(lock_both, *names) for names in ("ab", "ba")]:
        each.result()
    assert len(tries) >= 3  # Its second try can lose the same way.


@pytest.mark.usefixtures("binaries")
def test_an_outcome_waits_for_a_server_that_is_restarting(background):
    with own_server() as server, Ledger(server.url) as ledger:

        @tool
        def charge():
            server.crash()
            background(lambda: (time.sleep(4), server.recover()))

        assert ledger.run("trip").call(charge).status == "applied"


@pytest.mark.usefixtures("binaries")
def test_calls_wait_once_between_them_for_a_server_that_stays_away(monkeypatch):
    with own_server() as server, Ledger(server.url, settings=BRISK) as ledger:
        server.crash()
        with pytest.raises(StoreError, match="that the server is running"):
            ledger.runs()
        with monkeypatch.context() as patch:
            patch.setattr(time, "sleep", lambda seconds: pytest.fail("It waited again."))
            with pytest.raises(StoreError, match="that the server is running"):
                ledger.runs()
        server.recover()
        assert ledger.runs() == []


@pytest.mark.usefixtures("binaries")
@pytest.mark.parametrize("query", ["", "?connect_timeout=2"])
def test_a_server_that_never_answers_is_given_up_on(monkeypatch, query):
    monkeypatch.setitem(postgres.URL_DEFAULTS, "connect_timeout", "1000" if query else "2")
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(StoreError, match="timeout"),
    ):
        Ledger(f"postgresql://ledger@127.0.0.1:{silent.getsockname()[1]}/ledger{query}")


def with_setting(where, setting):
    url = sa.make_url(where)
    return url.update_query_dict({"options": f"{url.query['options']} -c{setting}"})


@pytest.mark.parametrize(
    ("default", "used"), [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")]
)
def test_a_write_waits_for_the_disk_and_never_for_less_than_was_asked(where, default, used, caplog):
    def show(connection):
        return connection.exec_driver_sql("SHOW synchronous_commit").scalar()

    with Ledger(with_setting(where, f"synchronous_commit={default}")) as ledger:
        database = ledger._store.database
        assert (database.write(show), database.run(show), caplog.messages) == (used, default, [])


@pytest.mark.parametrize("timeout", ["lock_timeout", "statement_timeout"])
def test_an_administrators_timeout_is_explained_and_loses_nothing(where, timeout):
    Ledger(where).close()
    with Ledger(with_setting(where, f"{timeout}=700")) as ledger:
        run = ledger.run("trip")
        with psycopg.connect(where) as other:
            other.execute(LOCK)
            with pytest.raises(StoreError, match=r"timeout\. (Another|Look).* a lock"):
                run.append("refused")
        run.append("taken")
        assert ledger.state("trip").messages == ["taken"]


def test_a_batch_that_loses_a_race_says_nothing(connect, run, shop, caplog):
    mail, person = shop.mail(), connect()
    for number in range(200):
        run.call(mail, {"order": str(number)})
    person.discard(run.effects[0])
    assert len(run.commit(wait=False)) == 199
    assert caplog.messages == []


@both_ways
def test_only_the_append_is_prepared_and_only_on_a_direct_connection(where, through_pgbouncer):
    with Ledger(where) as ledger, ledger.run("trip") as run:
        for _ in range(20):
            run.append(len(ledger.runs()))
        query = sa.select(sa.column("statement")).select_from(sa.table("pg_prepared_statements"))
        # Connections take turns, so this meets every one that was used.
        prepared = {row[0][:25] for _ in range(16) for row in ledger._store.fetch(query)}
    assert prepared == (set() if through_pgbouncer else {"INSERT INTO ledger_events"})
