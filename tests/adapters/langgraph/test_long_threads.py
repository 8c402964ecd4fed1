"""A long thread opens from a snapshot of its fold, which is only a cache."""

from random import Random

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph

from ledger import Ledger
from ledger.adapters.langgraph import LedgerSaver
from ledger.adapters.langgraph.history import ThreadHistory
from ledger.adapters.langgraph.serialising import Loaded
from ledger.adapters.langgraph.threads import history_of
from ledger.cached_fold import CachedFold
from ledger.store import snapshots
from tests.adapters.langgraph.support import THREAD, App, Script, charging, saying

SNAPSHOT = "SELECT data FROM ledger_snapshots WHERE name LIKE 'langgraph%'"
CARD = "4111-1111"


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(snapshots, "EVERY", 4)


def words(number):
    return f"Message {number}, which is long enough for its text to be stored once and shared."


def chat(ledger, *prompts, saver=None):
    """Each turn opens the thread afresh. Returns the last one's messages."""
    graph = StateGraph(MessagesState).add_node("answer", lambda _: {"messages": [("ai", "Yes.")]})
    saver = saver or LedgerSaver(ledger, idle=0)
    app = graph.add_edge(START, "answer").compile(saver)
    for prompt in prompts:
        with saver.run("trip"):
            state = app.invoke(saying(prompt), THREAD)
    return state["messages"]


def prompts_in(messages):
    return [each.content for each in messages if each.type == "human"]


def questions(whole, serde):
    def read(point):
        return lambda now: now.checkpoint("trip", now.find(point.saved.id), serde)

    asked = [lambda now: now.at, lambda now: now.summary(), lambda now: now.values.count]
    asked += [lambda now: sorted(each.saved.id for each in now.visible())]
    asked += [lambda now, ns=ns: now.latest(ns) for ns in [*whole.at, "new"]]
    asked += [lambda now, key=key: now.returned(key) for key in whole._returned]
    asked += [lambda now, s=s: now.model_checkpoints(s) for s in whole._model_checkpoints]
    return asked + [read(each) for each in whole.visible()]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_thread_that_is_opened_from_its_snapshot_equals_the_whole_fold(ledger, shop, seed):
    dice, app, script = Random(seed), App(ledger, shop, "sync", idle=0), Script()
    agent, saver = app.agent(script), app.saver
    inner = StateGraph(MessagesState).add_node("agent", app.agent(script, saved=None))
    nested = inner.add_edge(START, "agent").compile(saver)
    graph, partial = (agent, nested)[seed % 2], 0

    def turn(number, config=THREAD):
        script.moves = [*[charging(str(number))] * dice.randrange(2), words(dice.randrange(5))]
        graph.invoke(saying(words(dice.randrange(5))), config)

    def travel(number):
        ends = [each for each in graph.get_state_history(THREAD) if not each.next]
        turn(number, dice.choice(ends).config)

    def edit(number):
        first = next(e for e in graph.get_state(THREAD).values["messages"] if e.type == "human")
        edited = first.model_copy(update={"name": f"edit-{number}"})
        graph.update_state(THREAD, {"messages": [dice.choice([edited, RemoveMessage(first.id)])]})

    turn(0)
    for number in range(1, 12):
        with saver.run("trip"):
            dice.choice([turn, turn, turn, travel, edit])(number)
        if number == 9:
            saver.prune(["trip"])
        whole = ThreadHistory().after_all(saver._threads.events("trip"))
        asked = questions(whole, saver.serde)
        for ask in [*asked[:3], *dice.sample(asked, 4)]:
            opened = history_of(ledger, "trip", Loaded(), is_writer=False)
            partial += opened._left_out is not None
            assert ask(opened) == ask(whole)
    assert partial > 20


