"""Subagents, guardrails, broken turns, and the context of a delivery."""

import asyncio
import time
import uuid
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIDetectionError,
    PIIMiddleware,
    after_agent,
    after_model,
    before_agent,
)
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from ledger import Ledger
from ledger.adapters.langgraph import declare
from tests.adapters.langgraph.support import (
    ASK,
    THREAD,
    App,
    Crash,
    Script,
    before,
    charging,
    saying,
)
from tests.adapters.langgraph.test_tools import tool_loop

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def mailing(subject):
    return "mail", {"subject": subject}


# Subgraphs and subagents.


def booking(shop):
    graph = StateGraph(TypedDict("Order", {"order": str}))
    graph.add_node("pay", lambda state: shop.charges.append(state["order"]))
    graph.add_node("seat", lambda _: interrupt("Which seat?") and None)
    graph.add_node("meal", lambda _: interrupt("Which meal?") and None)
    steps = graph.add_edge(START, "pay").add_edge("pay", "seat").add_edge("seat", "meal").compile()

    def book(order: str) -> str:
        """Pay, then ask twice."""
        steps.invoke({"order": order})
        return "booked"

    return book


def test_a_paused_subgraph_that_acted_is_partial_and_resumes_without_a_verdict(app, shop):
    script = Script(("book", {"order": "a"}), "Done.")
    app.invoke(agent := app.agent(script, booking(shop)))
    [paused] = app.ledger.effects()
    assert (paused.status, paused.result) == ("partial", {"paused_after": ["pay"]})
    for answer in ("Aisle.", "Fish."):
        app.restart()
        app.invoke(app.agent(script, booking(shop)), Command(resume=answer))
    assert (shop.charges, app.audit[-1]) == (["a"], ("book", "applied"))
    assert script.requests[-1] == ["Book me a trip.", "booked"]
    assert app.ledger.effects(unresolved=True) == []
    assert agent.get_state(THREAD).next == ()


@pytest.mark.parametrize("has_undo", [False, True])
def test_time_travel_past_a_paused_subgraph_flags_what_it_did(app, shop, has_undo):
    if has_undo:
        app.ledger.register(declare("book", undo=lambda order: shop.refunds.append(order)))
    script = Script(("book", {"order": "a"}), "No.")
    app.invoke(agent := app.agent(script, booking(shop)))
    app.invoke(agent, None, before(agent, "LedgerMiddleware.before_model")[0])
    [flagged] = [each for each in app.ledger.effects() if each.flagged]
    assert (flagged.args, shop.refunds) == ({"order": "a"}, [])
    assert "paused_after" in script.notices[0]


def test_a_call_that_paused_and_finished_is_undone_once(app, shop):
    app.ledger.register(declare("book", undo=lambda effect: shop.refunds.append(effect.result)))
    script = Script(("book", {"order": "a"}), "Done.", "No.")
    app.invoke(agent := app.agent(script, booking(shop)))
    for answer in ("Aisle.", "Fish."):
        app.invoke(agent, Command(resume=answer))
    assert script.notices == []
    app.invoke(agent, None, before(agent, "model")[0])
    assert (shop.charges, shop.refunds) == (["a"], ["booked"])
    assert app.ledger.effects(unresolved=True) == []


@pytest.mark.parametrize(("moves", "status"), [([], "failed"), ([charging("a")], "partial")])
def test_a_subagent_that_waits_for_a_review_is_partial_only_if_it_acted(app, shop, moves, status):
    def errand() -> str:
        """Delegate."""
        return subagent.invoke(ASK)["messages"][-1].text

    inner = Script(*moves, ("post", {"text": "Hi"}), "Posted.")
    subagent = app.agent(inner, outer=[HumanInTheLoopMiddleware({"post": True})], saved=None)
    app.invoke(agent := app.agent(outer := Script(("errand", {}), "Done."), errand))
    assert app.audit[0] == ("errand", status)
    app.invoke(agent, APPROVE)
    assert (len(shop.charges), shop.posts) == (len(moves), ["Hi"])
    assert outer.requests[-1] == ["Book me a trip.", "Posted."]


@pytest.mark.parametrize("config", [None, {"configurable": {"thread_id": "errand"}}])
def test_a_tool_can_delegate_within_its_thread_or_to_another(app, shop, config):
    async def errand() -> str:
        """Delegate."""
        subagent = app.agent(Script(charging("a"), "Charged."))
        return (await subagent.ainvoke(ASK, config))["messages"][-1].text

    script = Script(("errand", {}), "Done.")
    asyncio.run(app.agent(script, errand).ainvoke(ASK, THREAD))
    assert script.requests[-1][-1] == "Charged."
    [charge] = [each for each in app.ledger.effects() if each.tool == "charge"]
    assert (charge.run, charge.status) == ("errand" if config else "trip", "applied")


# Guardrails.


@after_model(can_jump_to=["end"])
def ending(state, runtime):
    return {"jump_to": "end"} if "@" in state["messages"][-1].text else None


@after_agent
def raising(state, runtime):
    if "@" in state["messages"][-1].text:
        raise Crash


