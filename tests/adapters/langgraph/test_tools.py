"""Tool calls, controls and notices, through real agents."""

import asyncio
import time
from typing import Annotated
from unittest.mock import patch

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.tools import InjectedToolCallId, ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

import ledger as core
from ledger import InvalidTool, InvalidValue, NotAllowed, NotApplied
from ledger.adapters.langgraph import LedgerMiddleware, LedgerSaver, current_effect, declare
from tests.adapters.langgraph.support import (
    ASK,
    THREAD,
    App,
    Crash,
    Script,
    Shop,
    before,
    calling,
    charging,
)
from tests.support.shop import eventually

MARK = "checkpoint", {"label": "choose"}
BACK = "backtrack", {"to": "choose", "reason": "Sold out."}


def tool_loop(app, script, *tools, **options):
    """The usual hand-built agent."""
    ours = LedgerMiddleware(app.saver)
    node = ToolNode(
        [*app.shop.tools, *tools, *ours.tools],
        wrap_tool_call=ours.wrap_tool_call,
        awrap_tool_call=ours.awrap_tool_call,
        **options,
    )
    graph = StateGraph(MessagesState).add_node("notices", ours.before_model).add_node("tools", node)
    graph.add_node("model", lambda state: {"messages": [script.model.invoke(state["messages"])]})
    graph.add_edge(START, "notices").add_edge("notices", "model").add_edge("tools", "notices")
    return graph.add_conditional_edges("model", tools_condition).compile(app.saver)


@pytest.mark.parametrize(
    "build", [lambda app, script: app.agent(script), tool_loop], ids=["agent", "node"]
)
def test_the_model_backtracks_and_the_rewind_holds_on_later_turns(app, shop, build):
    mail = "mail", {"subject": "b"}
    script = Script(charging("a"), [charging("b"), MARK, mail], BACK, "Done.", "Welcome.")
    app.invoke(build(app, script))
    app.restart()
    app.invoke(build(app, script), {"messages": [("user", "Thanks.")]})
    app.commit()

    assert (shop.charges, shop.refunds, shop.mails) == (["a", "b"], ["b"], [])
    [notice] = script.notices
    assert script.requests[-1] == ["Book me a trip.", '{"receipt": "a"}', notice, "Thanks."]
    assert 'You backtracked to "choose". The reason: "Sold out."' in notice


def test_start_is_where_this_task_began_and_older_labels_are_out_of_reach(app, shop):
    to_start = "backtrack", {"to": "start", "reason": "No."}
    script = Script([MARK, charging("a")], "Done.", charging("b"), BACK, to_start, "Done.")
    app.invoke(agent := app.agent(script))
    app.invoke(agent, {"messages": [("user", "And another.")]})
    assert script.requests[-2][-1].endswith('last message. Use one of "start".')
    assert (script.requests[-1][-2], shop.refunds) == ("And another.", ["b"])


def test_a_backtrack_and_its_notice_survive_a_step_that_was_not_saved(app, shop):
    script = Script(MARK, charging("a"), BACK, "Done.")
    before_model = LedgerMiddleware.before_model

    def dying(self, state, runtime):
        if before_model(self, state, runtime):
            raise Crash

    with patch.object(LedgerMiddleware, "before_model", dying), pytest.raises(Crash):
        app.invoke(app.agent(script))
    app.restart()
    app.invoke(agent := app.agent(script), None)
    assert (shop.refunds, app.backtracks, len(script.notices)) == (["a"], 1, 1)
    assert len(agent.get_state(THREAD).values["messages"]) == 3


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ([BACK, ("post", {"text": "Hi"})], "Nothing was taken back. Call backtrack again"),
        ([("commit", {}), ("post", {"text": "Hi"})], "Nothing was sent. Call commit again"),
        (("checkpoint", {"label": "start"}), "Choose another label."),
    ],
)
def test_a_models_mistake_with_a_control_moves_nothing(app, shop, mistake, says):
    script = Script([MARK, ("mail", {"subject": "a"})], mistake, "Done.")
    app.invoke(app.agent(script, controls=["checkpoint", "backtrack", "commit"]))
    assert says in "\n".join(script.requests[-1])
    assert app.audit[0] == ("mail", "staged")


