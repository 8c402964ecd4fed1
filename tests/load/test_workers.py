"""How workers share runs out, and what it costs them to look."""

import os
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from ledger import Ledger, NotApplied, tool
from ledger.engine.attempts import worker
from ledger.flow import run_blocking
from ledger.store import visits
from ledger.store.store import Store
from tests.load import destination
from tests.load.fleet import ROOT
from tests.support import processes
from tests.support.command import PROGRAM
from tests.support.shop import eventually, order, statuses


def queue(run, tool, *numbers):
    for number in numbers:
        run.call(tool, order(number))
    run.commit(wait=False)


def passes(ledger):
    """Makes the passes of one worker, which remembers from each to the next."""
    made = worker.Worker(ledger._services, None, None)
    return lambda *turn_seconds: run_blocking(made.one_pass(*turn_seconds))


@pytest.fixture
def mail(shop):
    return shop.mail()


@pytest.fixture
def working(background):
    @contextmanager
    def start(*ledgers):
        stop = threading.Event()
        workers = [background(each.work, stop=stop) for each in ledgers]
        try:
            yield
        finally:
            stop.set()
        for each in workers:
            each.result()

    return start


@pytest.fixture
def events_read(monkeypatch):
    """The events that this thread reads from any log."""
    read, entries, thread = [], Store.entries, threading.current_thread()

    def counted(*args, **kwargs):
        for entry in entries(*args, **kwargs):
            if threading.current_thread() is thread:
                read.append(entry)
            yield entry

    monkeypatch.setattr(Store, "entries", counted)
    return read


def test_a_run_that_one_worker_is_in_is_left_to_it(
    connect, run, shop, mail, background, events_read, sql
):
    queue(run, mail, 1, 2)
    gate, second = shop.gate("mail"), connect(mail)
    first = background(connect(mail).work, once=True)
    gate.wait()
    events_read.clear()
    assert (second.work(once=True), events_read) == ([], [])
    if sql.engine.name == "postgresql":  # This fails if any transaction is open.
        sql("LOCK ledger_runs, ledger_events, ledger_effects, ledger_visits NOWAIT")
    gate.open()
    assert statuses(first.result()) == ["applied"] * 2
    assert sql("SELECT * FROM ledger_visits") == []


def test_a_locked_run_is_skipped_and_not_waited_for(new_postgres, shop, mail):
    with Ledger(new_postgres()) as ledger:
        for number in (1, 2):
            queue(ledger.run(f"run-{number}"), mail, number)

        def work_beside_a_lock(connection):
            connection.exec_driver_sql("SELECT FROM ledger_runs WHERE name = 'run-1' FOR UPDATE")
            ledger.work(once=True)

        ledger._store.database.write(work_beside_a_lock)
        assert shop.saw == ["mail 2"]
        ledger.work(once=True)
        assert shop.saw == ["mail 2", "mail 1"]


def test_a_visit_that_was_never_ended_runs_out(connect, shop, mail, clock):
    ledger = connect(clock=clock)
    queue(ledger.run("trip"), mail, 1)
    assert worker.Visits(ledger._store, ledger._services.leases).begin([ledger.runs()[0].id])
    rival = connect(mail, clock=clock, alive=lambda holder: True)
    assert rival.work(once=True) == []
    clock.advance(31)
    assert statuses(rival.work(once=True)) == ["applied"]


@pytest.mark.slow
def test_a_tool_that_outlasts_its_lease_three_times_is_entered_once(connect, shop, working):
    mail = shop.mail(idempotent=True)  # So a rival would be free to resend.
    ledgers, gate = [connect(mail, lease_seconds=1.5) for _ in range(2)], shop.gate("mail")
    queue(run := connect().run("trip"), mail, 1, 2)
    with working(*ledgers):
        gate.wait()
        time.sleep(3 * 1.5)
        gate.open()
        eventually(lambda: statuses(run.effects) == ["applied"] * 2)
    assert len(shop.requests) == 2


def test_an_agent_in_the_middle_of_a_call_is_no_reason_to_read_its_log(
    connect, run, shop, background, events_read
):
    gate = shop.gate("charge")
    call = background(run.call, shop.tool(), order(1))
    gate.wait()
    events_read.clear()
    assert (connect().work(once=True), events_read) == ([], [])
    gate.open()
    assert call.result().status == "applied"


