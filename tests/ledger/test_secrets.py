"""Files are for their owner, or for whoever the store was shared with. Passwords are for nobody."""

import logging
import multiprocessing
import os
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa

from ledger import Ledger, RunBusy, StoreError
from tests.support.command import ledger_command
from tests.support.postgres import free_port

HALVES = ("quince", "jelly")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    usual = os.umask(0o022)
    yield
    os.umask(usual)


def modes():
    return {each.name[-4:]: each.stat().st_mode & 0o777 for each in Path().iterdir()}


def test_every_new_file_is_for_the_owner_alone(where):
    with Ledger(where) as ledger, ledger.run("trip"):
        ledger.export_runs("runs")
        found = modes()
    assert ({"lock", "runs"} <= found.keys(), set(found.values())) == (True, {0o600})


def test_a_store_keeps_its_mode_and_its_side_files_follow():
    Ledger("a.db").close()
    Path("a.db").chmod(0o660)
    with Ledger("a.db") as ledger, ledger.run("trip"):
        assert modes().items() >= dict.fromkeys(["a.db", "-wal", "-shm", "lock"], 0o660).items()


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_two_users_share_a_store_through_a_group(monkeypatch):
    if os.geteuid() != 0:
        pytest.skip("Only root can act as two users.")
    group, processes = 61000, multiprocessing.get_context("fork")
    is_open = processes.Semaphore(0)

    def start(user, work, **options):
        def become():
            os.setgroups([group])
            os.setgid(user)
            os.setuid(user)
            with Ledger(path, **options) as ledger:
                work(ledger)

        (process := processes.Process(target=become, daemon=True)).start()
        return process

    def hold(ledger):
        ledger.run("trip")
        is_open.release()
        processes.Event().wait()

    def be_refused(ledger):
        ledger.run("other").append("a")
        with pytest.raises(RunBusy):
            ledger.run("trip")

    def succeeds(process):
        process.join()
        return process.exitcode == 0

    monkeypatch.undo()
    with tempfile.TemporaryDirectory() as folder:
        with Ledger(path := Path(folder, "agent.db")) as ledger:
            ledger.run("trip").append("a")
        for each, mode in ((Path(folder), 0o770), (path, 0o660)):
            os.chown(each, -1, group)
            each.chmod(mode)
        assert succeeds(start(61003, Ledger.runs, read_only=True))  # It leaves its side files.
        first = start(61001, hold)
        try:
            assert is_open.acquire(timeout=60)
            assert succeeds(start(61002, be_refused))
        finally:
            first.kill()
            first.join()
        assert succeeds(start(61002, lambda ledger: ledger.run("trip")))


SLIPS = [
    "postgresql://me:quincejelly@{server}/db",
    "postgresql://me:quince/jelly@{server}/db",
    "postgresql://me:quince@jelly@{server}/db",
    "postgresql://me:quince@127.0.0.1:{port}/jelly@{server}/db",
    "postgresql://me:quince@127.0.0.1:jelly@{server}/db",
    "postgresql://me:quince@127.0.0.1:{port}?jelly@{server}/db",
    "postgresql://me:quincejelly/db",
    "postgresql://me:quince\udcffjelly@{server}/db",
    "postgresql://me:quince%00jelly@{server}/db",
    "postgresql:///me:quincejelly@{server}/db",
    "postgresql:/me:quincejelly@{server}/db",
    "postgresql//me:quincejelly@{server}/db",
    "postgresql:me:quincejelly@{server}",
    " postgresql://me:quincejelly@{server}/db",
    "jdbc:postgresql://{server}/db?password=quincejelly",
    "mysql://me:quincejelly@{server}/db",
    "sqlite:///postgresql://me:quincejelly@{server}/db",
    "me:quincejelly@{server}",
    "postgresql://me@{server}/db?password=quince&sslpassword=jelly",
    "postgresql://me@{server}/db?password=quince@jelly",
    "postgresql://me@{server}/db?password=quince&jelly=1",
    "postgresql://me@{server}/db?sslmode=require?password=quincejelly",
    "postgresql://me@{server}/db&password=quincejelly",
    "postgresql://me:quincejelly@/db?host=127.0.0.1,127.0.0.1&port={port},{port},{port}",
    "host=127.0.0.1 port={port} password=quincejelly",
    "password = 'quince jelly' host=127.0.0.1 port={port}",
    "Server=127.0.0.1;Port={port};Pwd=quincejelly",
]


def everything_in(error):
    if error is None:
        return ""
    return f"{error} {error!r} {everything_in(error.__cause__ or error.__context__)}"


@pytest.mark.parametrize("slip", SLIPS, ids=range(len(SLIPS)))
def test_a_password_is_in_no_error_log_or_file_name(slip, caplog):
    for library in ("psycopg", "sqlalchemy", "ledger"):
        caplog.set_level(logging.DEBUG, library)
    text = slip.format(server=f"127.0.0.1:{(port := free_port())}", port=port)
    for where in (text, Path(text), Path(text).absolute())[: 3 if "/" in text else 2]:
        with pytest.raises(StoreError) as raised:
            Ledger(where)
        said = everything_in(raised.value) + caplog.text
        assert ([each for each in HALVES if each in said], modes()) == ([], {})


@pytest.mark.parametrize("command", ["migrate", "audit"])
@pytest.mark.parametrize("slip", [SLIPS[2], SLIPS[10], SLIPS[24]], ids=range(3))
def test_nor_in_what_the_command_prints(command, slip):
    where = slip.format(server=f"127.0.0.1:{(port := free_port())}", port=port)
    said = ledger_command(command, "--db", where, code=2)
    assert ("postgresql://user" in said, "quince" in said, "jelly" in said) == (True, False, False)
    assert modes() == {}


@pytest.mark.parametrize("in_query", [False, True])
def test_a_password_reaches_the_server_and_no_repr_or_log(new_postgres, caplog, in_query):
    for library in ("psycopg", "sqlalchemy", "ledger"):
        caplog.set_level(logging.DEBUG, library)
    url, password = sa.make_url(new_postgres()), "quince@/?&=:jelly"
    url = url.update_query_dict({"password": password}) if in_query else url.set(password=password)
    with Ledger(url.render_as_string(hide_password=False)) as ledger, ledger.run("trip"):
        database = ledger._store.database
        raw = database.run(lambda each: each.connection.dbapi_connection)
        assert raw.info.password == password
        said = f"{ledger} {database.engine} {caplog.text} {modes()}"
    assert [each for each in HALVES if each in said] == []


@pytest.mark.parametrize("name", ["day=monday/a.db", "me@home.db", "12:30.db", "./me:at@home.db"])
def test_an_odd_name_is_still_a_file(name):
    Path(name).parent.mkdir(exist_ok=True)
    Ledger(name).close()
    assert Path(name).is_file()