def test_a_backtrack_holds_though_the_model_gets_no_further_turn(app, shop):
    script = Script([MARK, charging("a"), ("mail", {"subject": "a"})], BACK, "No.")
    app.invoke(agent := app.agent(script, outer=[ModelCallLimitMiddleware(run_limit=2)]))
    app.commit()
    assert (shop.refunds, shop.mails) == (["a"], [])
    app.invoke(agent)
    assert "You backtracked" in script.notices[0]


def test_a_backtrack_whose_answer_was_lost_is_not_made_twice(app, shop):
    @wrap_tool_call
    def losing(request, handler):
        reply = handler(request)
        if request.tool_call["name"] == "backtrack":
            raise Crash
        return reply

    script = Script(MARK, charging("a"), BACK, "Done.")
    with pytest.raises(Crash):
        app.agent(script, outer=[losing]).invoke(ASK, THREAD)
    app.restart()
    app.invoke(app.agent(script), None)
    assert (shop.refunds, app.backtracks) == (["a"], 1)
    assert script.requests[-1] == ["Book me a trip.", *script.notices]


def test_a_new_message_after_an_error_leaves_no_call_unanswered(app):
    def wire(cents: int) -> str:
        """Wire money."""
        raise TimeoutError

    script = Script(("wire", {"cents": 5}), "Unsure.", "Yes.")
    with pytest.raises(TimeoutError):
        app.invoke(agent := app.agent(script, wire))
    for text in ("Well?", "Sure?"):
        app.invoke(agent, {"messages": [("user", text)]})
    _, cut, well, notice, _ = script.requests[-1]
    assert (cut[:23], well) == ("This call was cut short", "Well?")
    assert 'wire({"cents": 5}): in_doubt' in notice


def test_a_middleware_that_would_lie_between_the_log_and_the_tool_is_refused(app, shop):
    middleware = [LedgerMiddleware(app.saver), ToolRetryMiddleware()]
    model = Script(charging("a")).model
    agent = create_agent(model, shop.tools, middleware=middleware, checkpointer=app.saver)
    with pytest.raises(NotAllowed, match="Put LedgerMiddleware last"):
        app.invoke(agent)
    assert shop.charges == []


def test_a_subagents_backtrack_spares_what_others_did(app, shop):
    def errand(order: str) -> str:
        """Have a subagent book it."""
        return subagent.invoke({"messages": [("user", order)]})["messages"][-1].text

    inner = Script(MARK, charging("b"), BACK, "Not booked.")
    subagent = app.agent(inner, saved=None)
    outer = Script([charging("a"), ("errand", {"order": "b"})], "Done.")
    app.invoke(app.agent(outer, errand))
    assert (sorted(shop.charges), shop.refunds) == (["a", "b"], ["b"])
    assert "Not booked." in outer.requests[-1]


def test_a_tool_never_runs_ahead_of_its_checkpoint(app, ledger):
    put, seen = LedgerSaver.put, []

    def slowly(*args):
        time.sleep(0.02)
        return put(*args)

    def look(runtime: ToolRuntime) -> str:
        """Look at the log."""
        saved = [
            e.content["id"] for e in ledger.events("trip") if e.kind == "ledger.langgraph.saved"
        ]
        seen.append((saved[-1] == runtime.execution_info.checkpoint_id, current_effect().status))
        return "seen"

    with patch.object(LedgerSaver, "put", slowly):
        app.invoke(app.agent(Script(("look", {}), "Done."), look))
    assert seen == [(True, "running")]


def test_an_error_propagates_as_before_and_the_resumed_call_is_not_repeated(app):
    entered = []

    def wire(cents: int) -> str:
        """Wire money."""
        entered.append(cents)
        raise TimeoutError

    script = Script(("wire", {"cents": 5}), "Done.")
    with pytest.raises(TimeoutError):
        app.invoke(agent := app.agent(script, wire))
    app.invoke(agent, None)
    assert (entered, app.audit) == ([5], [("wire", "in_doubt")])
    assert script.requests[-1][1].startswith("in_doubt")


@pytest.mark.parametrize(
    ("error", "status"),
    [(TimeoutError(), "in_doubt"), (KeyError(), "failed"), (NotApplied("No."), "failed")],
)
def test_an_error_that_the_node_turns_into_text_is_still_known(app, ledger, error, status):
    def wire(cents: int) -> str:
        """Wire money."""
        raise error

    ledger.register(declare("wire", not_applied=KeyError))
    script = Script(("wire", {"cents": 5}), "Done.")
    app.invoke(tool_loop(app, script, wire, handle_tool_errors="Oops."))
    assert app.audit == [("wire", status)]
    [_, answer] = script.requests[-1]
    assert answer.startswith("Oops.")
    assert ("in_doubt" in answer) == (status == "in_doubt")


