"""What is stored, what comes back, and who has the thread."""

import asyncio
import inspect
import operator
import os
import random
import subprocess
import sys
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START, MessagesState, StateGraph

from ledger import InvalidValue, Ledger, RunBusy
from ledger.adapters.langgraph import LedgerSaver
from ledger.adapters.langgraph.history import ThreadHistory
from ledger.adapters.langgraph.values import ValueBatch
from tests.adapters.langgraph.support import ASK, THREAD, Script, before, charging

SERDE = JsonPlusSerializer()


def looping(saver, node, steps=1, state=MessagesState):
    turns = iter(range(1, 10**6))
    graph = StateGraph(state).add_node("step", node).add_edge(START, "step")
    return graph.add_conditional_edges(
        "step", lambda _: "step" if next(turns) % steps else END
    ).compile(saver)


def echo(saver):
    return looping(saver, lambda _: {"messages": [("ai", "Noted.")]})


def say(graph, text):
    return [each.text for each in graph.invoke({"messages": [("user", text)]}, THREAD)["messages"]]


def test_an_async_graph_reaches_a_subclasss_method_with_the_task_path(tmp_path):
    paths = []

    class Watching(LedgerSaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            paths.append(task_path)
            super().put_writes(config, writes, task_id, task_path)

    with Ledger(tmp_path / "agent.db") as ledger:
        saver = Watching(ledger)
        assert inspect.iscoroutinefunction(saver.aput_writes)
        asyncio.run(echo(saver).ainvoke({"messages": [("user", "Hello.")]}, THREAD))
    assert any(path.endswith("step") for path in paths)


@pytest.mark.slow
def test_a_growing_list_takes_at_most_five_times_its_payload(tmp_path):
    noise, steps = random.Random(0), 300

    def talk(state):
        return {"messages": [("ai", b64encode(noise.randbytes(768)).decode())]}

    with Ledger(path := tmp_path / "agent.db") as ledger:
        graph = looping(LedgerSaver(ledger), talk, steps)
        said = graph.invoke({"messages": []}, THREAD | {"recursion_limit": steps + 1})
    assert path.stat().st_size <= 5 * 1024 * steps
    with Ledger(path, read_only=True) as ledger:
        assert looping(LedgerSaver(ledger), talk).get_state(THREAD).values == said


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.binary()
    | st.text()
    | st.sampled_from(
        ["long " * 20, "длинный\0" * 20, AIMessage("long " * 20), datetime.fromtimestamp(0, UTC)]
    )
)
KEYS = st.text(max_size=2) | st.integers(0, 9) | st.tuples(st.integers(0, 9))
DATA = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=12) | st.dictionaries(KEYS, inner, max_size=12)
)
ROWS = st.lists(st.sampled_from("abcdefghijklmnop"), min_size=7, max_size=14)
TABLES = st.dictionaries(st.sampled_from([*"abcdefghijkl", (1, 2)]), ROWS | SCALARS, max_size=12)


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(DATA | ROWS | TABLES, max_size=6))
def test_each_version_of_a_channel_comes_back_as_the_serialiser_would_give_it(versions):
    written, read, refs = ThreadHistory().values, ThreadHistory().values, [None]
    for version in versions:
        draft = ValueBatch(written, SERDE)
        refs.append(draft.store(version, refs[-1]))
        for event in draft.events:
            written.add(event)
            read.add(type(event).model_validate_json(event.model_dump_json()))
    expected = [SERDE.loads_typed(SERDE.dumps_typed(each)) for each in versions]
    for values in (written, read):
        assert [values.load(ref, SERDE) for ref in refs[:0:-1]] == expected[::-1]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: [*rows, "new"],
        lambda rows: [*rows[1:], "new"],
        lambda rows: [*rows[:50], "new", *rows[51:]],
        lambda rows: {"messages": [*rows, "new"]},
    ],
    ids=["append", "slide", "edit", "wrap"],
)
def test_a_small_change_to_a_long_list_is_a_small_event(change):
    values, rows = ThreadHistory().values, [f"row {n}" for n in range(500)]
    first = ValueBatch(values, SERDE)
    ref = first.store(rows)
    for event in first.events:
        values.add(event)
    values.load(ref, SERDE)
    second = ValueBatch(values, SERDE)
    changed = change(rows)
    second.store(changed, ref if isinstance(changed, list) else None)
    assert 0 < sum(len(event.model_dump_json()) for event in second.events) < 300


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_history_is_that_of_the_stock_saver_even_when_messages_are_edited_in_place(
    ledger, durability
):
    def edit(state):
        state["messages"][0].content += "!"
        state["messages"][-1].additional_kwargs.setdefault("seen", []).append(1)
        state["messages"][len(state["messages"]) // 2].response_metadata.setdefault(
            "by", set()
        ).add(len(state["messages"]))
        return {"messages": [("ai", "Again.")]}

    def history(saver):
        graph = looping(saver, edit, 12)
        graph.invoke(ASK, THREAD, durability=durability)
        return [
            (
                each.next,
                each.metadata,
                [m.model_dump(exclude={"id"}) for m in each.values["messages"]],
            )
            for each in graph.get_state_history(THREAD)
        ]

    assert history(LedgerSaver(ledger)) == history(InMemorySaver())


