"""Writes `stores/<format>.db`, with every kind of event in it, and what it should read as.

Run it with `make fixture`. It refuses to touch the store of a format that has been released.
"""

import asyncio
import contextlib
import dataclasses
import json
import os
import random
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId
from langgraph.types import Command

from ledger import Ledger, NotApplied, PartlyApplied, Settings, Snapshot, TypedEvent, UndoConflict
from ledger.adapters.experiment.runner import Experiment
from ledger.adapters.experiment.simulated import SimulatedModel
from ledger.adapters.hosts.conversations import Asked, Conversation, TurnNumbers
from ledger.adapters.hosts.hosts import HOSTS
from ledger.adapters.models import ScriptedModel
from ledger.adapters.openai_agents import LedgerSession
from ledger.agent import Action, Agent, Condition, Constraint, Plan, Subgoal
from ledger.store.schema import REVISION
from tests.adapters.langgraph import support as graphs
from tests.support.frameworks import OpenAIAgents, PydanticAI
from tests.support.script import call
from tests.support.shop import LOST_REPLY, LOST_REQUEST, Clock, Shop, order

STORES = Path(__file__).parent / "stores"
RELEASED = ("0001", "0002")
BY = {"by": "operator", "evidence": "checked by hand"}


class Spent(TypedEvent, kind="shop.spent", rewinds=False):
    cents: int


def history(ledger, shop):
    with ledger.run("history", tags={"customer": "7"}) as run:
        run.append({"role": "user", "content": "Zoë, NUL \x00, a lone \ud800 and 🙂"})
        run.set("plan", {"steps": [1, 2.5, None]})
        run.checkpoint("paid", barrier=True)
        run.checkpoint("choose")
        run.log(Spent(cents=5))
        run.call(shop.tool("look", undo=False, read_only=True), order(1), call_id="look")
        charge = shop.tool(once="ledger", idempotent=timedelta(days=1))
        charge.prepare(lambda: "long " * 5000)
        kept = run.call(charge, order(1), call_id="kept").effect
        for each in (charge, shop.mail(), shop.tool("notify", undo=False)):
            run.call(each, order(2))
        run.call(charge, order(2))
        with run.child("history/child") as child:
            child.call(charge, order(3))
        run.note("Order 2 is sold out.")
        run.backtrack("choose", reason="sold out", keep=[kept])
        run.context()
        run.rewrite([{"role": "user", "content": "A summary."}])
        run.rewrite([*run.context(notify=False), {"role": "user", "content": "And then."}])
        run.child("history/child").close()
    ledger.run("history", tags={"task": "booking"}).close()


def decisions(ledger, shop):
    with ledger.run("decisions") as run:
        pay = shop.tool("pay", approval=True)
        ledger.approve(run.call(pay, order(1)).effect, **BY)
        ledger.reject(run.call(pay, order(2)).effect, tell="Too much.", **BY)
        ledger.retry(run.call("mail", order(3)).effect, **BY)
        ledger.discard(run.call("mail", order(18)).effect, **BY)
        run.commit()

        book = shop.tool("book")
        shop.fail("book", LOST_REPLY, PartlyApplied({"seats": 1}))
        shop.fail("unbook", UndoConflict("It has changed."))
        ledger.resolve(run.call(book, order(4)).effect, applied=True, result={"id": 4}, **BY)
        ledger.acknowledge(run.undo(run.call(book, order(5)).effect), **BY)

        fussy = shop.tool("fussy")
        fussy.prepare(lambda: 1 / 0)
        run.call(fussy, order(6))
    ledger.hold("decisions", by="operator")
    ledger.release("decisions", by="operator")


def troubles(ledger, usurper, shop):
    send = shop.tool("send")
    run = ledger.run("troubles")
    shop.fail("send", KeyboardInterrupt())
    with contextlib.suppress(KeyboardInterrupt):
        run.call(send, order(1))
    run.call(send, order(2))

    # A frozen writer's request lands after a person wrote it off and it was made again.
    gate = shop.gate("send")
    with ThreadPoolExecutor() as pool:
        pool.submit(run.call, send, order(3))
        gate.wait()
        with usurper.run("troubles") as resumed:
            usurper.resolve(resumed.effects[-1], applied=False, **BY)
            resumed.call(send, order(3))
            gate.open()
            pool.shutdown()


def unfinished(ledger, shop):
    """Work that a later release must be able to finish."""
    with ledger.run("unfinished") as run:
        run.checkpoint("choose")
        run.call("charge", order(9), call_id="nine")
        shop.fail("reserve", NotApplied("busy", retry=True), LOST_REQUEST)
        run.call(shop.tool("reserve"), order(10))
        run.call("mail", order(9), after=[])
        run.commit(wait=False)