@pytest.mark.parametrize(
    "guardrail",
    [ending, raising, PIIMiddleware("email", strategy="block", apply_to_output=True)],
    ids=["jump", "raise", "pii"],
)
def test_a_blocked_turn_loses_what_it_staged_and_other_turns_do_not(app, shop, guardrail):
    script = Script(mailing("a"), "Ok.", mailing("b"), "bo@example.com", mailing("c"), "Ok.")
    agent = app.agent(script, outer=[guardrail])
    for _ in range(3):
        with suppress(Crash, PIIDetectionError):
            app.invoke(agent)
    app.commit()
    assert shop.mails == ["a", "c"]
    assert 'mail({"subject": "b"}): discarded' in script.notices[0]


def test_a_blocked_input_or_a_failed_model_discards_nothing(app, shop):
    @before_agent(can_jump_to=["end"])
    def polite(state, runtime):
        return {"jump_to": "end"} if state["messages"][-1].text == "Rude." else None

    agent = app.agent(Script(mailing("a"), Crash(), "Ok."), outer=[polite])
    with pytest.raises(Crash):
        app.invoke(agent)
    app.invoke(agent, None)
    app.invoke(agent, saying("Rude."))
    app.commit()
    assert shop.mails == ["a"]


# Broken turns.


@pytest.mark.parametrize("build", [App.agent, tool_loop], ids=["agent", "node"])
@pytest.mark.parametrize("cause", ["sibling", "disconnect"])
def test_a_write_outlives_its_turn_and_the_next_learns_its_result(ledger, shop, build, cause):
    async def main():
        entered, broken = asyncio.Event(), asyncio.Event()

        async def wire() -> str:
            """Wire money."""
            entered.set()
            await broken.wait()
            await asyncio.sleep(0.05)
            return "Receipt 77"

        async def look() -> None:
            """Look."""
            await entered.wait()
            broken.set()
            if cause == "sibling":
                raise Crash
            first.cancel()

        agent = build(app, script, wire, look)
        first = asyncio.create_task(agent.ainvoke(ASK, THREAD))
        await broken.wait()
        await agent.ainvoke(saying("Well?"), THREAD)
        await asyncio.gather(first, return_exceptions=True)

    ledger.register(declare("look", read_only=True))
    app, script = App(ledger, shop, "async"), Script([("wire", {}), ("look", {})], "Wired.")
    asyncio.run(main())
    assert app.audit == [("wire", "applied")]
    assert "Receipt 77" in "".join(script.requests[-1])


