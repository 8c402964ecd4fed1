"""Erasure, purging and compaction under pydantic-ai and the OpenAI Agents SDK."""

import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from agents import (
    OpenAIResponsesCompactionSession,
    RunConfig,
    Runner,
    RunState,
    SessionSettings,
    function_tool,
)
from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.capabilities import ProcessHistory

from ledger import Ledger
from ledger.adapters.bridge.gaps import ERASED_RESULT
from ledger.adapters.openai_agents import LedgerSession
from ledger.adapters.pydantic_ai import LedgerCapability
from tests.support.frameworks import OpenAIAgents, PydanticAI

ORDERS = [f"order-{n:02}" for n in range(32)]


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "agent.db") as ledger:
        yield ledger
        assert ledger.verify().problems == []


@pytest.fixture(params=[PydanticAI, OpenAIAgents])
def fake(request, ledger):
    return request.param(ledger)


@pytest.fixture
def saw():
    return []


@pytest.fixture
def charge(saw):
    def charge(order: str) -> str:
        saw.append(order)
        return "Zoë has paid."

    return charge


def paying(order):
    return "charge", {"order": order}


def kept(ledger):
    return ledger.purge(datetime.now(UTC) + timedelta(days=1), dry_run=True).kept.get("trip")


# Erasure.


def test_erased_turns_do_not_have_an_earlier_one_made_again(fake, ledger, charge, saw):
    fake.ask("Book.", [paying("a"), paying("Zoë"), "Zoë is booked."], [charge])
    ledger.erase(containing="Zoë")
    fake.ask(None, ["Booked."], [charge])
    assert saw == ["a", "Zoë"]
    assert "Zoë" not in fake.last
    assert '- charge({"order": "a"}): applied\n- charge(…): applied' in fake.last
    fake.ask("Another.", [paying("b"), "Booked."], [charge])
    assert (saw[2:], fake.last.count("no longer in the conversation")) == (["b"], 1)
    assert kept(ledger) is None


def test_a_finished_conversation_does_not_look_paused_once_erased(fake, ledger, charge):
    fake.ask("Book.", [paying("a"), "Zoë is booked."], [charge])
    ledger.erase(containing="Zoë")
    assert kept(ledger) is None


def test_a_name_that_only_the_framework_has_in_its_fields_erases_nothing(fake, ledger, charge):
    fake.ask("Book.", [paying("x"), "Booked."], [charge])
    for name in ("Ann", "Art", "Usa", "Stan", "Tim", f"{datetime.now(UTC):%Y-%m-%d}"):
        assert ledger.erase(containing=name).events == {}, name


def test_calls_whose_results_went_with_anothers_are_not_said_to_be_interrupted(ledger, charge):
    with pytest.raises(KeyError):
        (fake := PydanticAI(ledger)).ask(
            "Book.", [[paying("a"), paying("b")], KeyError()], [charge]
        )
    ledger.erase(containing="Zoë")
    for prompt in ("And now?", "And then?"):
        fake.ask(prompt, ["Booked."], [charge])
        assert (fake.last.count(ERASED_RESULT), "interrupted" in fake.last) == (2, False)


@pytest.mark.parametrize("text", ["order-7", "Zoë"], ids=["the call", "its result"])
def test_a_rewritten_conversation_keeps_calls_and_results_paired(fake, ledger, charge, text):
    fake.ask("Book.", [paying("order-7"), "Booked."], [charge])
    with ledger.run("trip") as run:
        listed = (each if isinstance(each, list) else [each] for each in run.context())
        run.rewrite([item for each in listed for item in each])
    ledger.erase(containing=text)
    fake.ask("And now?", ["Nothing."], [charge])  # Its model refuses what is not paired.
    assert "- charge(" in fake.last
    assert text not in fake.last
    assert "interrupted" not in fake.last


def test_the_system_prompt_outlives_the_erasure_of_the_first_message(ledger):
    agent = Agent(
        PydanticAI(ledger).model(["Yes."] * 3),
        system_prompt="Never refund over $50.",
        capabilities=[LedgerCapability(ledger, "trip")],
    )
    asyncio.run(agent.run("I am Zelda."))
    ledger.erase(containing="Zelda")
    for _ in range(2):
        parts = [e for each in asyncio.run(agent.run("Well?")).all_messages() for e in each.parts]
        assert [e.content for e in parts if e.part_kind == "system-prompt"] == [parts[0].content]
    assert parts[0].content == "Never refund over $50."


@pytest.mark.parametrize("prompt", ["Hello.", "I am Zelda."], ids=["the last", "every message"])
def test_a_client_that_sends_its_history_back_does_not_log_the_erased_text_again(ledger, prompt):
    model = (fake := PydanticAI(ledger)).model(["Hello, Zelda.", "Yes."])
    agent = Agent(model, capabilities=[LedgerCapability(ledger, "trip")])
    history = asyncio.run(agent.run(prompt)).all_messages()
    ledger.erase(containing="Zelda")
    asyncio.run(agent.run("Well?", message_history=history))
    assert ("Zelda" in str(ledger.events("trip")), fake.requests[-1][-1]) == (False, "Well?")


def test_an_erased_turn_does_not_give_its_call_ids_to_the_next(ledger, charge, saw):
    (fake := PydanticAI(ledger)).ask("Book.", [paying("a"), "Booked."], [charge])
    [turn] = ledger.iter_events("trip", kinds=["ledger.conversation.replied"])
    ledger.erase("trip", turn.offset)
    fake.ask("Another.", [paying("b"), "Booked."], [charge])
    assert saw == ["a", "b"]


