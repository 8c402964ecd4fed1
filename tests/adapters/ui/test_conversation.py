"""The frameworks' own messages read as a conversation, and not as their JSON."""

import asyncio

import pytest
from agents import Agent as OpenAIAgent
from agents import Runner, function_tool, testing
from pydantic_ai import messages as ai

from ledger import Ledger, TypedEvent
from ledger.adapters.bridge.conversation import CallsAsked, Prompted
from ledger.adapters.langgraph.events import Rewound, Value
from ledger.adapters.models import ScriptedModel
from ledger.adapters.openai_agents import LedgerSession
from ledger.adapters.pydantic_ai.dumps import dump
from ledger.adapters.ui.drawing import Drawing
from ledger.adapters.ui.run_page import VIEWS
from ledger.agent import Agent, Reply
from tests.adapters.ui import stores
from tests.adapters.ui.site import on_sqlite
from tests.support.command import ledger_command
from tests.support.script import DONE, call

SAID = [
    ("user", ["Book it."]),
    ("assistant", ["At once.", '→ charge(order="7")']),
    ("tool", ["Charged."]),
]


def read(tmp_path, *messages):
    with Ledger(tmp_path / "agent.db") as ledger, ledger.run("trip") as run:
        for each in messages:
            run.append(each)
        drawing = Drawing(ledger, "trip")
    turns = drawing.turns(len(drawing.events) - 1)
    captions = ["".join(line.caption) for line in drawing.lines[1:]]
    return [(each.role, each.parts) for each in turns], captions


def test_pydantic_ai(tmp_path):
    asked, replied, answered = dump(
        [
            ai.ModelRequest([ai.UserPromptPart("Book it.")]),
            ai.ModelResponse([ai.TextPart("At once."), ai.ToolCallPart("charge", {"order": "7"})]),
            ai.ModelRequest([ai.ToolReturnPart("charge", "Charged.")]),
        ]
    )
    said, captions = read(tmp_path, asked, replied, answered, {"amended": [answered]})
    assert said == SAID
    assert captions[:3] == ["user: Book it.", "assistant: At once.", "tool: Charged."]


def test_openai_agents(tmp_path):
    reply = [
        {"role": "assistant", "content": [{"type": "output_text", "text": "At once."}]},
        {"type": "function_call", "call_id": "1", "name": "charge", "arguments": '{"order": "7"}'},
        {"type": "function_call_output", "call_id": "1", "output": "Charged."},
    ]
    said, captions = read(tmp_path, {"role": "user", "content": "Book it."}, reply)
    assert said == SAID
    assert captions == ["user: Book it.", "assistant: At once."]


def test_any_other_shape_is_shown_as_it_was_logged(tmp_path):
    odd = [None, [], {"parts": []}, {"parts": [1], "kind": "request"}, {"amended": 1}, [1, 2]]
    said, _ = read(tmp_path, *odd)
    assert said == [("message", [each]) for each in odd]


def test_the_adapters_bookkeeping_is_not_drawn(tmp_path):
    with Ledger(tmp_path / "agent.db") as ledger, ledger.run("trip") as run:
        run.log(Prompted(), CallsAsked(calls=[("1", "charge")]), Rewound(head=0))
        run.log(Value(number=0, type="json", tree="A user's text.", texts=[]))
        kinds = [line.event.kind for line in Drawing(ledger, "trip").lines]
    assert kinds == ["started"]


def test_instructions_are_shown_once_and_again_when_they_change(tmp_path):
    def turn(rule):
        asking = ai.ModelRequest([ai.UserPromptPart("Go.")], instructions=rule)
        return dump([asking, ai.ModelResponse([ai.TextPart("Gone.")])])

    said, _ = read(tmp_path, *turn("Be brief."), *turn("Be brief."), *turn("Be kind."))
    assert [(at, parts) for at, (role, parts) in enumerate(said) if role == "instructions"] == [
        (0, ["Be brief."]),
        (5, ["Be kind."]),
    ]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            ("thinking", ["Hm."]),
        ),
        (
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "name": "f", "input": {"a": 1}}],
            },
            ("assistant", ["→ f(a=1)"]),
        ),
        (
            {"role": "user", "content": [{"type": "tool_result", "content": "Done."}]},
            ("tool", ["Done."]),
        ),
        (
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:…"}]},
            ("user", ["(image)"]),
        ),
        (
            {"type": "function_call", "name": "f", "arguments": "{not json"},
            ("assistant", ["→ f({not json)"]),
        ),
    ],
)
def test_a_providers_blocks_are_words(tmp_path, message, shown):
    assert read(tmp_path, message)[0] == [shown]


