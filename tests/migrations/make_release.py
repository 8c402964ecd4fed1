"""Writes `stores/6439b51/`: unfinished work as that commit left it, in each database and exported.

Run it from a checkout of that commit, so that the ledger and the test support are that commit's:

    PYTHONPATH=. python THIS_FILE FOLDER

It needs PostgreSQL's programs, and makes and removes `ROOT`.
"""

import asyncio
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import sqlalchemy as sa
from agents import function_tool
from langchain.agents.middleware import wrap_tool_call
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import DeferredToolRequests, Tool

from ledger import Ledger, NotApplied, Settings
from ledger.adapters.langgraph import declare
from ledger.adapters.models import ScriptedModel
from ledger.adapters.openai_agents import LedgerSession
from ledger.adapters.pydantic_ai import LedgerCapability
from ledger.agent import Agent
from ledger.store.schema import REVISION
from ledger.tools import Database, Receipts, Workspace
from tests.adapters.langgraph import support as graphs
from tests.support import postgres
from tests.support.frameworks import OpenAIAgents, PydanticAI
from tests.support.script import call, reconsider
from tests.support.shop import LOST_REPLY, LOST_REQUEST, Shop, order

ROOT = Path("/tmp/ledger-format-1")
SCHEMA = "format_1"

# It has made one write and been refused another, which it has since reconsidered, and now it asks.
AGENT = (
    call("charge", order="agent"),
    call("charge", order="closed"),
    call("charge", order="closed", cents=1),
    reconsider("charge", order="other"),
    call("ask_human", question="Go on?"),
)
GRAPH = [("checkpoint", {"label": "here"}), ("post", {"text": "Hello"})]


def own_tools(shop):
    return [
        shop.tool("charge"),
        shop.tool("refund", once="ledger"),
        shop.tool("reserve", check=True),
        shop.tool("wire"),
        shop.tool("pay", approval=True),
        shop.tool("keyed", idempotent=True),
        shop.mail(),
    ]


def kits(workspace, database, **options):
    receipts = Receipts(database, **options)
    add = sa.text("UPDATE stock SET count = count + :count WHERE item = :item")

    @receipts.tool(target="item")
    def restock(item: str, count: int, connection) -> None:
        connection.execute(add, {"item": item, "count": count})

    @receipts.undo(restock)
    def unstock(item: str, count: int, connection) -> None:
        connection.execute(add, {"item": item, "count": -count})

    tables = Database(database, ["stock"], **options)
    return [
        *workspace.tools,
        workspace["write_file"].replace(name="publish", outbox=True),
        *tables.tools,
        tables["sql_insert"].replace(name="order_in", outbox=True),
        restock,
    ]


def settings():
    ticks = count(1_750_000_000_000)
    return Settings(clock=lambda: next(ticks) / 1000, backoff_seconds=0)


def own_work(ledger, shop):
    with ledger.run("own") as run:
        run.call("refund", order("7"))
        run.checkpoint("choose")
        run.call("charge", order("parent"))
        with run.child("own/child") as child:
            child.call("charge", order("child"))
    with ledger.run("staged") as run:
        run.call("mail", order("queued"))
        run.commit(wait=False)
        run.call("mail", order("staged"))
    with ledger.run("approval") as run:
        run.call("pay", order("approved"))
    with ledger.run("doubts") as run:
        shop.fail("wire", LOST_REPLY)
        run.call("wire", order("unknown"))
        shop.fail("reserve", LOST_REPLY)
        shop.fail("find", *[LOST_REQUEST] * 50)
        run.call("reserve", order("landed"))
    with ledger.run("agent") as run:
        shop.fail("charge", None, NotApplied("It is closed."))
        tools = [ledger.tools["charge"]]
        assert Agent(ScriptedModel(*AGENT), tools).run(run, "Pay.").status == "blocked"


def kit_work(ledger):
    with ledger.run("kits") as run:
        for tool, args in [
            ("edit_file", {"path": "notes.txt", "old": "draft", "new": "b\na\n"}),
            ("shell", {"command": "sort -o notes.txt notes.txt"}),
            ("move_file", {"source": "notes.txt", "destination": "done/notes.txt"}),
            ("write_file", {"path": "new.txt", "content": "new"}),
            ("delete_file", {"path": "old.txt"}),
            ("sql_insert", {"table": "stock", "values": {"item": "milk", "count": 1}}),
            ("sql_update", {"table": "stock", "where": {"item": "tea"}, "values": {"count": 9}}),
            ("restock", {"item": "tea", "count": 5}),
            ("sql_delete", {"table": "stock", "where": {"item": "jam"}}),
        ]:
            run.call(tool, args).unwrap()
    with ledger.run("staged kits") as run:
        run.call("publish", {"path": "site.txt", "content": "published"})
        run.call("order_in", {"table": "stock", "values": {"item": "rye", "count": 2}})


