"""Which of LangGraph's moves are backtracks, and which repeat nothing."""

import asyncio
from contextvars import Context
from unittest.mock import patch

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from ledger import BehindBarrier, Run, RunBusy
from ledger.adapters.langgraph import LedgerMiddleware, declare
from tests.adapters.langgraph.support import (
    ASK,
    THREAD,
    App,
    Crash,
    Script,
    before,
    calling,
    charging,
)
from tests.support.shop import Shop


def ask_person(question: str) -> str:
    """Ask a person."""
    return interrupt(question)


ASKING = "ask_person", {"question": "Sure?"}
BOOKING = "book", {"order": "a"}


def booked(app, *later):
    script = Script(charging("a"), [charging("b"), ("mail", {"subject": "b"})], "Done.", *later)
    agent = app.agent(script)
    app.invoke(agent)
    return script, agent, before(agent, "LedgerMiddleware.before_model")[1]


@pytest.mark.parametrize("how", ["replay", "input", "update", "copy"])
def test_going_on_from_an_older_checkpoint_settles_what_came_after(app, shop, how):
    script, agent, old = booked(app, charging("c"), "Done again.")
    if how == "update":
        old = app.do(agent, "update_state", old, {"messages": [HumanMessage("Not b.")]})
        assert shop.refunds == ["b"]
    if how == "copy":
        old = app.do(agent, "update_state", old, None, as_node="__copy__")
    app.invoke(agent, ASK if how == "input" else None, old)
    app.commit()

    assert (shop.charges, shop.refunds, shop.mails) == (["a", "b", "c"], ["b"], [])
    assert app.backtracks == 1
    [notice] = script.notices
    assert 'charge({"order": "b"}): undone' in notice
    assert {"Done.", "Done again."} <= {
        each.values["messages"][-1].text
        for each in agent.get_state_history(THREAD)
        if not each.next
    }


def test_a_copy_of_the_head_undoes_nothing(app, shop):
    agent = app.agent(Script(charging("a"), Crash()))
    app.invoke(agent, interrupt_after=["tools"])
    app.do(agent, "update_state", THREAD, None, as_node="__copy__")
    assert (shop.charges, shop.refunds, app.backtracks) == (["a"], [], 0)


def test_replaying_a_step_of_tools_undoes_them_before_it_runs_them_again(app, shop):
    agent = app.agent(Script(charging("a"), "Done.", "Done."))
    app.invoke(agent)
    app.invoke(agent, None, before(agent, "tools")[0])
    assert app.audit == [("charge", "undone"), ("charge", "applied")]


def test_a_replay_does_not_repeat_what_cannot_be_undone(app, shop):
    script = Script(("post", {"text": "Hi"}), "Done.", "Done.")
    app.invoke(agent := app.agent(script))
    app.invoke(agent, None, before(agent, "tools")[0])
    assert shop.posts == ["Hi"]
    assert "Still standing" in script.notices[0]


def test_returning_to_a_dropped_branch_says_what_no_longer_holds(app, shop):
    script, agent, old = booked(app, "Other.", "Back.")
    first = agent.get_state(THREAD).config
    app.invoke(agent, None, old)
    app.invoke(agent, ASK, first)
    _, lost = script.notices[-1].split("which no longer hold:")
    assert 'charge({"order": "b"}): undone' in lost


def test_the_application_can_redo_what_a_dropped_branch_counts_on(app, caplog):
    script = Script(BOOKING, "Done.", "Other.", "Back.")
    app.invoke(agent := app.agent(script, own=[(hotel := Shop()).tool("book")]))
    old, first = before(agent, "LedgerMiddleware.before_model")[0], agent.get_state(THREAD).config
    app.invoke(agent, None, old)
    copy = app.do(agent, "update_state", first, None, as_node="__copy__")
    assert "counts on effects that were taken back" in caplog.text
    assert hotel.saw == ["book a", "unbook a"]
    with app.saver.run("trip") as run:
        report = run.backtrack(run.head, reason="The first was better.", redo=True)
    assert ([each.tool for each in report.redone], report.clean) == (["book"], True)
    app.invoke(agent, ASK, copy)
    assert hotel.saw == ["book a", "unbook a", "book a"]
    assert "applied. It happened. It redoes an earlier call" in script.notices[-1]