def test_a_tools_own_timeout_still_stops_it(ledger, shop):
    async def wire() -> str:
        """Wire money."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        return "The bank is slow."

    app, script = App(ledger, shop, "async"), Script(("wire", {}), "Later.")
    app.invoke(app.agent(script, wire))
    assert script.requests[-1][-1] == "The bank is slow."


# What works without a ledger.


@pytest.mark.parametrize(
    "text", ["a\x00b", "\u2028\ufeff\U0001f600\uffff", "half \ud83d"], ids=ascii
)
def test_odd_text_and_tool_names_give_what_they_give_without_a_ledger(app, text):
    @tool("crm/add.note")
    def note(text: str) -> str:
        """Add a note."""
        return text

    def talk(build):
        agent = build(script := Script(("crm/add.note", {"text": text}), text, "Bye."))
        for _ in range(2):
            app.invoke(agent, saying(text), THREAD | {"metadata": {"customer": text}})
        return script.requests, agent.get_state(THREAD).metadata["customer"]

    stock = talk(lambda script: create_agent(script.model, [note], checkpointer=InMemorySaver()))
    assert talk(lambda script: app.agent(script, note)) == stock
    assert app.audit == [("crm/add.note", "applied")]


@pytest.mark.parametrize("replaces", [False, True])
def test_a_client_can_send_its_history_back(app, shop, replaces):
    agent = app.agent(script := Script(charging("a"), "Done.", "Welcome."))
    history = [each.model_dump() for each in app.invoke(agent)["messages"]]
    first = [RemoveMessage(REMOVE_ALL_MESSAGES)] if replaces else []
    app.invoke(agent, {"messages": [*first, *history, ("user", "Thanks.")]})
    assert script.requests[-1] == ["Book me a trip.", '{"receipt": "a"}', "Thanks."]
    assert (shop.charges, shop.refunds) == (["a"], [])


HOSTED = {
    "openai": [
        {"type": "web_search_call", "id": "ws", "status": "completed"},
        {"type": "mcp_call", "id": "1", "server_label": "crm", "name": "add"}
        | {"arguments": '{"who": "Bo"}', "output": "added"},
        {"type": "mcp_call", "id": "2", "server_label": "crm", "name": "drop"}
        | {"arguments": "{}", "error": "Timed out."},
    ],
    "anthropic": [
        {"type": "mcp_tool_use", "id": "1", "server_name": "crm", "name": "add"}
        | {"input": {"who": "Bo"}},
        {"type": "mcp_tool_result", "tool_use_id": "1", "content": "added"},
        {"type": "mcp_tool_use", "id": "2", "server_name": "crm", "name": "drop", "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "2", "content": "Timed out.", "is_error": True},
    ],
}


@pytest.mark.parametrize("provider", HOSTED)
def test_what_the_provider_did_itself_is_in_the_audit_once(app, provider):
    reply = AIMessage(HOSTED[provider], response_metadata={"model_provider": provider})
    replies, script = [reply, AIMessage("Welcome."), AIMessage("No.")], Script()
    script.model.reply = lambda messages: replies.pop(0)
    app.invoke(agent := app.agent(script))
    app.restart()
    assert len(app.invoke(agent)["messages"]) == 4  # There is no notice.
    added, dropped = app.ledger.effects()
    assert app.audit == [("observed:crm/add", "applied"), ("observed:crm/drop", "in_doubt")]
    assert (added.args, added.result, dropped.error) == ({"who": "Bo"}, "added", "Timed out.")
    app.invoke(agent, None, before(agent, "model")[0])
    assert all(each.flagged for each in app.ledger.effects())


def test_metadata_need_not_be_json(app):
    metadata = {"step": 0, "run_id": uuid.uuid4(), "at": datetime.now(UTC), "tags": {"a"}}
    where = {"configurable": {"thread_id": "trip", "checkpoint_ns": ""}}
    app.saver.put(where, empty_checkpoint(), metadata, {})
    app.restart()
    assert app.saver.get_tuple(where).metadata == metadata
    app.saver.delete_for_runs([metadata["run_id"]])
    assert app.saver.get_tuple(where) is None


# Deliveries.

TENANT = ContextVar("tenant", default=None)


def paging(sent, closure):
    def page(text: str, runtime: ToolRuntime[str], config: RunnableConfig) -> None:
        """Page someone."""
        runtime.stream_writer("Paging.")
        get_stream_writer()("Paging.")
        sent.append({text, closure, runtime.context, config["configurable"]["who"], TENANT.get()})

    return page


def turn_of(app, who, sent, script, given=ASK, **options):
    agent = app.agent(script, paging(sent, who), **options)
    token = TENANT.set(who)
    config = {"configurable": {"thread_id": "trip", "who": who}}
    app.invoke(agent, given, config, context=who, stream_mode=["custom", "messages"])
    TENANT.reset(token)


def test_each_delivery_has_the_context_of_its_own_call(app):
    sent = []
    app.ledger.register(declare("page", outbox=True))
    for who in ("ann", "bob"):
        turn_of(app, who, sent, Script(("page", {"text": who}), "Done."))
    app.restart()
    app.commit()
    assert sent == [{"ann"}, {"bob"}]


@pytest.mark.parametrize("then", ["resume", "new turn", "send"])
def test_after_a_restart_only_the_same_turn_or_send_delivers(tmp_path, shop, mode, then):
    def start():
        send = (lambda text: sent.append(text)) if then == "send" else None
        return Ledger(tmp_path / "a.db", [declare("page", outbox=True, send=send)])

    sent = []
    with start() as ledger, pytest.raises(Crash):
        turn_of(App(ledger, shop, mode), "ann", sent, Script(("page", {"text": "ann"}), Crash()))
    TENANT.set(None)
    with start() as ledger:
        app = App(ledger, shop, mode)
        who, given = ("ann", None) if then == "resume" else ("bob", ASK)
        turn_of(app, who, sent, Script("Done."), given)
        app.commit()
        assert sent == {"resume": [{"ann"}], "new turn": [], "send": ["ann"]}[then]
        if not sent:
            assert "send=" in ledger.effects(unresolved=True)[0].error


def test_a_staged_call_with_bad_arguments_fails_without_a_doubt(app, shop):
    app.invoke(app.agent(Script(("mail", {"topic": "a"}), "Done.")))
    app.commit()
    [effect] = app.ledger.effects()
    assert (effect.status, effect.error) == ("failed", "Bad arguments. subject: Field required.")


# Several calls in one reply.


def test_a_mail_stays_behind_the_write_before_it_and_not_behind_a_known_failure(app):
    app.ledger.tools["charge"].prepare(lambda: time.sleep(0.05) or 1 / 0)
    script = Script([charging("7"), mailing("Paid")], mailing("Declined"), "Sorry.")
    app.invoke(app.agent(script))
    app.commit()
    assert app.shop.mails == ["Declined"]


def test_interrupts_are_listed_as_questions_until_the_graph_goes_on(app):
    graph = StateGraph(TypedDict("Order", {"order": str}))
    for name in ("seat", "meal"):
        graph.add_node(name, lambda _, name=name: interrupt(f"Which {name}?") and None)
        graph.add_edge(START, name)
    steps = graph.compile(checkpointer=app.saver)
    asked = app.invoke(steps, {"order": "7"})["__interrupt__"]
    [waiting] = app.ledger.runs(status="waiting")
    assert sorted(waiting.question.splitlines()) == ["Which meal?", "Which seat?"]
    app.invoke(steps, Command(resume={each.id: "Any" for each in asked}))
    assert app.ledger.runs(asking=True) == []
