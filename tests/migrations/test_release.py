"""What commit 6439b51 really wrote opens whole, and its unfinished work can be finished."""

import json
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from ledger import Ledger, NotApplied, Settings
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent
from ledger.store import schema
from ledger.store.maintenance import migrate
from ledger.tools import Workspace
from tests.adapters.langgraph import support as graphs
from tests.migrations.make_release import AGENT, ROOT, SCHEMA, files_in, kits, own_tools, reading
from tests.support import processes
from tests.support.command import ledger_command
from tests.support.script import DONE, call
from tests.support.shop import Shop, order

pytestmark = pytest.mark.migrates

KEPT = Path(__file__).parent / "stores" / "6439b51"
LEFT = json.loads((KEPT / "left.json").read_text())


@pytest.fixture(autouse=True)
def another_machine(tmp_path, monkeypatch):
    """A machine that has sent from this store before would take the kept one for a backup."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def restore(sql):
    """Put what it wrote to this kind of database in place, and say which kind that is."""
    if sql.engine.name == "sqlite":
        shutil.copy(KEPT / "sqlite.db", sql.engine.url.database)
        return "sqlite"
    [(name,)] = sql("SELECT current_schema()")
    with closing(sql.engine.raw_connection()) as connection:
        connection.cursor().execute((KEPT / "postgres.sql").read_text().replace(SCHEMA, name))
        connection.commit()
    return "postgres"


@pytest.fixture(params=["store", "export"])
def old(request, where, sql, tmp_path):
    """A ledger on what was kept, with tools on the world as that was left."""
    is_export = request.param == "export"
    left = LEFT["sqlite" if is_export else restore(sql)]
    database, moved = where, {}
    if left is LEFT["sqlite"]:
        database = f"sqlite:///{tmp_path / 'shop.db'}"
        moved = {"destination": ROOT / "shop.db"}
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
            connection.executescript((KEPT / "shop.sql").read_text())
    for name, text in left["files"].items():
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o644)
    shop = Shop()
    shop.landed = {index: tuple(each) for index, each in enumerate(left["landed"])}

    def stock():
        with sa.create_engine(database, poolclass=sa.NullPool).connect() as connection:
            return dict(connection.exec_driver_sql("SELECT * FROM stock").all())

    workspace = Workspace(tmp_path / "project", shell=True, destination=ROOT / "project")
    tools = [*own_tools(shop), *kits(workspace, database, **moved)]
    with Ledger(where, tools, settings=Settings(backoff_seconds=0)) as ledger:
        for name in ledger.import_runs(KEPT / "export.jsonl") if is_export else ():
            ledger.release(name)
        yield SimpleNamespace(
            ledger=ledger,
            shop=shop,
            runs=left["runs"],
            stock=stock,
            files=lambda: files_in(tmp_path / "project"),
            sent=lambda: list(shop.landed.values())[len(left["landed"]) :],
        )
        assert ledger.verify().problems == []


def check_whole(ledger, runs):
    """An import adds events after those that it brings."""
    assert ledger.verify().problems == []
    now = reading(ledger)
    for name, run in now.items():
        del run["hashes"][len(runs[name]["hashes"]) :]
    assert now == runs


def test_it_opens_whole_with_its_hashes_unchanged(old):
    check_whole(old.ledger, old.runs)


def test_its_doubts_settle_and_its_staged_effects_are_delivered(old):
    ledger, keys = old.ledger, {n: [e[2] for e in run["effects"]] for n, run in old.runs.items()}
    ledger.approve(*ledger.effects("approval"))
    for name in ("doubts", "killed", "approval"):
        ledger.run(name).close()
    with ledger.run("staged") as run:
        run.commit()
    assert old.sent() == [
        ("keyed", "killed", keys["killed"][0]),
        ("pay", "approved", keys["approval"][0]),
        ("mail", "queued", keys["staged"][0]),
        ("mail", "staged", keys["staged"][1]),
    ]
    assert [each.status for each in ledger.effects("doubts")] == ["in_doubt", "applied"]
    with ledger.run("doubts") as run:
        assert run.call("wire", order("unknown")).status == "refused"
    ledger.resolve(*ledger.effects(unresolved=True), applied=True, evidence="On the statement.")
    assert ledger.effects(unresolved=True) == []


def test_its_effects_are_undone_and_once_still_holds(old):
    with old.ledger.run("another") as run:
        assert run.call("refund", order("7")).status == "refused"
    with old.ledger.run("own") as run:
        assert run.backtrack("choose", reason="years later").clean
    assert old.sent() == [
        ("uncharge", "child", old.runs["own/child"]["effects"][0][3]),
        ("uncharge", "parent", old.runs["own"]["effects"][1][3]),
    ]


def test_the_kits_undo_and_deliver(old):
    with old.ledger.run("kits") as run:
        report = run.backtrack("start", reason="years later")
    assert ([each.error for each in report.flagged], len(report.undone)) == ([], 9)
    with old.ledger.run("staged kits") as run:
        assert [(each.status, each.error) for each in run.commit()] == [("applied", None)] * 2
    assert old.files() == {"notes.txt": "draft", "old.txt": "old", "site.txt": "published"}
    assert old.stock() == {"tea": 3, "jam": 4, "rye": 2}


def test_its_agent_goes_on_and_still_knows_its_own_calls(old):
    old.shop.fail("charge", NotApplied("It is closed."))
    model = ScriptedModel(*AGENT, call("charge", order="closed"), DONE)
    with old.ledger.run("agent") as run:
        result = Agent(model, [old.ledger.tools["charge"]]).run(run, answer="Yes.")
    assert (result.status, result.steps[5].loop, old.sent()) == ("done", "amnesia", [])


def test_its_thread_does_not_repeat_the_call_that_it_never_heard_of(where, sql):
    restore(sql)
    shop, script = graphs.Shop(), graphs.Script("Done.")
    with Ledger(where) as ledger:
        app = graphs.App(ledger, shop, "sync")
        app.invoke(app.agent(script), None)
        assert (app.audit, shop.posts, script.notices) == ([("post", "applied")], [], [])
        assert "posted" in script.requests[0]
        assert len(list(ledger.iter_events("trip", kinds=["checkpointed"]))) == 2


def test_its_paused_conversations_are_not_purged(old):
    done = old.ledger.purge(datetime.now(UTC) + timedelta(days=1), dry_run=True)
    paused = {name for name, reason in done.kept.items() if "paused=True" in reason}
    assert paused == {"agent", "trip", "pydantic", "openai"}
    assert {"ended PydanticAI", "ended OpenAIAgents"} <= {*done.runs}


MIGRATE_AND_DIE = """
import os, signal, sys
import sqlalchemy as sa
from ledger import Ledger