def erasures(ledger, shop):
    with ledger.run("erasures") as run:
        said = run.append("A secret.")
        staged = run.call("mail", order(12)).effect
        run.rewrite(["A private summary.", "A secret.", "The rules."])
        run.set("address", "old")
        with run.fork("erasures/fork") as fork:
            fork.set("address", "private")
            fork.rewrite(["The rules."])
    ledger.erase("erasures", containing="private", by="operator")
    ledger.erase("erasures", said, by="operator", reason="asked for")
    ledger.erase("erasures", staged.offset, by="operator", force=True)
    ledger.operate("erasures", by="operator", reason="a look").close()


def restore(ledger, shop):
    with ledger.run("restored") as run:
        run.call(shop.mail().replace(name="post"), order(15))
    ledger.acknowledge(*ledger.restored(by="operator"), **BY)


def neighbours(ledger, shop):
    """One run's undo is stopped by another's later effect, which is then purged."""
    book = shop.tool("book_at_inn", destination="the inn", once="ledger")
    with ledger.run("earlier") as earlier, ledger.run("later", tags={"task": "old"}) as later:
        earlier.call(book, order(14))
        later.call(book, order(14), again=True)
        earlier.backtrack("start", reason="too soon")
    ledger.purge(datetime.max.replace(tzinfo=UTC), tags={"task": "old"})


def redos(ledger, shop):
    """An undo that leaves a file on request, and the redo of another."""

    @(copy := shop.tool("copy", undo=False)).undo
    def remove(effect):
        for name in ("a.txt", "b.txt"):
            effect.add_change(name, "kept" if name in effect.kept_files else "removed")
        if effect.kept_files:
            raise PartlyApplied(reason="A file was kept.")

    copy.preview_undo(remove)
    with ledger.run("redos") as run:
        run.undo(run.call(copy, order(16)).effect, keep_files=["a.txt"])
        run.redo(run.undo(run.call(copy, order(17)).effect))


def forks(ledger, shop):
    def book(fork):
        fork.note(f"Tried {fork.name}.")
        return fork.call("send", order(fork.name)).unwrap()

    with ledger.run("forks") as run:
        run.append("Book one.")
        # One at a time, so that the ids come out the same each time.
        run.explore("only", [book])
        book(loser := run.fork("forks/loser"))
        run.drop(loser, reason="Too dear.")
    with ledger.run("best") as run:
        thinker = Agent(ScriptedModel(*["Done."] * 4), [], verify=lambda answer: True)
        thinker.run(run, "Think.", best_of=2)
        thinker.send(run, "Think again.")


def questions(ledger, shop):
    with ledger.run("questions") as run:
        run.set_question("Which order?")
        run.set_question(None)
        run.call("pay", order(20))


def snapshots(ledger, shop):
    """An undo that is derived, and that falls due too late."""
    snapshot = Snapshot(read=lambda: len(shop.saw), write=lambda value: None)
    count = shop.tool("count", undo=False, snapshot=snapshot, undo_within=timedelta(microseconds=1))
    with ledger.run("snapshots") as run:
        run.call(count, order(19))
        run.backtrack("start", reason="too late")


def agent(ledger, shop):
    """An agent that waits for an answer, which a later release must be able to give it."""
    done = Condition(tool="charge")
    plan = Plan(subgoals=[Subgoal(name="pay", actions=[Action()], milestone=done)], stop=done)
    ban = Constraint(forbid=Action(tool="mail"))
    model = ScriptedModel(
        call("plan", **plan.model_dump()),
        [
            call("hypothesis", claim="It pays.", prediction={"tool": "charge"}),
            call("mail", order="11"),
        ],
        call("charge", order="11"),
        call("ask_human", question="Is that all?"),
    )
    with ledger.run("agent") as run:
        Agent(
            model, [ledger.tools["charge"], ledger.tools["mail"]], critic=lambda review: [ban]
        ).run(run, "Pay.")


def conversations(ledger):
    """One for each framework, which a later release must be able to carry on."""
    shop = graphs.Shop()
    script = [graphs.charging("13"), "Booked."]
    for framework in (PydanticAI, OpenAIAgents):
        framework(ledger).ask("Book it.", script, [shop.charge], run=framework.__name__)
    app = graphs.App(ledger, shop, "sync")
    app.invoke(app.agent(graphs.Script(*script)), {"messages": [("user", "Book it.")]})