def test_a_delta_channel_survives_pruning_and_copying(ledger):
    class State(TypedDict):
        rows: Annotated[list, DeltaChannel(lambda rows, writes: sum(writes, rows))]
        count: Annotated[int, operator.add]

    saver = LedgerSaver(ledger)
    graph = looping(saver, lambda state: {"rows": [state["count"]], "count": 1}, 4, State)
    graph.invoke({"count": 0}, THREAD)
    saver.prune(["trip"])
    saver.copy_thread("trip", "copy")
    for name in ("trip", "copy"):
        [only] = graph.get_state_history({"configurable": {"thread_id": name}})
        assert only.values == {"rows": [0, 1, 2, 3], "count": 4}
    with pytest.raises(InvalidValue, match="has checkpoints already"):
        saver.copy_thread("trip", "copy")


def test_a_copy_cannot_undo_the_effects_of_its_source(app, shop):
    app.invoke(agent := app.agent(Script(charging("a"), "Done.", "Done.")))
    app.do(app.saver, "copy_thread", "trip", "copy")
    app.invoke(agent, None, before(agent, "model", {"configurable": {"thread_id": "copy"}})[0])
    assert shop.refunds == []


def test_deleting_a_thread_undoes_nothing_and_sends_nothing_later(app, shop):
    script = Script([charging("a"), ("mail", {"subject": "Hi"})], "Done.", "Hello.")
    app.invoke(agent := app.agent(script))
    app.do(app.saver, "delete_thread", "trip")
    app.invoke(agent)
    app.commit()
    assert dict(app.audit) == {"charge": "applied", "mail": "discarded"}
    assert script.requests[-1] == ["Book me a trip."]


def logged(ledger):
    return str([each.content for each in ledger.events("trip")])


@pytest.mark.parametrize("secret", ["Zoë", "Zoë " + "lives here. " * 20])
def test_an_erased_text_leaves_every_checkpoint_and_the_thread_goes_on(ledger, secret):
    graph = echo(saver := LedgerSaver(ledger))
    with saver.run("trip"):
        for text in ["One", secret, *"abcd"]:
            said = say(graph, text)
    assert "Zoë" in logged(ledger)
    ledger.erase(containing="Zoë")
    assert "Zoë" not in logged(ledger)
    assert "Zoë" not in str(list(graph.get_state_history(THREAD)))
    said.remove(secret)
    assert say(graph, "Two") == [*said, "Two", "Noted."]