@pytest.mark.parametrize(("room", "rereads"), [(1000, False), (50, True)])
def test_coming_back_to_a_run_reads_only_what_is_new_while_there_is_room(
    connect, ledger, run, mail, events_read, monkeypatch, room, rereads
):
    monkeypatch.setattr(worker, "KEPT_EVENTS", room)
    one_pass = passes(connect(mail))
    for number in range(60):
        run.append(number)
    for each in (run, ledger.run("other"), run):
        queue(each, mail, 1)
        events_read.clear()
        assert statuses(one_pass()) == ["applied"]
    assert (len(events_read) > 60) == rereads


def test_a_worker_forgets_a_log_that_was_replaced(connect, ledger, mail, tmp_path):
    one_pass = passes(connect(mail))
    with ledger.run("trip") as run:
        queue(run, mail, 1)
    with (export := tmp_path / "export").open("w") as file:
        ledger.export_runs(file)
    with ledger.run("trip") as run:
        queue(run, mail, 2, 3)
    one_pass()
    ledger.purge(datetime(2999, 1, 1, tzinfo=UTC))
    ledger.import_runs(export)
    ledger.release("trip")
    one_pass()
    assert statuses(ledger.effects()) == ["applied"]


def test_a_long_outbox_takes_turns_with_the_others(ledger, shop, mail):
    queue(ledger.run("long"), mail, 1, 2, 3)
    queue(ledger.run("short"), mail, 9)
    one_pass = passes(ledger)
    for _ in range(3):
        one_pass(0)
    assert shop.saw == ["mail 1", "mail 9", "mail 2", "mail 3"]


def test_workers_do_not_take_each_others_failed_tries_for_news(connect, run):
    tries = []

    @tool(outbox=True, attempts=1)
    def mail(order):
        tries.append(order)
        raise NotApplied("The server is down.", retry=True)

    queue(run, mail, 1)
    workers = [passes(connect(mail, poll_seconds=60)) for _ in range(2)]
    for one_pass in workers * 5:
        one_pass()
    assert len(tries) == 2


def test_a_resting_run_is_taken_up_as_soon_as_a_person_clears_the_way(connect, run, shop, mail):
    shop.fail("mail", TimeoutError())
    queue(run, mail, 1, 2)
    one_pass = passes(ledger := connect(mail, poll_seconds=60))
    for _ in range(3):
        one_pass()
    ledger.acknowledge(run.effects[0])
    one_pass()
    assert shop.saw == ["mail 2"]


@pytest.fixture
def visited(monkeypatch):
    """The runs that workers ask to visit. None rests between visits."""
    asked, begin = [], worker.Visits.begin

    def noted(self, among):
        asked.append(among[0])
        return begin(self, among)

    monkeypatch.setattr(worker.Visits, "begin", noted)
    monkeypatch.setattr(worker, "pause_after", lambda *_: 1e-9)
    return asked


@pytest.mark.parametrize("way", ["doubt", "expired key", "approval"])
def test_what_waits_for_a_person_is_left_alone_until_that_person_acts(
    connect, shop, clock, visited, monkeypatch, way
):
    mail = shop.mail(
        approval=lambda order: way == "approval" and order == "1",
        idempotent=way == "expired key" and timedelta(hours=1),
        attempts=1,
    )
    shop.fail("mail", *[TimeoutError()] * (way != "approval"))
    with connect(clock=clock).run("trip") as run:
        run.call(mail, order(1)), run.call(mail, order(2))
        first = run.commit()[0]
    clock.advance(7200)
    heard = []
    one_pass = passes(ledger := connect(mail, clock=clock, on_attention=heard.append))
    for _ in range(3):
        one_pass()
    visited.clear()
    with monkeypatch.context() as patch:
        patch.setattr(worker, "backlogs", None)  # No list is read either.
        one_pass()
    assert (visited, shop.saw) == ([], [])
    assert [each.effect.id for each in heard] == [first.id]
    (ledger.approve if way == "approval" else ledger.acknowledge)(ledger.effect(first.id))
    assert statuses(one_pass()) == ["applied"] * (2 if way == "approval" else 1)