@pytest.mark.parametrize("sources", [["terms.pdf"], [], [[1, 2]], None])
def test_a_message_with_sources_has_its_line(tmp_path, sources):
    message = {"role": "assistant", "content": "In 30 days.", "sources": sources}
    assert read(tmp_path, message)[1] == ["assistant: In 30 days."]


@on_sqlite
def test_at_an_openai_agents_effect_the_call_comes_first_and_the_result_not_yet(ledger):
    def pay(order: str) -> str:
        return "Paid."

    asking = [testing.function_call("pay", {"order": "7"}, call_id="1")]
    model = testing.ScriptedModel([asking, [testing.assistant_message("Done.")]])
    agent = OpenAIAgent(name="desk", model=model, tools=[function_tool(pay)])

    async def turn():
        async with LedgerSession(ledger, "trip") as session:
            await Runner.run(session.wrap(agent), "Pay.", **session.options())

    asyncio.run(turn())
    drawing, [effect] = Drawing(ledger, "trip"), ledger.effects()
    then = [("user", ["Pay."]), ("assistant", ['→ pay(order="7")']), ("effect", [])]
    assert [each[1:3] for each in drawing.turns(effect.offset)] == then
    end = [("tool", ["Paid."]), ("assistant", ["Done."])]
    assert [each[1:3] for each in drawing.turns(len(drawing.events) - 1)] == then + end


@on_sqlite
def test_the_loops_own_messages_have_no_line_and_what_is_for_the_provider_is_nowhere(
    where, ledger, site
):
    thinking = Reply(calls=[call("seats", flight="A")], native=[{"signature": "opaque"}])
    with ledger.run("trip") as run:
        Agent(ScriptedModel(thinking, DONE), instructions="Be brief.").run(run, "Find a seat.")
        run.append({"role": "assistant", "content": "", "turn": 9, "withheld": True})
        run.rewrite(run.context())
    drawing = Drawing(ledger, "trip")
    assert "opaque" in str(drawing.events)
    said = [each.caption for each in drawing.lines if each.event.kind == "appended"]
    assert ["".join(each) for each in said] == ["user: Find a seat."]
    assert "Be brief." in site.view("trip", view="conversation")
    pages = [site.html("/run", name="trip", at=each.offset) for each in drawing.events]
    pages += [site.html("/run", name="trip", view=each) for each in VIEWS]
    pages += [
        ledger_command(*each, "--db", where) for each in (["show", "trip"], ["diff", "trip", 0])
    ]
    assert [each for each in pages if "opaque" in each or "withheld" in each] == []


@on_sqlite
def test_a_fork_goes_on_from_its_parents_conversation(run, site):
    stores.say(run, "user", "Before the fork.")
    with run.fork("a") as fork:
        stores.say(fork, "assistant", "In the fork.")
    stores.say(run, "user", "After the fork.")
    said = site.view(fork.name, view="conversation")
    assert said.index("Before the fork.") < said.index("In the fork.")
    assert "After the fork." not in said


@on_sqlite
def test_each_message_sent_to_an_agent_has_its_line_and_its_bookkeeping_has_none(ledger, run):
    agent = Agent(ScriptedModel(DONE, DONE))
    for each in ("First.", "Second."):
        agent.send(run, each)
    lines = ["".join(each.caption) for each in Drawing(ledger, "trip").lines]
    assert [each for each in lines if each.startswith("user")] == ["user: First.", "user: Second."]
    assert [each for each in lines if "ledger.agent" in each] == []


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        ({"type": "redacted_thinking", "data": "c2VhbGVk"}, "(not disclosed)"),
        ({"type": "reasoning", "encrypted_content": "c2VhbGVk"}, "(not disclosed)"),
        ({"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "c2VhbGVk"}}, "Hm."),
    ],
)
def test_thinking_is_not_taken_for_the_reply(tmp_path, block, shown):
    reply = {"role": "assistant", "content": [block, {"type": "text", "text": "Done."}]}
    turns, captions = read(tmp_path, reply)
    assert turns == [("thinking", [shown]), ("assistant", ["Done."])]
    assert captions == ["assistant: Done."]


@on_sqlite
def test_an_applications_event_keeps_fields_named_like_the_ledgers_own(site, run):
    class Cited(TypedEvent, kind="test.cited"):
        sources: list[str]
        trace: str

    run.log(Cited(sources=["The atlas"], trace="From the index"))
    shown = site.view(run.name)
    assert "The atlas" in shown
    assert "From the index" in shown