def test_bad_arguments_fail_and_an_unknown_tool_is_langgraphs_to_answer(app, shop):
    script = Script([("post", {"txt": "Hi"}), ("fly", {})], "Done.")
    app.invoke(app.agent(script))
    assert app.audit == [("post", "failed")]
    assert "text: Field required" in script.requests[-1][1]
    assert "not a valid tool" in script.requests[-1][2]


def test_a_replayed_call_gives_back_its_command_and_its_artifact(app):
    entered = []

    def jump(id: Annotated[str, InjectedToolCallId]) -> Command:
        """Reply with a command."""
        entered.append("jump")
        return Command(
            update={"messages": [ToolMessage("Jumped.", tool_call_id=id), ("user", "Hop.")]}
        )

    @tool(response_format="content_and_artifact")
    def draw() -> tuple:
        """Reply with an artifact."""
        entered.append("draw")
        return "Drawn.", b"\x89PNG"

    def pause() -> str:
        """Wait."""
        # LangGraph does not wait for the others, and they would end with the event loop.
        eventually(lambda: {("jump", "applied"), ("draw", "applied")} <= set(app.audit))
        return interrupt("Go on?")

    # One task makes all three calls, so the resume makes them all again.
    script = Script([("jump", {}), ("draw", {}), ("pause", {})], "Done.")
    app.invoke(tool_loop(app, script, jump, draw, pause))
    app.restart()
    messages = app.invoke(tool_loop(app, script, jump, draw, pause), Command(resume="Go."))[
        "messages"
    ]
    assert sorted(entered) == ["draw", "jump"]
    assert [each.text for each in messages[2:]] == ["Jumped.", "Hop.", "Drawn.", "Go.", "Done."]
    assert messages[4].artifact == b"\x89PNG"


def test_a_handoff_to_the_parent_graph_is_an_applied_call(app):
    def transfer() -> Command:
        """Hand over to billing."""
        return Command(goto="billing", graph=Command.PARENT)

    graph = StateGraph(MessagesState).add_edge(START, "front")
    graph.add_node("front", app.agent(Script(("transfer", {})), transfer, saved=None))
    graph.add_node("billing", lambda _: {"messages": [("ai", "Billing here.")]})
    assert app.invoke(graph.compile(app.saver))["messages"][-1].text == "Billing here."
    assert app.audit == [("transfer", "applied")]


def test_a_call_that_a_person_edits_is_logged_as_it_was_made(app, shop):
    review = HumanInTheLoopMiddleware({"charge": True})
    agent = app.agent(Script(charging("a"), "Done."), outer=[review])
    app.invoke(agent)
    edit = {"type": "edit", "edited_action": {"name": "charge", "args": {"order": "b"}}}
    app.invoke(agent, Command(resume={"decisions": [edit]}))
    assert (shop.charges, [e.args for e in app.ledger.effects()]) == (["b"], [{"order": "b"}])


def test_a_staged_call_waits_for_the_commit_and_the_model_then_hears(app, shop):
    script = Script(("mail", {"subject": "Hi"}), "Done.", "Yes.", "Yes.")
    app.invoke(app.agent(script))
    app.restart()
    assert shop.mails == []
    app.commit()
    for _ in range(2):
        app.invoke(app.agent(script))
    [notice] = script.notices
    assert shop.mails == ["Hi"]
    assert 'mail({"subject": "Hi"}): applied' in notice


def test_the_model_can_be_given_the_commit_and_a_ledgers_own_tools(app, shop):
    @core.tool(outbox=True)
    def text(to: str) -> None:
        """Send a text."""
        shop.mails.append(to)

    script = Script(("text", {"to": "Bo"}), ("mail", {"subject": "Hi"}), ("commit", {}), "Done.")
    app.invoke(app.agent(script, own=[text], controls=["commit"]))
    assert shop.mails == ["Bo", "Hi"]


def test_a_read_is_no_effect_and_is_read_afresh_after_time_travel(app, ledger):
    prices = iter(["5", "7"])

    def price() -> str:
        """Look a price up."""
        return next(prices)

    ledger.register(declare("price", read_only=True))
    script = Script(("price", {}), "Done.", "Done.")
    app.invoke(agent := app.agent(script, price))
    app.invoke(agent, None, before(agent, "tools")[0])
    assert (app.audit, script.requests[-1][1:]) == ([], ["7"])