def going_back(first, *, redo):
    return Script(
        first,
        ("checkpoint", {"label": "paid"}),
        ("backtrack", {"to": "start", "reason": "Try b."}),
        charging("b"),
        ("backtrack", {"to": "paid", "reason": "A was better.", "redo": redo}),
        "Done.",
    )


@pytest.mark.parametrize("redo", [True, False])
def test_the_model_can_go_back_to_a_dropped_branch(app, shop, redo):
    script = going_back(BOOKING, redo=redo)
    app.invoke(app.agent(script, own=[(hotel := Shop()).tool("book")]))
    assert (hotel.saw, shop.refunds) == (["book a", "unbook a", *["book a"] * redo], ["b"])
    assert ("no longer hold" in script.notices[-1]) != redo
    assert ("It redoes an earlier call" in script.notices[-1]) == redo


def test_the_model_is_told_that_a_graphs_tool_cannot_be_redone_without_send(app, shop):
    app.invoke(app.agent(script := going_back(charging("a"), redo=True)))
    assert shop.charges == ["a", "b"]
    assert "failed. It did not happen. It redoes" in script.notices[-1]


def test_answering_an_old_interrupt_backtracks_before_the_first_tool_runs(app, shop):
    agent = app.agent(Script([ASKING, charging("a")], charging("b"), "Done.", "Done."), ask_person)
    app.invoke(agent)
    old = agent.get_state(THREAD).config
    app.invoke(agent, Command(resume="yes"))
    app.invoke(agent, Command(resume="no"), old)
    assert (shop.charges, shop.refunds, app.backtracks) == (["a", "b", "a"], ["b", "a"], 1)


def test_time_travel_in_a_thread_without_effects_adds_no_message(app):
    script = Script("One.", "Two.")
    app.invoke(agent := app.agent(script))
    app.invoke(agent, None, before(agent, "LedgerMiddleware.before_model")[0])
    assert script.requests[0] == script.requests[1]


def test_a_barrier_refuses_time_travel_and_leaves_the_thread_as_it_was(app, shop):
    _, agent, old = booked(app)
    head = agent.get_state(THREAD)
    with app.saver.run("trip") as run:
        run.checkpoint("paid", barrier=True)
    with pytest.raises(BehindBarrier):
        app.do(agent, "update_state", old, {"messages": [HumanMessage("Not b.")]})
    assert (agent.get_state(THREAD), shop.refunds) == (head, [])


def test_a_crash_between_the_fork_and_its_backtrack_is_made_good(ledger, shop):
    app = App(ledger, shop, "sync")
    script, agent, old = booked(app, "Done again.")
    backtrack = Run.backtrack

    def dying(run, *args, dry_run=False, **options):
        if not dry_run:
            raise Crash
        return backtrack(run, *args, dry_run=True, **options)

    with patch.object(Run, "backtrack", dying), pytest.raises(Crash):
        agent.update_state(old, {"messages": [HumanMessage("Not b.")]})
    app.saver._threads.release("trip")
    assert shop.refunds == []
    app.invoke(agent, None)
    assert (shop.refunds, app.backtracks, len(script.notices)) == (["b"], 1, 1)


@pytest.mark.parametrize("how", ["resume", "by id", "after an update"])
def test_going_on_from_the_head_repeats_no_finished_tool(app, shop, how):
    script = Script([charging("a"), ASKING], "Done.")
    app.invoke(app.agent(script, ask_person))
    app.restart()
    agent = app.agent(script, ask_person)
    if how == "after an update":
        app.do(agent, "update_state", THREAD, None, as_node="model")
    if how != "resume":
        app.invoke(agent, None, agent.get_state(THREAD).config)
    app.invoke(agent, Command(resume="yes"))

    assert (shop.charges, shop.refunds, app.backtracks) == (["a"], [], 0)
    assert script.requests[-1][1:] == ['{"receipt": "a"}', "yes"]


def test_a_new_turn_with_the_same_ids_is_a_new_call_and_no_backtrack(app, shop):
    agent = app.agent(Script(charging("a"), "Done.", charging("a"), "Done."))
    app.invoke(agent)
    app.invoke(agent)
    assert (shop.charges, app.backtracks) == (["a", "a"], 0)