@pytest.mark.parametrize("options", [{"check": True}, {"idempotent": True}])
def test_a_doubt_that_may_yet_be_settled_is_not_left_alone(connect, run, shop, visited, options):
    mail = shop.mail(attempts=1, **options)
    shop.fail("mail", *[TimeoutError()] * (1 if "check" in options else 4))
    shop.fail("find", *[ConnectionError()] * 5)
    queue(run, mail, 1)
    one_pass = passes(connect(mail))
    for _ in range(9):
        one_pass()
    assert shop.saw == ["mail 1"]


def test_a_run_that_was_left_alone_is_taken_up_when_its_tool_is_registered(
    connect, run, shop, mail, visited
):
    queue(run, mail, 1)
    one_pass = passes(ledger := connect())
    for _ in range(5):
        one_pass()
    assert len(visited) == 2  # The first logged that the tool is missing.
    ledger.register(mail)
    assert statuses(one_pass()) == ["applied"]


def test_a_worker_notices_at_once_that_one_hold_has_given_way_to_another(connect, ledger, mail):
    queue(ledger.run("a"), mail, 1)
    ledger.run("b")
    ledger.hold("a")
    one_pass = passes(connect(mail))
    assert one_pass() == []
    ledger.release("a"), ledger.hold("b")
    assert statuses(one_pass()) == ["applied"]


def test_a_new_worker_delivers_before_it_has_seen_to_all_that_waits(
    connect, ledger, shop, mail, visited, monkeypatch
):
    charge = shop.tool()
    for number in range(20):
        shop.fail("charge", TimeoutError())
        ledger.run(f"old {number}").call(charge, order(number))
    monkeypatch.setattr(worker, "time", SimpleNamespace(monotonic=lambda: len(visited) / 10))
    one_pass = passes(connect(mail, charge))
    one_pass(1000)
    queue(ledger.run("new"), mail, 1)
    assert statuses(one_pass(1000)) == ["applied"]
    assert len(visited) < 10
    for _ in range(10):
        one_pass(1000)
    assert len(visited) == len(set(visited)) == 21


@pytest.mark.parametrize("only", [None, 7])
def test_looking_for_work_scans_nothing_that_is_settled(only):
    with Ledger(":memory:") as ledger:
        store = ledger._store
        for query in (*visits._watching(only), visits._PILES):
            plan = store.ask(f"EXPLAIN QUERY PLAN {query.compile(dialect=store.database.dialect)}")
            steps = [each[-1] for each in plan if "ledger_" in each[-1]]
            assert steps
            assert all("USING" in each for each in steps), steps


def test_a_run_that_kills_every_worker_stops_no_other(tmp_path):
    where = tmp_path / "agent.db"
    with Ledger(where, destination.TOOLS) as ledger:
        for name in ("killer", "a", "b"):
            with ledger.run(name) as run:
                run.call("keyed", {"number": 0, "die": "before" if name == "killer" else ""})
                run.commit(wait=False)
        command = [PROGRAM, "worker", "--db", where, "--tools", f"{destination.__name__}:TOOLS"]
        command += ["--deps", f"{destination.__name__}:deps"]
        env = os.environ | {destination.FOLDER: str(tmp_path)}
        for _ in range(2):
            assert processes.run(command, env=env, cwd=ROOT, capture_output=True).returncode == -9
            next(tmp_path.glob("died-*")).unlink()
        assert statuses(ledger.effects()) == ["in_doubt", "applied", "applied"]


def test_a_run_that_a_worker_died_in_goes_last_though_nothing_was_logged(
    connect, shop, mail, clock
):
    ledger = connect(clock=clock)
    for number, name in enumerate(("deadly", "other")):
        queue(ledger.run(name), mail, number)
        clock.advance(1)
    assert worker.Visits(ledger._store, ledger._services.leases).begin([ledger.runs()[0].id])
    connect(mail, clock=clock, alive=lambda holder: False).work(once=True)
    assert shop.saw == ["mail 1", "mail 0"]


@pytest.mark.slow
def test_a_check_that_hangs_catches_one_worker_and_no_more(connect, run, shop, working):
    shop.fail("charge", TimeoutError())
    shop.fail("find", ConnectionError())
    run.call(charge := shop.tool(check=True), order(1))
    gate = shop.gate("find")
    with working(*(connect(charge, lease_seconds=1) for _ in range(2))):
        gate.wait()
        time.sleep(2.2)
        asked = len(shop.keys("find"))
        gate.open()
    assert asked == 2  # By the call, and by one worker.