def test_a_graph_that_would_not_remember_its_calls_is_refused(app, shop):
    script = Script(charging("a"))
    with pytest.raises(NotAllowed, match="durability='exit'"):
        app.invoke(app.agent(script), durability="exit")
    with pytest.raises(NotAllowed, match="checkpointer=saver"):
        app.invoke(
            app.agent(script, saved=InMemorySaver()), config={"configurable": {"thread_id": 2}}
        )
    with pytest.raises(InvalidValue, match="thread_id"):
        app.invoke(app.agent(script, saved=None), config={})
    assert shop.charges == []


def test_mistakes_in_the_set_up_name_their_fix(ledger, shop):
    saver = LedgerSaver(ledger)
    with pytest.raises(InvalidValue, match="Expected a Ledger"):
        LedgerSaver("agent.db")
    with pytest.raises(InvalidValue, match="idle="):
        LedgerSaver(ledger, idle=-1)
    with pytest.raises(InvalidValue, match="LedgerSaver"):
        LedgerMiddleware(ledger)
    with pytest.raises(InvalidValue, match="no control 'rewind'"):
        LedgerMiddleware(saver, controls=["rewind"])
    with pytest.raises(InvalidTool, match="Declarations go in"):
        LedgerMiddleware(saver, tools=shop.declarations)

    def backtrack(to: str) -> None:
        """The agent's own."""

    agent = create_agent(
        Script().model, [backtrack], middleware=[LedgerMiddleware(saver)], checkpointer=saver
    )
    with pytest.raises(InvalidTool, match="controls="):
        agent.invoke({"messages": [("user", "Hi")]}, THREAD)
    unwrapped = StateGraph(MessagesState).add_node("tools", ToolNode(LedgerMiddleware(saver).tools))
    with pytest.raises(NotAllowed, match="wrap_tool_call"):
        unwrapped.add_edge(START, "tools").compile().invoke({"messages": [calling(MARK)]})


def test_a_new_process_delivers_an_approved_call_of_an_async_tool(tmp_path):
    paid = []

    async def pay(cents: int) -> str:
        """Pay out."""
        paid.append((cents, asyncio.get_running_loop()))
        return "paid"

    async def main():
        async with core.Ledger(tmp_path / "a.db", [declare("pay", approval=True)]) as ledger:
            agent = App(ledger, Shop(), "async").agent(Script(("pay", {"cents": 5}), "Asked."), pay)
            await agent.ainvoke(ASK, THREAD)
        declared = declare("pay", approval=True, send=pay)
        async with core.Ledger(tmp_path / "a.db", [declared]) as ledger:
            saver = LedgerSaver(ledger)
            assert paid == []
            ledger.approve(ledger.effects()[0])
            async with saver.arun("trip") as run:
                await run.acommit()
        assert paid == [(5, asyncio.get_running_loop())]

    asyncio.run(main())


@pytest.mark.slow
def test_a_cancelled_call_that_never_ends_is_in_doubt_and_is_not_repeated(ledger, shop):
    async def main():
        entered = asyncio.Queue()

        async def wire(cents: int) -> None:
            """Wire money."""
            entered.put_nowait(cents)
            await asyncio.Event().wait()

        agent = app.agent(Script(("wire", {"cents": 5}), "Done."), wire)
        working = asyncio.create_task(agent.ainvoke(ASK, THREAD))
        await entered.get()
        working.cancel()
        await asyncio.wait([working])
        await agent.ainvoke(None, THREAD)
        assert entered.empty()

    app = App(ledger, shop, "async")
    asyncio.run(main())
    assert app.audit == [("wire", "in_doubt")]


@pytest.mark.slow
def test_many_async_threads_work_at_once(ledger, shop):
    async def book(order):
        agent = app.agent(Script(MARK, charging(order), BACK, "Done."))
        await agent.ainvoke(ASK, {"configurable": {"thread_id": order}})

    async def main():
        await asyncio.gather(*map(book, orders))

    app, orders = App(ledger, shop, "async"), sorted(map(str, range(20)))
    asyncio.run(main())
    assert sorted(shop.charges) == sorted(shop.refunds) == orders