@pytest.mark.parametrize("mode", ["sync"])
def test_a_turn_with_a_tool_reads_no_early_event(ledger, shop, mode, events_read):
    app = App(ledger, shop, mode, idle=0)
    for number in range(6):
        events_read.clear()
        with app.saver.run("trip"):
            state = app.invoke(app.agent(Script(charging(str(number)), "Paid.")))
        if number == 2:
            early = len(ledger.events("trip"))
    assert len(state["messages"]) == 24
    assert min(events_read) >= early


def test_a_damaged_snapshot_is_reported_passed_over_and_replaced(where, sql):
    with Ledger(where) as ledger:
        chat(ledger, "a", "b", "c")
        [(data,)] = sql(SNAPSHOT)
        damaged = bytes(data).replace(b"Yes.", b"Not.")
        sql("UPDATE ledger_snapshots SET data = :data WHERE name LIKE 'langgraph%'", data=damaged)
        assert not ledger.verify().ok
        assert [each.content for each in chat(ledger, "d")[1::2]] == ["Yes."] * 4
        assert ledger.verify().ok


def test_what_is_erased_is_in_no_snapshot_and_is_not_remembered(where, sql):
    with Ledger(where) as ledger:
        saver = LedgerSaver(ledger, idle=0)
        chat(ledger, "a", CARD, "b", "c", saver=saver)
        assert CARD.encode() in bytes(sql(SNAPSHOT)[0][0])
        ledger.erase(containing=CARD)
        assert sql(SNAPSHOT) == []
        assert prompts_in(chat(ledger, "d", "e", saver=saver)) == list("abcde")
        assert CARD.encode() not in bytes(sql(SNAPSHOT)[0][0])


@pytest.mark.parametrize("is_before_the_events", [True, False])
def test_an_erasure_in_the_middle_of_a_read_leaves_no_snapshot_in_use(
    where, sql, monkeypatch, is_before_the_events
):
    with Ledger(where) as ledger:
        chat(ledger, "a", CARD, "b")
        stored = snapshots.stored

        def overtaken(store, run, name):
            found = stored(store, run, name)
            if is_before_the_events and name.startswith("langgraph"):
                ledger.erase(containing=CARD)
            return found

        monkeypatch.setattr(snapshots, "stored", overtaken)
        log = CachedFold(ledger, "trip", "langgraph-1", [])
        assert (log.snapshot is None) == is_before_the_events
        ledger.erase(containing=CARD)  # If it is gone already, the fold has seen its erasure.
        log.save(b"a fold")
        assert bool(sql(SNAPSHOT)) == is_before_the_events


def test_a_snapshot_holds_only_what_redaction_has_left(where, sql, monkeypatch):
    monkeypatch.setattr("ledger.adapters.langgraph.threads._LONG_STAY", 1)
    with Ledger(where, redact=lambda text: text.replace(CARD, "[card]")) as ledger:
        chat(ledger, CARD)
        data = bytes(sql(SNAPSHOT)[0][0])
        assert (b"[card]" in data, CARD.encode() in data) == (True, False)


def test_a_remembered_message_is_what_the_serialiser_gives_and_shares_nothing(ledger):
    saver, calls = LedgerSaver(ledger, idle=0), [{"name": "a", "args": {"n": [1]}, "id": "1"}]
    graph = StateGraph(MessagesState).add_node("ask", lambda _: {"messages": [reply]})
    reply = AIMessage([{"type": "text", "text": "Yes."}], tool_calls=calls, mood="calm")
    graph.add_edge(START, "ask").compile(saver).invoke(saying("a"), THREAD)

    def read(saver):
        return saver.get_tuple(THREAD).checkpoint["channel_values"]["messages"]

    for _ in range(2):
        asked, answered = read(saver)
        asked.additional_kwargs["seen"] = answered.content[0]["text"] = answered.mood = "edited"
        answered.tool_calls[0]["args"]["n"].append(2)
    remembered, fresh = read(saver), read(LedgerSaver(ledger))
    assert [each.__getstate__() for each in remembered] == [each.__getstate__() for each in fresh]