def conversations(ledger):
    def book(city: str) -> str:
        return "booked"

    script = [("book", {"city": "Bergen"})]
    paused = PydanticAgent(
        PydanticAI(ledger).model(script),
        tools=[Tool(book, requires_approval=True)],
        capabilities=[LedgerCapability(ledger, "pydantic")],
        output_type=[str, DeferredToolRequests],
    )
    asyncio.run(paused.run("Book."))

    async def openai(fake):
        async with LedgerSession(ledger, "openai") as session:
            agent = fake.agent(script, [function_tool(book, needs_approval=True)])
            await fake.drive(session, session.wrap(agent), "Book.")

    asyncio.run(openai(OpenAIAgents(ledger)))
    for framework in (PydanticAI, OpenAIAgents):
        framework(ledger).ask(
            "Book.", [*script, "Booked."], [book], run=f"ended {framework.__name__}"
        )

    app = graphs.App(ledger, graphs.Shop(), "sync")

    @wrap_tool_call
    def crash(request, handler):
        """The tool has posted, and the graph never hears of it."""
        reply = handler(request)
        if request.tool_call["name"] == "post":
            raise graphs.Crash
        return reply

    with suppress(graphs.Crash):
        app.invoke(app.agent(graphs.Script(GRAPH), outer=[crash]))
    app.restart()


def be_killed(where):
    """Die between an attempt and its outcome."""
    shop = Shop()
    shop.do = lambda *request: os.kill(os.getpid(), signal.SIGKILL)
    with Ledger(where, own_tools(shop), settings=settings()) as ledger:
        ledger.run("killed").call("keyed", order("killed"))


def write(where, database):
    """Returns what the world outside the databases is left with, and what the store reads as."""
    (project := ROOT / "project").mkdir()
    for name, text in {"notes.txt": "draft", "old.txt": "old"}.items():
        (project / name).write_text(text)
    with sa.create_engine(database, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE stock (item TEXT PRIMARY KEY, count INTEGER)")
        connection.exec_driver_sql("INSERT INTO stock VALUES ('tea', 3), ('jam', 4)")

    shop, workspace = Shop(), Workspace(project, shell=True, confined=lambda command: True)
    with Ledger(where, [*own_tools(shop), *kits(workspace, database)], settings=settings()) as ours:
        own_work(ours, shop)
        kit_work(ours)
    with Ledger(where, [declare("book")], settings=settings()) as ours:
        conversations(ours)
    assert subprocess.run([sys.executable, __file__, "--die", where]).returncode == -signal.SIGKILL
    files = files_in(project)
    shutil.rmtree(project)
    with Ledger(where, read_only=True) as ours:
        assert ours.verify().ok
        return {"files": files, "landed": list(shop.landed.values()), "runs": reading(ours)}


def files_in(folder):
    found = (each for each in sorted(folder.rglob("*")) if each.is_file())
    return {each.relative_to(folder).as_posix(): each.read_text() for each in found}


def reading(ledger):
    return {
        run.name: {
            "hashes": [each.hash[:16] for each in ledger.events(run.name)],
            "effects": [[e.id, e.tool, e.key, e.undo_key] for e in ledger.effects(run.name)],
        }
        for run in ledger.runs()
    }


def main(out):
    assert REVISION == "0001", "This is not a checkout of 6439b51."
    os.umask(0o022)
    out.mkdir()
    ROOT.mkdir()
    try:
        left = {"sqlite": write(f"sqlite:///{ROOT}/agent.db", f"sqlite:///{ROOT}/shop.db")}
        with Ledger(ROOT / "agent.db", read_only=True) as ledger:
            ledger.export_runs(out / "export.jsonl")
        with closing(sqlite3.connect(ROOT / "agent.db")) as store:
            store.execute("VACUUM INTO ?", (str(out / "sqlite.db"),))
        with closing(sqlite3.connect(ROOT / "shop.db")) as shop:
            (out / "shop.sql").write_text("\n".join(shop.iterdump()) + "\n")

        with postgres.own_server() as server:
            with sa.create_engine(server.url, poolclass=sa.NullPool).begin() as connection:
                connection.exec_driver_sql(f"CREATE SCHEMA {SCHEMA}")
            url = f"{server.url}?options=-csearch_path%3D{SCHEMA}"
            left["postgres"] = write(url, url)
            options = ["--no-owner", "--rows-per-insert=1000", f"--schema={SCHEMA}", server.url]
            dump = subprocess.check_output([server.binaries / "pg_dump", *options], text=True)
        # Leave out what only psql reads, the session's settings, and the schema itself.
        setup = r"^(--|\\|SET |SELECT pg_catalog.set_config|CREATE SCHEMA|$).*\n"
        (out / "postgres.sql").write_text(re.sub(setup, "", dump, flags=re.MULTILINE))
        (out / "left.json").write_text(json.dumps(left) + "\n")
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    be_killed(sys.argv[2]) if sys.argv[1] == "--die" else main(Path(sys.argv[1]).resolve())