def test_an_overtaken_invocation_fails_and_undoes_nothing(ledger, shop):
    app = App(ledger, shop, "sync")
    slow = Script(charging("b"))
    agent = app.agent(slow)

    def overtaken(messages):
        if slow.moves:
            return reply(messages)
        Context().run(agent.update_state, THREAD, {"messages": [AIMessage("Done.")]}, "model")
        return calling(charging("c"))

    reply, slow.model.reply = slow.model.reply, overtaken
    with pytest.raises(RunBusy, match="only between invocations"):
        app.invoke(agent, durability="sync")
    assert app.audit == [("charge", "applied")]
    assert agent.get_state(THREAD).values["messages"][-1].text == "Done."


def test_async_undos_run_on_the_callers_loop_which_can_read_meanwhile(ledger, shop):
    loops = []

    def hold(seat: str) -> str:
        """Hold a seat."""
        return "held"

    async def release() -> None:
        agent.get_state(THREAD)
        loops.append(asyncio.get_running_loop())

    async def main():
        await agent.ainvoke(ASK, THREAD)
        await agent.aupdate_state(before(agent, "model")[0], None)
        assert loops == [asyncio.get_running_loop()]

    ledger.register(declare("hold", undo=release))
    agent = App(ledger, shop, "async").agent(Script(("hold", {"seat": "1A"}), "Done."), hold)
    asyncio.run(main())


# Hand-built graphs.


def charges(app, *orders, pause=False, checkpointer=None):
    """A graph that charges each order in a `ToolNode` of its own."""
    ours = LedgerMiddleware(app.saver, controls=())
    tools = ToolNode(
        app.shop.tools, wrap_tool_call=ours.wrap_tool_call, awrap_tool_call=ours.awrap_tool_call
    )
    nodes = []
    for order in orders:
        nodes.append((f"ask_{order}", lambda _, o=order: {"messages": [calling(charging(o))]}))
        nodes.append((f"pay_{order}", tools))
    if pause:
        nodes.append(("pause", lambda _: interrupt("Go on?") and None))
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, nodes[0][0])
    return graph.compile(checkpointer)


def side_by_side(app, **subgraphs):
    graph = StateGraph(MessagesState)
    for name, subgraph in subgraphs.items():
        graph.add_node(name, subgraph).add_edge(START, name)
    return graph.compile(app.saver)


def inside(graph, name, node):
    """The config of a subgraph's checkpoint."""
    tasks = graph.get_state(before(graph, name)[0]).tasks
    return before(graph, node, next(each.state for each in tasks if each.name == name))[0]


@pytest.mark.parametrize("checkpointer", [None, True, False])
def test_parallel_subgraphs_and_their_interrupts_are_no_backtrack(app, shop, checkpointer):
    left = charges(app, "a", "b", checkpointer=checkpointer)
    graph = side_by_side(app, left=left, right=charges(app, "c", "d", pause=True))
    app.invoke(graph)
    app.invoke(graph, Command(resume=True))
    assert (sorted(shop.charges), shop.refunds, app.backtracks) == (list("abcd"), [], 0)

    app.do(graph, "update_state", before(graph, "left")[0], None, as_node="left")
    assert sorted(shop.refunds) == list("abcd")


def test_going_back_inside_one_subgraph_spares_its_sibling(app, shop):
    graph = side_by_side(app, left=charges(app, "a", "b", pause=True), right=charges(app, "c", "d"))
    app.invoke(graph)
    app.do(graph, "update_state", inside(graph, "left", "ask_b"), None, as_node="pay_a")
    assert shop.refunds == ["b"]
    app.invoke(graph, None)
    assert (sorted(shop.charges), shop.refunds) == (list("abbcd"), ["b"])


@pytest.mark.parametrize(("checkpointer", "redone"), [(True, ["b"]), (None, ["a", "b"])])
def test_a_replay_from_inside_a_subgraph_undoes_just_what_it_runs_again(
    app, shop, checkpointer, redone
):
    graph = side_by_side(app, only=charges(app, "a", "b", checkpointer=checkpointer))
    app.invoke(graph)
    app.invoke(graph, None, inside(graph, "only", "ask_b"))
    assert (shop.charges, shop.refunds) == (["a", "b", *redone], redone[::-1])


def test_a_subgraph_that_a_fork_at_the_head_restarts_does_not_charge_twice(app, shop):
    graph = side_by_side(app, only=charges(app, "a", pause=True))
    app.invoke(graph)
    app.invoke(graph, None, graph.get_state(THREAD).config)
    assert (shop.charges, shop.refunds, app.backtracks) == (["a"], [], 0)
