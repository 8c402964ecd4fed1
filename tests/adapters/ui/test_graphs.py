"""A LangGraph thread is read from the log alone, and LangGraph agrees with what is shown."""

import operator
import sys
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, interrupt
from pydantic import SecretStr

from ledger import Ledger
from ledger.adapters.langgraph import LedgerMiddleware, LedgerSaver
from ledger.adapters.ui.drawing import Drawing
from ledger.adapters.views.graphs import SAVED, WROTE, Graph
from tests.adapters.langgraph.support import ASK, THREAD, Script, charging, saying
from tests.adapters.ui.site import on_sqlite
from tests.support import processes
from tests.support.command import ledger_command

pytestmark = on_sqlite
LONG = "You sail on Friday, from the second pier, at a quarter past nine in the morning."


@pytest.fixture
def ledger(where):
    with Ledger(where) as ledger:
        yield ledger


def charge(order: str) -> str:
    """Charge an order."""
    return "charged"


def agent_of(ledger, *moves):
    saver = LedgerSaver(ledger)
    middleware = [LedgerMiddleware(saver)]
    return create_agent(Script(*moves).model, [charge], middleware=middleware, checkpointer=saver)


def chain(state, saver, **nodes):
    builder = StateGraph(state).add_sequence(nodes.items()).add_edge(START, next(iter(nodes)))
    return builder.compile(saver)


def captions(drawing):
    return ["".join(each.caption) + " (abandoned)" * each.abandoned for each in drawing.lines[1:]]


def check_every_checkpoint(ledger, graph, channel="messages"):
    drawing = Drawing(ledger, "trip")
    offsets = {e.content["id"]: e.offset for e in drawing.events if e.kind == SAVED}
    states = list(graph.get_state_history(THREAD))
    for state in states:
        shown = drawing.graph.messages(offsets[state.config["configurable"]["checkpoint_id"]])
        theirs = [each.content for each in state.values.get(channel, ())]
        # A write that was logged before its checkpoint is shown there already.
        assert [each.data["content"] for each in shown][: len(theirs)] == theirs
    last = [each.data["content"] for each in drawing.graph.messages(len(drawing.events) - 1)]
    assert last == [each.content for each in states[0].values[channel]]
    return drawing


def test_an_agents_thread_has_each_message_once_and_ends_with_its_answer(where, ledger, site):
    agent = agent_of(ledger, charging("7"), LONG)
    agent.invoke(ASK, THREAD)
    drawing = check_every_checkpoint(ledger, agent)
    assert captions(drawing) == [
        "user: Book me a trip.",
        "checkpoint start",
        'assistant: → charge(order="7")',
        'charge(order="7")',
        "tool: charged",
        f"assistant: {LONG}",
    ]
    then = drawing.turns(ledger.effects()[0].offset)
    assert [each.role for each in then] == ["user", "assistant", "effect"]
    for line in drawing.lines:  # The conversation at a line has that line.
        assert not line.unpacked or line.event.offset in [
            e.offset for e in drawing.turns(line.event.offset)
        ]
    assert LONG in site.view("trip")
    assert LONG in site.view("trip", view="conversation")
    assert LONG in site.view("trip", q="second pier")
    for words in (["show", "trip"], ["show", "trip", "--json"], ["diff", "trip", "start"]):
        assert LONG in ledger_command(*words, "--db", where)
    assert LONG not in ledger_command("show", "trip", "start", "--db", where)


def test_a_long_thread_with_time_travel_marks_what_was_left(ledger):
    agent = agent_of(ledger, *(f"Answer {each}." for each in range(8)))
    for each in range(7):
        agent.invoke(saying(f"Question {each}."), THREAD)
    before = next(e for e in agent.get_state_history(THREAD) if len(e.values["messages"]) == 12)
    agent.invoke(saying("Instead."), before.config)
    lines = captions(check_every_checkpoint(ledger, agent))
    left = [each for each in lines if "abandoned" in each and "checkpoint" not in each]
    assert left == ["user: Question 6. (abandoned)", "assistant: Answer 6. (abandoned)"]
    assert lines[-1] == "assistant: Answer 7."


def merge(messages, writes):
    for each in writes:
        messages = add_messages(messages, each)
    return messages


@pytest.mark.parametrize("channel", ["messages", "history"])
@pytest.mark.parametrize(
    "reducer", [add_messages, DeltaChannel(merge, snapshot_frequency=3), DeltaChannel(merge)]
)
def test_edits_and_removals_are_followed_in_any_kind_of_channel(ledger, channel, reducer):
    def answer(state):
        return {channel: AIMessage(f"To {state[channel][-1].content}")}

    state = TypedDict("State", {channel: Annotated[list, reducer]})
    graph = chain(state, LedgerSaver(ledger), answer=answer)
    for given in (
        [HumanMessage("one", id="a")],
        [HumanMessage("two", id="b")],
        [HumanMessage("one, edited", id="a"), RemoveMessage("b"), HumanMessage("three")],
    ):
        graph.invoke({channel: given}, THREAD)
    said = [e.partition(": ")[2] for e in captions(check_every_checkpoint(ledger, graph, channel))]
    assert said == ["one", "To one", "two", "To two", "one, edited", "three", "To three"]


@dataclass
class Parcel:
    weight: Decimal
    due: date


