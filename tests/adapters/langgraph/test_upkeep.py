"""Redaction, erasure, purging and compaction give no text away, and repeat nothing."""

import functools
import json
import re
from datetime import UTC, date, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

from ledger import Ledger, NotAllowed
from ledger.adapters.langgraph import LedgerMiddleware
from tests.adapters.langgraph.support import ASK, THREAD, App, Model, Script, calling, charging

AGAIN = {"messages": [("user", "And now?")]}


class Parcel(TypedDict, total=False):
    ship_to: str
    answers: list


def parcel(saver, *nodes, state=Parcel, **options):
    graph = StateGraph(state).add_sequence(list(nodes))
    return graph.add_edge(START, nodes[0][0]).compile(checkpointer=saver, **options)


def erase(app, *where, **what):
    app.restart()
    return app.ledger.erase(*where, **what)


def last(ledger, kind):
    return list(ledger.iter_events("trip", kinds=[f"ledger.langgraph.{kind}"]))[-1].offset


def by_hand(app, script):
    """A graph of one's own, which stops before its tools."""
    ours = LedgerMiddleware(app.saver)
    wrappers = {"wrap_tool_call": ours.wrap_tool_call, "awrap_tool_call": ours.awrap_tool_call}
    graph = StateGraph(MessagesState)
    graph.add_node("notices", ours.before_model)
    graph.add_node("model", lambda state: {"messages": [script.model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([*app.shop.tools, *ours.tools], **wrappers))
    graph.add_edge(START, "notices").add_edge("notices", "model").add_edge("tools", "notices")
    graph.add_conditional_edges("model", tools_condition)
    return graph.compile(checkpointer=app.saver, interrupt_before=["tools"])


# Secrets.


@pytest.mark.parametrize("how", ["redacted", "erased"])
def test_no_id_confirms_a_guess(tmp_path, shop, how):
    def ids_left_by(pin):
        hook = (lambda text: text.replace(pin, "[pin]")) if how == "redacted" else None
        reply = calling(("post", {"text": pin}), ("checkpoint", {"label": "here"}))
        back = calling(("backtrack", {"to": "here", "reason": pin}))
        moves = [each.model_copy(update={"id": id}) for each, id in [(reply, "1"), (back, "2")]]
        script = Script()
        script.model = Model(reply=lambda messages: moves.pop(0) if moves else AIMessage("No."))
        with Ledger(tmp_path / f"{pin}.db", redact=hook) as ledger:
            app = App(ledger, shop, "sync")
            said = app.invoke(agent := app.agent(script))["messages"]
            agent.update_state(THREAD, {"messages": [RemoveMessage(said[1].id)]})
            if how == "erased":
                erase(app, containing=pin)
            stored = json.dumps([each.content for each in ledger.events("trip")])
        notice = sha256(f"0:{said[1].text}".encode()).hexdigest()[:16]
        assert said[1].text.startswith("[Ledger notice]")
        assert pin not in stored
        assert notice not in stored
        return set(re.findall(r'[0-9a-f]{12}/([^"]+)"', stored))

    assert ids_left_by("pin-1234") == ids_left_by("pin-9876") != set()


# Erasure.


def test_a_text_that_is_only_in_the_name_of_a_field_matches_nothing(app):
    app.invoke(app.agent(Script(charging("a"), "Booked.")))
    for text in ("Ann", "Heard", "Numbers"):
        assert erase(app, containing=text, dry_run=True).events == {}


def test_erasing_a_text_from_the_config_loses_no_checkpoint(app, shop):
    agent = app.agent(script := Script("Hello.", charging("a"), "Booked.", "Nothing."))
    app.invoke(agent)
    app.invoke(agent, AGAIN, {"configurable": {"thread_id": "trip", "user": "zoe@example.org"}})
    assert list(agent.get_state_history(THREAD, filter={"user": "zoe@example.org"}))
    erase(app, containing="zoe@example.org")
    assert "zoe@" not in str(list(app.saver.list(THREAD)))
    app.invoke(app.agent(script), AGAIN)
    assert script.requests[-1] == ["Book me a trip.", "And now?", '{"receipt": "a"}', "And now?"]


def test_an_erased_checkpoint_does_not_give_way_to_an_older_one(app, shop):
    script = Script(charging("a"), "Booked.", "Nothing.")
    app.invoke(app.agent(script))
    erase(app, "trip", last(app.ledger, "saved"))
    agent = app.agent(script)
    with pytest.raises(NotAllowed, match=r"was erased.*get_state_history"):
        app.invoke(agent, None)
    with pytest.raises(NotAllowed, match="was erased"):
        app.saver.copy_thread("trip", "copy")
    *_, first = agent.get_state_history(THREAD)
    app.invoke(agent, None, first.config)
    assert (shop.charges, shop.refunds) == (["a"], ["a"])
    assert agent.get_state(THREAD).values["messages"][-1].text == "Nothing."


def test_an_erased_write_does_not_give_way_to_the_value_before_it(app):
    def build():
        graph = StateGraph(Parcel)
        graph.add_node("move", lambda state: {"ship_to": "the new address"})
        graph.add_node("ask", lambda state: {"answers": [interrupt("Now?")]})
        return graph.add_edge(START, "move").add_edge(START, "ask").compile(checkpointer=app.saver)

    app.invoke(build(), {"ship_to": "the old address"})
    erase(app, containing="the new address")
    assert app.invoke(build(), Command(resume="Yes.")) == {"answers": ["Yes."]}


def test_nor_does_one_to_a_delta_channel(app):
    class State(TypedDict):
        ship_to: Annotated[str, DeltaChannel(lambda value, writes: writes[-1])]

    def build():
        return parcel(app.saver, ("stay", lambda state: None), state=State)

    for each in ("the old address", "the new address"):
        app.invoke(build(), {"ship_to": each})
    erase(app, containing="the new address")
    assert not build().get_state(THREAD).values.get("ship_to")


@pytest.mark.parametrize("snapshot_frequency", [2, 100])
@pytest.mark.parametrize("listed", [True, False])
def test_an_erased_edit_does_not_bring_its_message_back(app, snapshot_frequency, listed):
    def reduce(messages, writes):
        return functools.reduce(add_messages, writes, messages or [])

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(reduce, snapshot_frequency=snapshot_frequency)]

    def build():
        return parcel(app.saver, ("stay", lambda state: None), state=State)

    for id, text in [("a", "the old address"), ("b", "Thanks."), ("a", "the new address")]:
        message = HumanMessage(text, id=id)
        app.invoke(build(), {"messages": [message] if listed else message})
    erase(app, containing="the new address")
    assert [each.text for each in build().get_state(THREAD).values["messages"]] == ["Thanks."]


def test_an_erased_answer_does_not_pass_its_question_to_the_next(app):
    def ask(state):
        return {"answers": [interrupt(each) for each in ("Pin?", "Gift wrap?", "Pay?")]}

    for given in ({"ship_to": "home"}, Command(resume="pin-1234"), Command(resume="yes")):
        app.invoke(parcel(app.saver, ("ask", ask)), given)
    erase(app, containing="pin-1234")
    done = app.invoke(parcel(app.saver, ("ask", ask)), Command(resume="no"))
    assert done["answers"] == [None, "yes", "no"]


def test_an_erased_task_does_not_hand_its_place_to_the_next(app):
    sent = []

    def send(name):
        sent.append(interrupt("Send?") and name if name == "Carl" else name)

    def build():
        graph = StateGraph(Parcel).add_node("send", send)
        graph.add_conditional_edges(START, lambda _: [Send("send", e) for e in ("Zoë", "Carl")])
        return graph.compile(checkpointer=app.saver)

    app.invoke(build(), {"ship_to": "home"})
    erase(app, containing="Zoë")
    app.invoke(build(), Command(resume=True))
    assert sent == ["Zoë", "Carl"]


def test_erasing_a_reply_does_not_have_the_one_before_it_made_again(app, shop):
    script = Script(("post", {"text": "Hello"}), ("post", {"text": "Zoë"}), "Done.")
    for given in (ASK, None):
        app.invoke(by_hand(app, script), given)
    erase(app, containing="Zoë")
    app.invoke(by_hand(app, script), None)
    assert shop.posts == ["Hello"]


# Purging.


def kept(app):
    app.restart()
    done = app.ledger.purge(datetime.now(UTC) + timedelta(days=1), dry_run=True)
    return done.kept.get("trip")


def nothing(state):
    return None


def asking(saver):
    return parcel(saver, ("ask", lambda state: {"answers": [interrupt("Now?")]}))


def in_a_subgraph(saver):
    return parcel(saver, ("inner", asking(None)))


def before_a_node(saver):
    return parcel(saver, ("a", nothing), ("b", nothing), interrupt_before=["b"])


def after_a_node(saver):
    return parcel(saver, ("a", nothing), ("b", nothing), interrupt_after=["a"])


def before_a_join(saver):
    graph = StateGraph(Parcel)
    for name in "abc":
        graph.add_node(name, lambda state: None)
    graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c").add_edge("c", END)
    return graph.compile(checkpointer=saver, interrupt_before=["c"])


def before_a_send(saver):
    graph = StateGraph(Parcel).add_node("a", lambda state: None)
    graph.add_conditional_edges(START, lambda state: [Send("a", 1)])
    return graph.compile(checkpointer=saver, interrupt_before=["a"])


@pytest.mark.parametrize(
    "build", [asking, in_a_subgraph, before_a_node, after_a_node, before_a_join, before_a_send]
)
def test_a_paused_thread_is_not_purged_until_it_has_ended(app, build):
    app.invoke(build(app.saver), {"ship_to": "home"})
    assert "waits at an interrupt" in kept(app)
    is_asking = build in (asking, in_a_subgraph)
    app.invoke(build(app.saver), Command(resume="Yes.") if is_asking else None)
    assert kept(app) is None


def test_a_paused_thread_that_was_deleted_is_purged(app):
    app.invoke(asking(app.saver), {"ship_to": "home"})
    app.saver.delete_thread("trip")
    assert kept(app) is None


# Compaction.


def summarising():
    model = Model(reply=lambda messages: AIMessage("They talked."))
    return SummarizationMiddleware(model, trigger=("messages", 6), keep=("messages", 2))


def removing():
    @before_model
    def remove(state, runtime):
        turns = [each for each in state["messages"] if each.type in ("ai", "tool")]
        return {"messages": [RemoveMessage(each.id) for each in turns[:-2]]}

    return remove


def trimming_the_request():
    @wrap_model_call
    def trim(request, handler):
        turns = [each for each in request.messages if each.type in ("ai", "tool")][:-2]
        return handler(request.override(messages=[e for e in request.messages if e not in turns]))

    return trim


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync"])
@pytest.mark.parametrize("compaction", [summarising, removing, trimming_the_request])
def test_after_a_compaction_the_model_is_told_what_was_sent_in_bounded_space(app, compaction):
    orders = [f"order-{n:02}" for n in range(32)]
    script = Script(*map(charging, orders), "Booked.")
    app.invoke(app.agent(script, outer=[compaction()]))
    assert script.requests[1] == ["Book me a trip.", '{"receipt": "order-00"}']
    for turn, request in enumerate(script.requests):
        assert all(each in "".join(request) for each in orders[max(turn - 20, 0) : turn])
    sizes = [len("".join(each)) for each in script.requests]
    assert max(sizes[28:]) < max(sizes[:28]) + 20


def test_a_removal_between_turns_is_told_once_and_a_backtrack_still_works(app, shop):
    back = "backtrack", {"to": "start", "reason": "Sold out."}
    script = Script(("post", {"text": "Hello"}), "Posted.", charging("a"), back, "No.", "None.")
    said = app.invoke(agent := app.agent(script))["messages"]
    agent.update_state(THREAD, {"messages": [RemoveMessage(each.id) for each in said[1:3]]})
    app.invoke(agent, AGAIN)
    assert "Hello" in script.requests[2][-1]
    assert script.requests[3][:-1] == script.requests[2]
    app.restart()
    app.invoke(app.agent(script), AGAIN)
    assert shop.refunds == ["a"]
    assert script.requests[-1][:-1] == script.requests[-2]
    assert ["Hello" in each for each in script.notices].count(True) == 1
    assert ["Sold out." in each for each in script.notices].count(True) == 1


def test_an_agent_in_a_graph_is_told_of_what_the_graph_removed(app):
    script = Script(("post", {"text": "Hello"}), "Posted.", "Nothing.")
    graph = parcel(app.saver, ("agent", app.agent(script, saved=None)), state=MessagesState)
    said = app.invoke(graph)["messages"]
    graph.update_state(THREAD, {"messages": [RemoveMessage(each.id) for each in said[1:3]]})
    app.invoke(graph, AGAIN)
    assert "Hello" in script.notices[0]


@pytest.mark.parametrize("text", ["Zoë", "posted"])
def test_the_model_is_told_of_a_call_whose_messages_were_erased(app, text):
    script = Script(("post", {"text": "Zoë"}), "Done.", "Nothing.")
    app.invoke(app.agent(script))
    erase(app, containing=text)
    app.invoke(app.agent(script), AGAIN)
    assert "post" in script.notices[0]


@pytest.mark.parametrize("text", ["Zoë", "posted"])
def test_a_turn_that_resumes_at_the_model_is_sent_each_call_with_its_result(app, text):
    sent = []

    @wrap_model_call
    def fail_once(request, handler):
        if len(sent) == 1:
            sent.append(None)
            raise KeyError
        sent.append(request.messages)
        return handler(request)

    def agent(script):
        middleware = [LedgerMiddleware(app.saver), fail_once]
        return create_agent(
            script.model, app.shop.tools, middleware=middleware, checkpointer=app.saver
        )

    with pytest.raises(KeyError):
        agent(Script(("post", {"text": "Zoë"}))).invoke(ASK, THREAD)
    erase(app, containing=text)
    agent(Script("Done.")).invoke(None, THREAD)
    asked = [call["id"] for each in sent[-1] for call in getattr(each, "tool_calls", ())]
    assert asked == [each.tool_call_id for each in sent[-1] if each.type == "tool"]
    assert "- post(" in sent[-1][-1].text


def test_a_name_that_only_the_framework_has_in_its_fields_erases_nothing(app):
    app.invoke(app.agent(Script(("post", {"text": "x"}), "Done.")))
    for name in ("Lang", "Chai", "Sage", "Val", "Arti"):
        assert erase(app, containing=name).events == {}, name


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        (date(1980, 2, 1), "1980-02-01"),
        (UUID(int=7), "0000-000000000007"),
        (Path("/home/ann/notes"), "home/ann"),
        ({"scan": "Zoë".encode()}, "zoë"),
    ],
    ids=["date", "uuid", "path", "bytes"],
)
def test_a_value_is_found_as_it_is_printed(app, value, printed):
    parcel(app.saver, ("pack", lambda _: {"ship_to": value})).invoke({}, THREAD)
    erase(app, containing=printed)
    assert parcel(app.saver, ("pack", lambda _: {})).get_state(THREAD).values == {}
