"""Turns of the Agents SDK that are blocked, handed off, sent back or partly hosted."""

import asyncio
from contextlib import suppress

import pytest
from agents import (
    AgentsException,
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    OutputGuardrail,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunState,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolTimeoutError,
    function_tool,
)
from agents.testing import assistant_message
from openai.types.responses.response_output_item import McpCall
from pydantic import BaseModel

from ledger import Ledger, Settings
from ledger.adapters.openai_agents import LedgerSession, declare
from tests.support.frameworks import OpenAIAgents

PAY = ("charge", {"cents": 5})
BACK = ("backtrack", {"to": "start", "reason": "Sold out."})
TRIPPED = GuardrailFunctionOutput(None, tripwire_triggered=True)
NO_OUTPUT = OutputGuardrail(lambda ctx, agent, output: TRIPPED, name="no_promises")


def mail(subject):
    return ("send_mail", {"subject": subject})


def send_mail(subject: str) -> None:
    pass


def charge(cents: int) -> str:
    return "receipt"


@pytest.fixture
def ledger(tmp_path):
    tools = [declare("send_mail", outbox=True), declare("refund", approval=True)]
    with Ledger(tmp_path / "agent.db", tools, settings=Settings(backoff_seconds=0)) as ledger:
        yield ledger


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def fake(request, ledger):
    return OpenAIAgents(ledger, stream=request.param)


@pytest.fixture
def session(ledger):
    with LedgerSession(ledger, "trip") as session:
        yield session


@pytest.fixture
def run(fake, session):
    def drive(agent, prompt="Book.", config=None):
        return asyncio.run(fake.drive(session, session.wrap(agent), prompt, config))

    return drive


def statuses(ledger):
    return [each.status for each in ledger.effects()]


@pytest.mark.parametrize("in_config", [False, True])
@pytest.mark.parametrize("prompt", ["More.", None])
def test_an_output_guardrail_discards_what_its_turn_left_unsent(
    run, fake, ledger, in_config, prompt
):
    tools = [send_mail, charge, function_tool(charge, name_override="refund")]
    run(fake.agent([mail("kept"), "Staged."], tools))
    script = [mail("free"), PAY, ("refund", {"cents": 5}), "It is free."]
    own, config = ([], [NO_OUTPUT]) if in_config else ([NO_OUTPUT], [])
    agent = fake.agent(script, tools, output_guardrails=own)
    with pytest.raises(OutputGuardrailTripwireTriggered):
        run(agent, prompt, RunConfig(output_guardrails=config))
    run(fake.agent([mail("later"), "Staged."], tools))
    assert statuses(ledger) == ["staged", "discarded", "applied", "discarded", "staged"]
    assert 'send_mail({"subject": "free"}): discarded' in fake.last


def test_an_input_guardrail_discards_what_was_staged_while_it_ran(run, fake, ledger):
    async def slow(ctx, agent, prompt):
        for _ in range(30):  # A streamed run makes no call before the verdict.
            if len(await ledger.aeffects()) == 1:
                await asyncio.sleep(0.01)
        return TRIPPED

    run(fake.agent([mail("kept"), "Staged."], [send_mail]))
    with pytest.raises(InputGuardrailTripwireTriggered):
        run(fake.agent([mail("b"), "No."], [send_mail], input_guardrails=[InputGuardrail(slow)]))
    assert statuses(ledger) in (["staged"], ["staged", "discarded"])
    assert len(statuses(ledger)) == 2 or fake.stream


@pytest.mark.parametrize("parallel", [False, True])
def test_an_input_guardrail_spares_an_earlier_turn_that_did_not_finish(run, fake, ledger, parallel):
    with pytest.raises(EOFError):
        run(fake.agent([mail("kept"), EOFError()], [send_mail]))
    guardrail = InputGuardrail(lambda ctx, agent, prompt: TRIPPED, run_in_parallel=parallel)
    with pytest.raises(InputGuardrailTripwireTriggered):
        run(fake.agent(["No."], input_guardrails=[guardrail]))
    assert statuses(ledger) == ["staged"]


def test_a_tools_guardrail_that_ends_the_run_blocks_the_turn(run, fake, ledger):
    guardrail = ToolInputGuardrail(lambda data: ToolGuardrailFunctionOutput.raise_exception())
    guarded = function_tool(charge, tool_input_guardrails=[guardrail])
    with pytest.raises(AgentsException, match="uardrail"):
        run(fake.agent([mail("a"), PAY], [send_mail, guarded]))
    assert statuses(ledger) == ["discarded"]


def test_a_turn_that_is_blocked_after_a_pause_is_discarded_whole(fake, ledger):
    async def turn(script, saved=None):
        tools = [send_mail, function_tool(charge, needs_approval=True)]
        async with LedgerSession(ledger, "trip") as session:
            agent = session.wrap(fake.agent(script, tools, output_guardrails=[NO_OUTPUT]))
            if state := saved and await RunState.from_string(agent, saved):
                state.approve(*state.get_interruptions())
            return (await fake.drive(session, agent, state or "Book.")).to_state().to_string()

    saved = asyncio.run(turn([mail("a"), PAY]))
    with pytest.raises(OutputGuardrailTripwireTriggered):
        asyncio.run(turn(["It is free."], saved))
    assert statuses(ledger) == ["discarded", "applied"]