def test_any_one_event_can_be_erased_and_no_other_value_takes_its_place(ledger):
    graph = echo(saver := LedgerSaver(ledger))
    with saver.run("trip"):
        for text in "abcdef":
            said = say(graph, text)
    latest = {each.kind: each.offset for each in ledger.events("trip")[:-8]}
    for kind in ("value", "items", "wrote", "saved"):
        ledger.erase("trip", latest[f"ledger.langgraph.{kind}"])
        remaining = iter(said)
        assert all(each.text in remaining for each in graph.get_state(THREAD).values["messages"])
    assert say(graph, "g")[-2:] == ["g", "Noted."]


def test_a_thread_whose_run_was_erased_starts_afresh(ledger):
    graph = echo(saver := LedgerSaver(ledger))
    with saver.run("trip"):
        say(graph, "One")
    ledger.erase("trip")
    assert list(saver.list(None)) == []
    assert say(graph, "Two") == ["Two", "Noted."]


def test_a_purged_thread_starts_afresh_and_one_in_use_or_with_a_staged_call_stays(app, shop):
    script = Script(charging("a"), "Done.", ("mail", {"subject": "Hi"}), "Staged.")
    ledger, later = app.ledger, datetime.now(UTC) + timedelta(days=1)
    app.invoke(agent := app.agent(script))
    old = before(agent, "tools")[0]
    with app.saver.run("trip"):
        assert ledger.purge(later).runs == []
    assert ledger.purge(later).runs == ["trip"]
    assert list(app.saver.list(None)) == []
    assert agent.get_state(old).values == {}

    app.invoke(agent)
    app.restart()
    assert (script.requests[2], shop.refunds) == (["Book me a trip."], [])
    assert list(ledger.purge(later).kept) == ["trip"]


def test_the_ledgers_redaction_reaches_inside_messages(tmp_path):
    with Ledger(tmp_path / "agent.db", redact=lambda text: text.replace("sk-12345", "*")) as ledger:
        graph = echo(saver := LedgerSaver(ledger))
        with saver.run("trip"):
            say(graph, "Use sk-12345." + " " * 52)
        assert "sk-12345" not in logged(ledger)
        assert say(graph, "Two")[0].strip() == "Use *."


def test_an_encrypting_serialiser_leaves_no_plain_text(ledger):
    class Cipher:
        def encrypt(self, plain):
            return "flip", os.urandom(4) + bytes(each ^ 255 for each in plain)

        def decrypt(self, name, secret):
            return bytes(each ^ 255 for each in secret[4:])

    graph = echo(saver := LedgerSaver(ledger, serde=EncryptedSerializer(Cipher())))
    with saver.run("trip"):
        say(graph, "A secret")
    assert "secret" not in logged(ledger)
    assert say(graph, "Two") == ["A secret", "Noted.", "Two", "Noted."]


def test_two_processes_take_turns_on_a_thread(where):
    with Ledger(where) as one, Ledger(where) as two:
        savers = LedgerSaver(one, idle=0.02), LedgerSaver(two, idle=0.02)
        for turn, text in enumerate("abc"):
            said = say(echo(savers[turn % 2]), text)
        assert said[::2] == ["a", "b", "c"]

        impatient = echo(LedgerSaver(two, wait=0))
        with savers[0].run("trip"):
            assert len(impatient.get_state(THREAD).values["messages"]) == 6
            with pytest.raises(RunBusy):
                say(impatient, "d")
        assert say(impatient, "d")[::2] == ["a", "b", "c", "d"]


def test_reading_a_thread_creates_no_run(ledger):
    saver = LedgerSaver(ledger)
    assert (saver.get_tuple(THREAD), list(saver.list(THREAD))) == (None, [])
    saver.delete_thread("trip")
    assert ledger.runs() == []


@pytest.mark.slow
def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['langgraph'] = None; import ledger.adapters.langgraph"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtra" in done.stderr
    assert "'langgraph' extra" in done.stderr