def test_an_approval_can_still_be_given_when_the_result_beside_it_was_erased(ledger, charge, saw):
    def post() -> str:
        saw.append("post")
        return "Seen by Carl."

    agent = Agent(
        PydanticAI(ledger).model([[paying("a"), ("post", {})], "Booked."]),
        tools=[Tool(charge, requires_approval=True), post],
        capabilities=[LedgerCapability(ledger, "trip")],
        output_type=[str, DeferredToolRequests],
    )
    paused = asyncio.run(agent.run("Book.")).output
    ledger.erase(containing="Carl")
    assert "wait for an approval" in kept(ledger)
    asyncio.run(agent.run(deferred_tool_results=paused.build_results(approve_all=True)))
    assert saw == ["post", "a"]


# Purging.


@pytest.mark.parametrize("beside", [[], [("look", {})]], ids=["alone", "beside another"])
def test_a_pydantic_run_that_awaits_approval_is_not_purged(ledger, charge, saw, beside):
    def look() -> str:
        return "the shelf"

    agent = Agent(
        PydanticAI(ledger).model([[paying("a"), *beside], "Booked."]),
        tools=[Tool(charge, requires_approval=True), look],
        capabilities=[LedgerCapability(ledger, "trip")],
        output_type=[str, DeferredToolRequests],
    )
    paused = asyncio.run(agent.run("Book.")).output
    assert "wait for an approval" in kept(ledger)
    asyncio.run(agent.run(deferred_tool_results=paused.build_results(approve_all=True)))
    assert (saw, kept(ledger)) == (["a"], None)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("verdict", ["approve", "reject"])
def test_an_openai_run_that_awaits_approval_is_not_purged(ledger, charge, stream, verdict):
    fake, tool = OpenAIAgents(ledger, stream=stream), function_tool(charge, needs_approval=True)

    async def drive(script, saved=None):
        async with LedgerSession(ledger, "trip") as session:
            agent, given = session.wrap(fake.agent(script, [tool])), "Book."
            if saved:
                given = await RunState.from_string(agent, saved)
                getattr(given, verdict)(*given.get_interruptions())
            return (await fake.drive(session, agent, given)).to_state().to_string()

    saved = asyncio.run(drive([paying("a")]))
    assert "wait for an approval" in kept(ledger)
    asyncio.run(drive(["Done."], saved))
    assert kept(ledger) is None


def test_a_conversation_that_ended_or_backtracked_or_lost_its_model_is_purged(fake, ledger, charge):
    back = "backtrack", {"to": "start", "reason": "Sold out."}
    fake.ask("Look.", [("checkpoint", {"label": "a"}), back, "No."])
    assert kept(ledger) is None
    with pytest.raises(ConnectionError):
        fake.ask("Book.", [paying("a"), ConnectionError()], [charge])
    assert kept(ledger) is None


# Compaction.


def check_told(requests):
    for turn, request in enumerate(requests):
        assert all(each in "".join(request) for each in ORDERS[max(turn - 20, 0) : turn])
    sizes = [len("".join(each)) for each in requests]
    assert max(sizes[28:]) < max(sizes[:28]) + 20


def echo(order: str) -> str:
    return order


def window(messages):
    return [messages[0], *messages[1:][-4:]]


def without_old_calls(messages):
    """It keeps every user's message, as notices seem to be."""
    old = [each for each in messages[:-2] if each.kind == "request"]
    for each in old:
        each.parts = [part for part in each.parts if part.part_kind == "user-prompt"]
    return [*(each for each in old if each.parts), *messages[-2:]]


@pytest.mark.parametrize("processor", [window, without_old_calls])
def test_after_a_history_processor_the_model_is_told_what_was_sent(ledger, processor):
    fake = PydanticAI(ledger)
    model = fake.model([*(("echo", {"order": each}) for each in ORDERS), "Done."])
    capabilities = [LedgerCapability(ledger, "trip"), ProcessHistory(processor)]
    asyncio.run(Agent(model, tools=[echo], capabilities=capabilities).run("Book."))
    check_told(fake.requests)


class Compactor:
    """Answers as the provider does: with the user's messages, and a summary that is opaque."""

    def __init__(self):
        self.responses = self

    async def compact(self, *, input, **options):
        said = [each for each in input if each.get("role") == "user"]
        summary = {"type": "compaction", "id": "cmp", "encrypted_content": "opaque"}
        return SimpleNamespace(
            output=[*said[:1], *(e for e in said if "Ledger" in str(e)), summary], usage=None
        )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["clear", "pop", "limit", "compact"])
def test_after_a_session_is_cut_the_model_is_told_what_was_sent(ledger, how):
    fake = OpenAIAgents(ledger)
    config = RunConfig(session_settings=SessionSettings(limit=4 if how == "limit" else None))

    async def main():
        async with LedgerSession(ledger, "trip") as session:
            for each in ORDERS:
                agent = session.wrap(fake.agent([("echo", {"order": each}), "Done."], [echo]))
                await Runner.run(agent, "Book.", **(options := session.options(run_config=config)))
                if how == "clear":
                    await session.clear_session()
                while how == "pop" and (await session.pop_item()).get("content") != "Book.":
                    pass
                if how == "compact":
                    compacting = OpenAIResponsesCompactionSession(
                        "trip", options["session"], client=Compactor(), compaction_mode="input"
                    )
                    await compacting.run_compaction({"force": True})

    asyncio.run(main())
    check_told(fake.requests[::2])