def test_a_subagents_guardrail_discards_only_its_own_calls(run, fake, session, ledger):
    writer = fake.agent([mail("inner"), "Free."], [send_mail], output_guardrails=[NO_OUTPUT])
    tools = [send_mail, session.wrap(writer).as_tool("write", "Write.")]
    with suppress(OutputGuardrailTripwireTriggered):
        run(fake.agent([mail("outer"), ("write", {"input": "Go."}), "Done."], tools))
    assert [each.status for each in ledger.effects(tool="send_mail")] == ["staged", "discarded"]


def test_a_subagent_that_acted_before_its_pause_has_not_failed(run, fake, ledger):
    tools = [charge, function_tool(send_mail, name_override="post", needs_approval=True)]
    payer = fake.agent([PAY, ("post", {"subject": "Paid"})], tools, name="payer")
    paused = run(fake.agent([("pay", {"input": "Five."})], [payer.as_tool("pay", "Pay.")]))
    assert (len(paused.interruptions), statuses(ledger)) == (1, ["applied"])


@pytest.mark.parametrize(("to", "in_charge"), [("start", "a"), ("at b", "b"), ("at c", "c")])
def test_a_backtrack_past_a_handoff_restores_who_is_in_charge(run, fake, to, in_charge):
    def checkpoint(name):
        return ("checkpoint", {"label": f"at {name}"})

    mistake, back = (("backtrack", {"to": each, "reason": "No."}) for each in ("nowhere", to))
    c = fake.agent([checkpoint("c"), PAY, mistake, back, "c"], [charge], name="c")
    b = fake.agent([checkpoint("b"), ("transfer_to_c", {}), "b"], name="b", handoffs=[c])
    a = fake.agent([("transfer_to_b", {}), "a"], name="a", handoffs=[b])
    result = run(a)
    assert result.final_output == result.last_agent.name == in_charge
    assert "There is no checkpoint" in fake.requests[-2][-1]
    assert "You backtracked" in fake.requests[-1][-1]
    assert len(fake.requests[-1]) == {"a": 2, "b": 3, "c": 5}[in_charge]
    run(fake.agent(["Bye."]), "Thanks.")
    assert fake.requests[-1] == [*fake.requests[-2], "Thanks."]


def test_an_earlier_sessions_last_agent_backtracks_in_the_next(fake, ledger):
    async def turn(agent):
        async with LedgerSession(ledger, "trip") as session:
            return (await fake.drive(session, session.wrap(agent), "Book.")).last_agent

    payer = fake.agent(["Hello.", PAY, BACK, "No."], [charge], name="payer")
    last = asyncio.run(turn(fake.agent([("transfer_to_payer", {})], handoffs=[payer])))
    assert asyncio.run(turn(last)).name == "payer"
    assert "You backtracked" in fake.last


@pytest.mark.parametrize("whole", [False, True])
def test_a_client_may_send_the_conversation_back(run, fake, whole):
    first = run(fake.agent([PAY, "Paid."], [charge]), "Yes.")
    shown = [{"role": "user", "content": "Yes."}, {"role": "assistant", "content": "Paid."}]
    sent = [*(first.to_input_list() if whole else shown), {"role": "user", "content": "Yes."}]
    with pytest.raises(EOFError):
        run(fake.agent([EOFError()]), sent)
    run(fake.agent(["Done."]), sent)
    run(fake.agent(["Bye."]), "Bye.")
    assert fake.requests[-1] == ["Yes.", "receipt", "Yes.", "Bye."]


def test_a_timeout_keeps_its_settings_and_holds_for_a_delivery(run, fake, session, ledger):
    async def hang(subject: str) -> None:
        await asyncio.Event().wait()

    def timed(name, **options):
        return function_tool(hang, name_override=name, timeout=0.01, **options)

    tools = [
        timed("send_mail"),
        timed("soft", timeout_error_function=lambda ctx, error: "Too slow."),
        timed("hard", timeout_behavior="raise_exception"),
    ]
    with pytest.raises(ToolTimeoutError):
        run(fake.agent([mail("a"), ("soft", {"subject": ""}), ("hard", {"subject": ""})], tools))
    assert fake.requests[-1][-1].startswith("Too slow.\nin_doubt")
    session.run.commit()
    assert statuses(ledger) == ["in_doubt"] * 3


def test_a_staged_call_need_not_fit_its_tools_output_type(run, fake):
    class Receipt(BaseModel):
        id: int

    @function_tool(output_type=Receipt)
    def send_mail(subject: str) -> Receipt:
        return Receipt(id=1)

    run(fake.agent([mail("a"), "Staged."], [send_mail]))
    assert fake.requests[-1][-1].startswith("staged")


@pytest.mark.parametrize("fake", [False], indirect=True)  # The fake cannot stream these calls.
def test_a_hosted_mcp_call_is_observed(run, fake, ledger):
    def hosted(name, **ending):
        fields = {"server_label": "crm", "name": name, "arguments": '{"ticket": 7}'}
        return McpCall(type="mcp_call", id=f"mcp_{name}{len(ending)}", **fields, **ending)

    reopened = []
    ledger.register(
        declare("observed:crm/look", read_only=True),
        declare("observed:crm/close", undo=lambda ticket: reopened.append(ticket)),
    )
    first = [hosted("look", output="open"), hosted("close", output="closed"), PAY]
    broken = [hosted("merge", status="failed"), hosted("merge", status="incomplete", output="")]
    run(fake.agent([first, BACK, [*broken, assistant_message("Unsure.")]], [charge]))
    assert [(each.tool, each.status) for each in ledger.effects() if each.tool != "charge"] == [
        ("observed:crm/close", "undone"),
        *[("observed:crm/merge", "in_doubt")] * 2,
    ]
    assert reopened == [7]