def test_state_is_shown_with_nothing_imported_or_constructed(where, ledger, site):
    class State(TypedDict):
        parcel: Parcel
        key: SecretStr
        count: Annotated[int, operator.add]
        raw: bytes

    def weigh(state):
        made = Parcel(Decimal("1.5"), date(2030, 1, 2))
        return {"parcel": made, "key": SecretStr("hush"), "count": 2, "raw": b"\xff\0"}

    chain(State, LedgerSaver(ledger), weigh=weigh).invoke({"count": 1}, THREAD)
    drawing = Drawing(ledger, "trip")
    assert [each.caption.label for each in drawing.lines[1:]] == ["input set", "weigh set"]
    assert [drawing.values(each.event.offset)["count"] for each in drawing.lines[1:]] == [1, 3]
    assert drawing.values(len(drawing.events) - 1) == {
        "parcel": {"weight": "1.5", "due": "2030-01-02"},
        "key": "(a secret)",
        "count": 3,
        "raw": "(2 bytes)",
    }
    assert "count 3" in site.view("trip", view="state")
    assert not any("hush" in site.view("trip", at=each.offset) for each in drawing.events)
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['langgraph', 'langchain_core', 'ormsgpack',"
        "'tests'])); import ledger.adapters.cli as c; c.main()"
    )
    done = processes.run(
        [sys.executable, "-c", program, "show", "trip", "--db", where],
        capture_output=True,
        text=True,
    )
    assert '"weight": "1.5"' in done.stdout, done.stderr


def test_a_subgraph_that_asks_shows_its_messages_and_the_way_to_answer(ledger, site):
    class State(TypedDict):
        messages: Annotated[list, add_messages]

    inner = chain(
        State,
        None,
        look=lambda state: {"messages": [("ai", "I found two.")]},
        ask=lambda state: {"messages": [("user", interrupt("Which?"))]},
    )
    graph = chain(State, LedgerSaver(ledger), inner=inner)
    graph.invoke(ASK, THREAD)
    said = site.view("trip", view="conversation")
    assert said.count("Book me a trip.") == said.count("I found two.") == 1
    code = site.read("/inbox").partition("Resume its graph: ")[2].partition(" Copy")[0]
    eval(code, {"graph": graph, "Command": Command})
    assert ledger.runs(asking=True) == []
    assert "user: ANSWER" in captions(Drawing(ledger, "trip"))


def test_what_is_erased_or_deleted_is_not_shown(where, ledger, site):
    with Ledger(where) as writer:
        agent_of(writer, LONG).invoke(ASK, THREAD)
    ledger.erase(containing="second pier")
    end = ledger.runs()[0].events
    pages = [site.html("/run", name="trip", at=each) for each in range(end)]
    assert "pier" not in "".join(pages) + site.view("trip", view="conversation")
    assert "Book me a trip. erased" in site.view("trip", view="conversation")
    printed = ledger_command("show", "trip", "--db", where)
    assert "UTC\n\n2 messages\nuser:\n    Book me a trip.\n(erased)\n" in printed
    (agent := agent_of(ledger, "Anew.")).checkpointer.delete_thread("trip")
    agent.invoke(saying("Hello."), THREAD)
    assert "Book me" not in site.view("trip", view="conversation")
    assert "Book me" in site.view("trip", view="conversation", at=end - 1)


@pytest.mark.parametrize("odd", [{"role": None}, {"role": "ai", "tool_calls": 2}])
def test_a_state_whose_messages_are_of_its_own_shape_is_shown(ledger, site, odd):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    graph = chain(State, LedgerSaver(ledger), say=lambda _: {"messages": [odd | {"content": LONG}]})
    graph.invoke({"messages": []}, THREAD)
    assert LONG in site.view(ledger.runs()[0].name, view="conversation")


def test_parallel_interrupts_are_shown_and_answered_by_their_ids(where, ledger, site):
    class State(TypedDict):
        heard: Annotated[list, operator.add]

    builder = StateGraph(State)
    for name, asked in {"a": "Early?", "b": {"refund": True}, "c": "Aisle?"}.items():
        builder.add_node(name, lambda _, asked=asked: {"heard": [interrupt(asked)]})
        builder.add_edge(START, name)
    graph = builder.compile(LedgerSaver(ledger))
    ids = {str(e.value): e.id for e in graph.invoke({"heard": []}, THREAD)["__interrupt__"]}
    graph.invoke(Command(resume={ids["Aisle?"]: "Yes."}), THREAD)
    page = site.read("/inbox")
    for shown in (page, ledger_command("show", "trip", "--db", where)):
        assert f"{ids['Early?']}: Early?" in shown
        assert '"refund": true' in shown
        assert "Aisle?" not in shown
    assert "ledger.framework= langgraph" in page
    code = page.partition("for each id: ")[2].partition(" Copy")[0]
    heard = eval(code, {"graph": graph, "Command": Command})["heard"]
    assert sorted(heard) == ["ANSWER", "ANSWER", "Yes."]


def test_times_and_ids_read_as_they_are_written(ledger):
    class State(TypedDict):
        odd: list

    odd = [timedelta(1, 60), time(9, 30), UUID(int=5)]
    chain(State, LedgerSaver(ledger), put=lambda _: {"odd": odd}).invoke({"odd": []}, THREAD)
    drawing = Drawing(ledger, "trip")
    assert drawing.values(len(drawing.events) - 1) == {"odd": [*map(str, odd)]}


def test_a_write_that_is_saved_late_does_not_hide_the_end_of_the_thread(ledger):
    graph = chain(MessagesState, LedgerSaver(ledger), say=lambda _: {"messages": [("ai", LONG)]})
    graph.invoke({"messages": [("user", "When?")]}, THREAD)
    events = ledger.events("trip")
    first = min((e for e in events if e.kind == WROTE), key=lambda e: e.content["id"])
    late = replace(first, offset=len(events))
    shown = Graph([*(e for e in events if e is not first), late]).messages(late.offset)
    assert [each.data["content"] for each in shown] == ["When?", LONG]
