"""Nothing stays held after Ctrl-C while opening, or after a Ledger is dropped."""

import gc
import itertools
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import ledger as package
from ledger import Ledger, RunBusy, Settings, tool
from ledger.store import sqlite
from tests.support import stores
from tests.support.shop import eventually

# A descriptor that an interruption catches between two lines is closed as it is freed.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

PACKAGE = str(Path(package.__file__).parent)
HOLDERS = (
    "ledger.py",
    "run.py",
    "writer.py",
    "flow.py",
    "leases.py",
    "lockfile.py",
    "after_fork.py",
)
CONNECTORS = ("database.py", "sqlite.py", "postgres.py", "migrate.py")
TABLE_LOCKS = """
    SELECT pid FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    WHERE relnamespace = current_schema()::regnamespace
"""


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    """These tests open thousands of ledgers, and cut no power."""
    monkeypatch.setattr(sqlite, "PRAGMAS", (*sqlite.PRAGMAS, "synchronous=OFF"))


@contextmanager
def ctrl_c_at(point):
    """Interrupt where Python looks for signals: on entering a function, and after one in C.

    It yields a list, which holds the interruption afterwards, and so all that its frames hold.
    """

    def is_ours(frame):
        name = frame.f_code.co_filename
        return name.startswith(PACKAGE) and name.endswith(HOLDERS + CONNECTORS)

    def profile(frame, event, _):
        nonlocal point
        entering = event == "call" and (is_ours(frame) or is_ours(frame.f_back))
        # Python also runs these while it frees something, and then ignores what they raise.
        freeing = frame.f_code.co_name in ("<genexpr>", "_remove", "remove", "__del__")
        counts = not freeing and (entering or (event == "c_return" and is_ours(frame)))
        if counts and (point := point - 1) == 0:
            raise KeyboardInterrupt

    caught = []
    gc.disable()
    try:
        sys.setprofile(profile)
        yield caught
    except KeyboardInterrupt as interruption:
        caught.append(interruption)
    finally:
        sys.setprofile(None)
        gc.enable()


def collect():
    while gc.collect():  # What a finalizer lets go of is freed by the next pass.
        pass


def descriptors():
    found = set()
    for each in Path("/dev/fd").iterdir():
        with suppress(OSError):
            found.add((each.name, os.fstat(int(each.name)).st_ino))
    return found


@pytest.fixture
def held(where, tmp_path, monkeypatch):
    """Lists the threads, descriptors and lock files that were not there before."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Ledger(where).close()

    def everything():
        return {*threading.enumerate(), *descriptors(), *tmp_path.glob("*.lock")}

    gc.collect()
    before = everything()
    return lambda: everything() - before


@pytest.mark.slow
def test_ctrl_c_while_opening_a_ledger(where, held, sql, tmp_path, thorough):
    for point in itertools.count(1, 1 if thorough else 7):
        with ctrl_c_at(point) as caught:
            ledger = Ledger(where)
        if not caught:
            break
        if held():  # Only a connection that was still being made may wait for the collector.
            on_sqlite = where.startswith("sqlite")
            assert (list(tmp_path.glob("*-shm")) if on_sqlite else sql(TABLE_LOCKS)) == []
            caught.clear()
            collect()
        assert held() == set()
    ledger.close()
    assert point > 30


@pytest.mark.slow
def test_ctrl_c_while_creating_a_store(tmp_path, monkeypatch, thorough):
    Ledger(tmp_path / "first.db").close()
    for point in itertools.count(1, 3 if thorough else 21):
        with monkeypatch.context() as patch:
            patch.setattr("alembic.command.upgrade", stores.upgrade)  # The real one.
            with ctrl_c_at(point) as caught:
                ledger = Ledger(tmp_path / f"{point}.db")
        if not caught:
            break
        with Ledger(tmp_path / f"{point}.db") as again:
            again.run("trip").append("a")
    ledger.close()
    assert point > 30


@pytest.mark.slow
def test_ctrl_c_while_opening_a_run(where, held, sql, thorough):
    def heartbeats():
        return [each.name for each in threading.enumerate()].count("ledger-lease")

    with Ledger(where) as other:
        other.run("first")
        before = heartbeats()
        for point in itertools.count(1, 1 if thorough else 7):
            with Ledger(where) as ledger:
                with ctrl_c_at(point) as caught:
                    ledger.run(name := str(point))
                if not caught:
                    break
                other.run(name).close()
                with ledger.run(name), pytest.raises(RunBusy):
                    other.run(name)
                assert heartbeats() == before + 1
            assert heartbeats() == before
    collect()
    assert (point > 100, held(), sql("SELECT * FROM ledger_holders")) == (True, set(), [])


def test_a_dropped_ledger_gives_everything_back(where, held, sql):
    run = Ledger(where, settings=Settings(lease_seconds=3600)).run("trip")
    run.append("a")
    assert held()
    del run
    gc.collect()
    with Ledger(where) as ledger:
        assert ledger.run("trip").state.messages == ["a"]
    eventually(lambda: not held())
    assert sql("SELECT * FROM ledger_holders") == []


def test_a_dropped_reader_does_too(where, held):
    Ledger(where, read_only=True).runs()
    gc.collect()
    assert held() == set()


DROPPED = """
import asyncio, gc, threading, ledger
asyncio.run(ledger.Ledger(":memory:").arun("trip").aappend("a"))
gc.collect()
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
"""


@pytest.mark.slow
def test_the_async_threads_end_with_the_last_ledger():
    subprocess.run([sys.executable, "-c", DROPPED], check=True, timeout=60)


def test_a_run_keeps_its_lease_and_an_effect_only_its_connection(where, held):
    @tool
    def save(effect):
        return effect.put_blob(b"contents")

    run = Ledger(where).run("trip")
    gc.collect()
    effect = run.call(save).effect
    with Ledger(where) as other:
        with pytest.raises(RunBusy):
            other.run("trip")
        del run
        gc.collect()
        other.run("trip")
    assert effect.get_blob(effect.result) == b"contents"
    del effect
    gc.collect()
    eventually(lambda: not held())
