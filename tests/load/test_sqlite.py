"""Many processes on one SQLite file."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from ledger import Ledger, StoreError
from ledger.store import sqlite
from ledger.store.database import driver_of
from tests.support import processes

pytestmark = pytest.mark.slow

WRITER = """
import sys, ledger

@ledger.tool(target="number")
def charge(number: int): ...

with ledger.Ledger(sys.argv[1]) as store, store.run(sys.argv[2]) as run:
    print("ready", flush=True)
    input()
    for number in range(40):
        run.append([number, "x" * 100_000])
        run.call(charge, {"number": number}).unwrap()
"""


def test_eight_processes_write_at_once(tmp_path):
    """They write enough to start the WAL over several times."""
    path, names = tmp_path / "agent.db", "abcdefgh"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with Ledger(path) as ledger:
        crowd = [
            processes.Popen([sys.executable, "-c", WRITER, path, name], text=True, **pipes)
            for name in names
        ]
        assert [each.stdout.readline() for each in crowd] == ["ready\n"] * 8
        for each in crowd:
            print(file=each.stdin, flush=True)
        assert [(each.communicate()[1], each.returncode) for each in crowd] == [("", 0)] * 8
        assert (tmp_path / "agent.db-wal").stat().st_size < 3 * sqlite.WAL_BYTES
        for name in names:
            assert [number for number, _ in ledger.state(name).messages] == list(range(40))
        assert (len(ledger.effects(status="applied")), ledger.verify().problems) == (320, [])
    with closing(sqlite3.connect(path)) as raw:
        assert raw.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_nobody_can_commit_beside_a_checkpoint(tmp_path):
    """That is what the WAL-reset defect of SQLite before 3.51.3 needs."""
    path, locked = tmp_path / "agent.db", []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            try:
                rival.executescript("BEGIN IMMEDIATE; ROLLBACK")
                locked.append(False)
            except sqlite3.OperationalError as error:
                locked.append(error.sqlite_errorname == "SQLITE_BUSY")

    with Ledger(path) as ledger, closing(sqlite3.connect(path, timeout=0)) as rival:
        own, run = ledger._store.database.run(driver_of), ledger.run("trip")
        assert own.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
        own.set_trace_callback(try_to_write)
        for _ in range(28):
            run.append("x" * (sqlite.WAL_BYTES // 8))
        assert locked == [True] * 3
        assert (tmp_path / "agent.db-wal").stat().st_size == sqlite.WAL_BYTES


def test_a_write_waits_for_the_lock_without_holding_up_reads_but_not_for_ever(
    tmp_path, background, monkeypatch
):
    path = tmp_path / "agent.db"
    with Ledger(path) as ledger, closing(sqlite3.connect(path)) as rival:
        run, tried = ledger.run("trip"), threading.Event()
        rival.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as patch:
            patch.setattr(sqlite, "BUSY_SECONDS", 0.05)
            with pytest.raises(StoreError, match="Another process has been writing"):
                run.append("refused")

        ledger._store.database.run(driver_of).set_trace_callback(lambda statement: tried.set())
        waiting = background(run.append, "taken")
        tried.wait()
        assert ledger.state("trip").messages == []
        rival.rollback()
        waiting.result()
        assert ledger.state("trip").messages == ["taken"]
