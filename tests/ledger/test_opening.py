"""Opening a store: the wrong file, the wrong release, company, and crowds."""

import hashlib
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ledger import (
    InvalidValue,
    Ledger,
    NewerStore,
    NotALedger,
    ReadOnly,
    Settings,
    StoreError,
    StoreNotFound,
)
from tests.support import processes
from tests.support.postgres import free_port
from tests.support.shop import order

pytestmark = pytest.mark.migrates


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("content", [b"\n", b"a,b\n1,2\n", b"Dear diary. " * 1000])
def test_a_file_that_is_not_a_ledger_is_left_alone(tmp_path, content, read_only):
    path = tmp_path / "notes.txt"
    path.write_bytes(content)
    with pytest.raises(NotALedger, match=r"notes\.txt is not a ledger"):
        Ledger(path, read_only=read_only)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(StoreNotFound, match=r"no ledger at .*agnet\.db"):
        Ledger(tmp_path / "agnet.db", read_only=True)
    with pytest.raises(StoreNotFound, match="no folder"):
        Ledger(tmp_path / "missing" / "agent.db")
    with pytest.raises(NotALedger, match="is a folder"):
        Ledger(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["a b?mode=ro#%41.db", "漢字.db"])
def test_a_path_is_only_a_path(tmp_path, name):
    with Ledger(str(tmp_path / name)) as ledger:
        ledger.run("trip").append("a")
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_sqlite_is_durable_by_default(tmp_path):
    with Ledger(tmp_path / "agent.db") as ledger:
        ask = ledger._store.database.run
        found = [
            ask(lambda connection, name=name: connection.exec_driver_sql(f"PRAGMA {name}").scalar())
            for name in ("journal_mode", "synchronous", "page_size")
        ]
    assert found == ["wal", 2, 8192]


@pytest.mark.parametrize("url", ["mysql://host/db", "sqlite+aiosqlite:///a.db", "://"])
def test_an_unusable_url_says_what_is_usable(url):
    with pytest.raises(StoreError, match="postgresql://"):
        Ledger(url)


@pytest.mark.parametrize(
    ("where", "error"),
    [
        (None, "neither a path nor"),
        ("a\0b.db", "Check the path"),
        ("a" * 5000, "too long"),
        ("sqlite:///agent.db?mode=ro", "read_only=True"),
    ],
    ids=range(4),
)
def test_what_cannot_name_a_store_creates_none(tmp_path, monkeypatch, where, error):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=error):
        Ledger(where)
    assert list(tmp_path.iterdir()) == []


def test_an_unreachable_server_is_named_without_its_password():
    with pytest.raises(StoreError, match="server is running") as raised:
        Ledger(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db?password=hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "bad", [{"lease_seconds": 0}, {"backoff_seconds": -1}, {"poll_seconds": "1"}]
)
def test_bad_settings_name_the_field(bad):
    with pytest.raises(InvalidValue, match=next(iter(bad))):
        Settings(**bad)


@pytest.mark.parametrize("read_only", [False, True])
def test_a_store_from_a_newer_release_is_refused(where, sql, read_only):
    Ledger(where).close()
    sql("UPDATE ledger_version SET version_num = '9999'")
    with pytest.raises(NewerStore, match="Upgrade ghostless-ledger"):
        Ledger(where, read_only=read_only)
    assert sql("SELECT * FROM ledger_version") == [("9999",)]


def test_a_reader_writes_nothing(connect, run, shop):
    effect = run.call(shop.tool(approval=True), order(1)).effect
    reader = connect(read_only=True)
    events = reader.events("trip")
    writes = [
        lambda: reader.run("new"),
        lambda: reader.approve(effect),
        lambda: reader.hold("trip"),
    ]
    for write in (*writes, reader.work, reader.rebuild):
        with pytest.raises(ReadOnly):
            write()
    assert (reader.events("trip"), len(reader.runs())) == (events, 1)


def test_reading_an_applications_database_does_not_change_it(tmp_path):
    path = tmp_path / "app.db"
    with closing(sqlite3.connect(path)) as app:
        app.execute("CREATE TABLE users (name)")
    before = hashlib.sha256(path.read_bytes()).digest()
    with pytest.raises(NotALedger, match="holds no ledger"):
        Ledger(path, read_only=True)
    assert hashlib.sha256(path.read_bytes()).digest() == before


def test_a_store_shares_a_database_with_an_application_and_its_alembic_history(where, sql):
    for table in ("events", "runs", "alembic_version"):
        sql(f"CREATE TABLE {table} (version_num TEXT)")
        sql(f"INSERT INTO {table} VALUES ('theirs')")
    for _ in range(2):
        with Ledger(where) as ledger, ledger.run("trip") as run:
            run.append("a")
    assert run.state.messages == ["a", "a"]
    for table in ("events", "runs", "alembic_version"):
        assert sql(f"SELECT * FROM {table}") == [("theirs",)]


def test_an_applications_table_with_one_of_our_names_is_not_taken(where, sql):
    sql("CREATE TABLE ledger_events (amount INTEGER)")
    with pytest.raises(NotALedger, match="table ledger_events that a ledger did not make"):
        Ledger(where)


CROWD = """
import sys, alembic.command, ledger
print("ready", flush=True)
input()
with ledger.Ledger(sys.argv[1]) as store, store.run(sys.argv[2]) as run:
    for number in range(20):
        run.append(number)
"""


def test_processes_may_create_one_store_at_once(where):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    crowd = [
        processes.Popen([sys.executable, "-c", CROWD, where, name], text=True, **pipes)
        for name in "abcd"
    ]
    assert [each.stdout.readline() for each in crowd] == ["ready\n"] * 4
    for each in crowd:
        print(file=each.stdin, flush=True)
    assert [(each.communicate()[1], each.returncode) for each in crowd] == [("", 0)] * 4
    with Ledger(where, read_only=True) as ledger:
        assert [ledger.state(name).messages for name in "abcd"] == [list(range(20))] * 4
        assert ledger.verify().ok


def test_an_up_to_date_store_opens_without_alembic_or_a_terminal_library(where):
    Ledger(where).close()
    code = "import sys, ledger; ledger.Ledger(sys.argv[1]).close(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, where], text=True).split()
    assert {"ledger", "alembic", "typer", "rich"} & set(modules) == {"ledger"}


def test_closing_the_ledger_closes_its_runs(where):
    with Ledger(where) as ledger:
        ledger.run("trip")
    with pytest.raises(StoreError, match="is closed"):
        ledger.runs()
    with Ledger(where) as ledger:
        assert ledger.events("trip")[-1].kind == "closed"


def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"uses SQLite 3\.34\.1, and a ledger needs 3\.35\.0"):
        Ledger(tmp_path / "agent.db")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 35, 0))
    Ledger(tmp_path / "agent.db").close()