changes = []

@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    if statement.split()[0] in ("CREATE", "ALTER", "DROP", "INSERT", "UPDATE", "DELETE"):
        changes.append(statement)
        if len(changes) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)

Ledger(sys.argv[1]).close()
"""


def test_a_migration_that_is_killed_after_any_statement_leaves_the_store_whole(where, sql):
    runs = LEFT[restore(sql)]["runs"]
    tables = sa.inspect(sql.engine).get_table_names()
    for statements in count(1):
        command = [sys.executable, "-c", MIGRATE_AND_DIE, where, str(statements)]
        if (code := processes.run(command).returncode) == 0:
            break
        assert code == -signal.SIGKILL
        assert sql(f"SELECT * FROM {schema.VERSION_TABLE}") == [("0001",)]
        assert sa.inspect(sql.engine).get_table_names() == tables
    assert statements > 5
    assert sql(f"SELECT * FROM {schema.VERSION_TABLE}") == [(schema.REVISION,)]
    with Ledger(where) as ledger:
        check_whole(ledger, runs)


def test_an_erasure_takes_its_digests_too(old):
    ledger = old.ledger
    [posted] = ledger.effects(tool="post")
    digest = posted.call_id.rpartition("/")[2].partition(":")[0]
    ledger.erase(posted.run, posted.offset, force=True)
    of_effect = [each.content for each in ledger.events(posted.run) if each.effect]
    assert digest not in str(of_effect)

    first, *_ = ledger.iter_events("agent", kinds=["ledger.agent.step"])
    ledger.erase("agent", first.offset)
    steps = [each.erased for each in ledger.iter_events("agent", kinds=["ledger.agent.step"])]
    assert (len(steps) > 1, all(steps)) == (True, True)


def test_a_rejection_that_format_1_still_listed_is_cleared(where, sql):
    with Ledger(where) as ledger, ledger.run("trip") as run:
        ledger.reject(run.call(Shop().tool(approval=True), order(1)).effect)
        sql("UPDATE ledger_effects SET unresolved = true")
        assert not ledger.verify().ok
        with sql.engine.begin() as connection:
            migrate._clear_rejections(connection)
        assert ledger.verify().ok


def test_a_reader_reads_it_whole_without_migrating_it(where, sql, tmp_path):
    restore(sql)
    with Ledger(where, read_only=True) as reader:
        read = reader.runs(), reader.runs(status="waiting"), reader.effects(unresolved=True)
        assert (reader.verify().problems, reader.runs(asking=True)) == ([], [])
        assert len(reader.export_runs(tmp_path / "export")) == len(read[0])
    for command in (["runs"], ["audit"], ["stats"], ["log", read[0][0].name]):
        ledger_command(*command, "--db", where)
    assert sql(f"SELECT version_num FROM {schema.VERSION_TABLE}") == [("0001",)]
    with Ledger(where) as ledger:
        assert read == (
            ledger.runs(),
            ledger.runs(status="waiting"),
            ledger.effects(unresolved=True),
        )
