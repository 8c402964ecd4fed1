"""Every stored format keeps opening: whole, verified, and with its unfinished work doable."""

import json
import re
import shutil

import alembic.command
import alembic.config
import pytest
import sqlalchemy as sa

from ledger import Ledger, Settings, TypedEvent
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent
from ledger.log import contents
from ledger.store import schema
from tests.adapters.langgraph import support as graphs
from tests.migrations.make_fixture import STORES, reading
from tests.support.frameworks import OpenAIAgents, PydanticAI
from tests.support.shop import Clock, Shop, order

ROOT = STORES.parents[2]

pytestmark = pytest.mark.migrates


def copy_to_postgres(store, engine):
    """The same rows, in the tables that PostgreSQL had in that format."""
    source = sa.create_engine(f"sqlite:///{store}", poolclass=sa.NullPool)
    with source.connect() as old, engine.begin() as new:
        attributes = {"connection": new, "version_table": schema.VERSION_TABLE}
        config = alembic.config.Config(attributes=attributes)
        config.set_main_option("script_location", "ledger:migrations")
        alembic.command.upgrade(config, store.stem)
        (tables := sa.MetaData()).reflect(new)
        for table in tables.sorted_tables:
            rows = old.execute(table.select()).mappings().all()
            if rows and table.name not in (schema.VERSION_TABLE, schema.store.name):
                new.execute(table.insert(), rows)


@pytest.fixture(params=sorted(STORES.glob("*.db")), ids=lambda path: path.stem)
def expected(request, where, sql):
    """Puts a kept store at `where`, and returns what it read as when it was written."""
    if where.startswith("sqlite"):
        shutil.copy(request.param, sql.engine.url.database)
    else:
        copy_to_postgres(request.param, sql.engine)
    return json.loads(request.param.with_suffix(".json").read_text())


def test_it_reads_as_it_did(where, expected):
    with Ledger(where, settings=Settings(clock=Clock())) as ledger:
        assert ledger.verify().problems == []
        assert reading(ledger) == expected


@pytest.mark.parametrize("expected", [STORES / "0002.db"], indirect=True, ids=["0002"])
def test_what_stands_in_for_erased_events_is_read(where, expected):
    with Ledger(where) as ledger, ledger.run("erasures") as run:
        assert run.context(notify=False) == ["The rules."]
        run.adopt("erasures/fork")
        assert (run.context(notify=False), run.state.values) == (["The rules."], {})


def test_its_runs_resume_and_its_work_is_finished(where, expected):
    shop = Shop()
    tools = [shop.tool(), shop.mail(), shop.tool("reserve", check=True)]
    with Ledger(where, tools) as ledger:
        with ledger.run("history") as run:
            assert run.context()[0] == {"role": "user", "content": "A summary."}
            assert run.notes == ["Order 2 is sold out."]
        with ledger.run("unfinished") as run:
            assert run.call("charge", order(9), call_id="nine").status == "applied"
            report = run.backtrack("choose", reason="years later")
        with ledger.run("agent") as run:
            agent = Agent(ScriptedModel(*["Paid."] * 5), critic=lambda review: [])
            result = agent.run(run, answer="Yes.")
        assert (result.status, result.hypotheses[0].support) == ("done", (4,))
        assert ledger.verify().problems == []

    charge, _, mail = expected["unfinished"]["effects"]
    assert list(shop.landed.values()) == [
        ("mail", "9", mail["key"]),
        ("uncharge", "9", charge["undo_key"]),
    ]
    assert [each.id for each in report.flagged] == [mail["id"]]


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
def test_its_conversations_carry_on(where, expected, framework):
    with Ledger(where) as ledger:
        model, tools = framework(ledger), [graphs.Shop().charge]
        model.ask("And back.", ["Done."], tools, run=framework.__name__)
    first, receipt, second = model.requests[0]
    assert (first, "13" in receipt, second) == ("Book it.", True, "And back.")


def test_its_langgraph_thread_carries_on(where, expected):
    with Ledger(where) as ledger:
        app, script = graphs.App(ledger, graphs.Shop(), "sync"), graphs.Script("Done.")
        app.invoke(app.agent(script), {"messages": [("user", "And back.")]})
    assert script.requests == [["Book it.", '{"receipt": "13"}', "And back."]]


def typed_events(base=TypedEvent):
    for each in base.__subclasses__():
        yield from typed_events(each)
        if str(each.__kind__).startswith("ledger."):
            yield each.__kind__, each


def test_every_typed_event_in_it_is_read_by_todays_class(where, expected):
    classes = dict(typed_events())
    with Ledger(where, read_only=True) as ledger:
        logged = [event for run in ledger.runs() for event in ledger.events(run.name)]
    ours = [each for each in logged if each.kind.startswith("ledger.") and not each.erased]
    assert len([classes[each.kind].from_event(each) for each in ours]) > 20


def test_the_store_of_this_format_has_every_kind_of_event_and_snapshot():
    with Ledger(STORES / f"{schema.REVISION}.db", read_only=True) as ledger:
        kinds = {event.kind for run in ledger.runs() for event in ledger.events(run.name)}
        cached = {name for (name,) in ledger._store.fetch(sa.select(schema.snapshots.c.name))}
    sources = "".join(each.read_text() for each in ROOT.glob("[al]*/**/*.py"))
    declared = set(re.findall(r'^class .*kind="(ledger\.[\w.]+)"', sources, re.MULTILINE))
    assert kinds == {*contents._MODELS, *declared, "appended", "shop.spent"}
    assert len(cached) == 2