def long_thread(ledger):
    """With snapshots, a tool's command, a backtrack and pruning, and a deleted neighbour."""

    def remember(text: str, id: Annotated[str, InjectedToolCallId]) -> Command:
        """Remember a text."""
        return Command(update={"messages": [ToolMessage("Kept.", tool_call_id=id)]})

    app, config = graphs.App(ledger, graphs.Shop(), "sync"), {"configurable": {"thread_id": "long"}}
    back = ("backtrack", {"to": "start", "reason": "The wrong order."})
    moves = [graphs.charging("14"), back, ("remember", {"text": "Aisle."}), *["Noted."] * 8]
    agent = app.agent(graphs.Script(*moves), remember)
    for number in range(8):
        app.invoke(agent, graphs.saying(f"Message {number}."), config)
        with app.saver.run("long"):
            pass
    app.saver.prune(["long"])
    app.invoke(app.agent(graphs.Script("Hello.")), config={"configurable": {"thread_id": "gone"}})
    app.saver.delete_thread("gone")


async def handoff(ledger):
    fake = OpenAIAgents(ledger)
    payer = fake.agent(["Paid."], name="payer")
    async with LedgerSession(ledger, "handoff") as session:
        booker = fake.agent([("transfer_to_payer", {})], handoffs=[payer])
        await fake.drive(session, session.wrap(booker), "Book it.")


def experiment(ledger):
    with Experiment.open(ledger, "experiment", SimulatedModel(), turns=5) as opened:
        opened.trial("control", 0, "retries")


def write(path):
    clock, noise, shop = Clock(), random.Random(0), Shop()

    def tick():
        clock.advance(0.001)
        return clock()

    settings = Settings(clock=tick, random=noise.randbytes, backoff_seconds=0)
    heedless = dataclasses.replace(settings, alive=lambda holder: False)
    with Ledger(path, settings=settings) as ledger, Ledger(path, settings=heedless) as usurper:
        restore(ledger, shop)
        neighbours(ledger, shop)
        history(ledger, shop)
        decisions(ledger, shop)
        troubles(ledger, usurper, shop)
        erasures(ledger, shop)
        agent(ledger, shop)
        unfinished(ledger, shop)
        redos(ledger, shop)
        snapshots(ledger, shop)
        forks(ledger, shop)
        tools = [ledger.tools["pay"]]
        with ledger.run("codex-1", tags={"ledger.host": "codex"}) as run:
            Conversation(HOSTS["codex"], run, TurnNumbers(ledger)).prompt("request-1", "Tidy up.")
            run.log(Asked(call="call-1"))
    with Ledger(path, settings=settings) as ledger:
        conversations(ledger)
        long_thread(ledger)
        asyncio.run(handoff(ledger))
        experiment(ledger)
    with Ledger(path, tools, settings=settings, on_attention=lambda each: None) as ledger:
        questions(ledger, shop)
    with contextlib.closing(sqlite3.connect(path)) as store:
        store.executescript("PRAGMA journal_mode=DELETE; VACUUM")


def reading(ledger):
    """All that a store says through the public interface, as JSON data."""
    effect_fields = (
        *("id", "offset", "tool", "args", "call_id", "targets", "key", "undo_key", "status"),
        *("result", "error", "abandoned", "flagged", "acknowledged"),
    )
    heads, unresolved = ledger.verify().heads, ledger.effects(unresolved=True)
    runs = {
        info.name: {
            "head": heads[info.name],
            "about": [info.id, info.tags, info.parent, info.on_hold, info.abandoned],
            "messages": ledger.state(info.name).messages,
            "values": ledger.state(info.name).values,
            "spent": ledger.fold(info.name, Spent, lambda total, each: total + each.cents, 0),
            "effects": [
                {name: getattr(each, name) for name in effect_fields}
                | {"saved": len(each.saved or ""), "unresolved": each in unresolved}
                for each in ledger.effects(info.name)
            ],
        }
        for info in ledger.runs()
    }
    return json.loads(json.dumps(runs))


if __name__ == "__main__":
    if REVISION in RELEASED:
        sys.exit(f"Format {REVISION} is released, so its store must stay. Add a migration first.")
    os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    store = STORES / f"{REVISION}.db"
    store.unlink(missing_ok=True)
    write(store)
    Path(f"{store}-sent").unlink()
    with Ledger(store, read_only=True, settings=Settings(clock=Clock())) as written:
        store.with_suffix(".json").write_text(json.dumps(reading(written), indent=1) + "\n")
