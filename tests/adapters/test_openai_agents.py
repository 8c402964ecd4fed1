"""The Agents SDK's own features, under the session. See also `test_conversation.py`."""

import asyncio
import sys
from types import SimpleNamespace

import pytest
from agents import (
    AgentHooks,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    GuardrailFunctionOutput,
    InputGuardrail,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    Session,
    SessionSettings,
    ShellTool,
    UserError,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServerStdio
from agents.run_config import ModelInputData
from agents.testing import assistant_message
from openai.types import responses

from ledger import InvalidTool, Ledger, NotAllowed, Settings
from ledger.adapters.openai_agents import LedgerSession, declare
from tests.support.frameworks import OpenAIAgents

PAY = ("charge", {"cents": 5})
MAIL = ("send_mail", {"subject": "Booked"})
BACK = ("backtrack", {"to": "start", "reason": "Sold out."})


@pytest.fixture
def ledger(tmp_path):
    tools = [declare("send_mail", outbox=True)]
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
def saw():
    return []


@pytest.fixture
def charge(saw):
    def charge(cents: int) -> str:
        saw.append(cents)
        return "receipt"

    return charge


@pytest.fixture
def run(fake, session):
    def drive(agent, prompt="Book.", config=None, **options):
        return asyncio.run(fake.drive(session, session.wrap(agent), prompt, config, **options))

    return drive


def statuses(ledger):
    return [each.status for each in ledger.effects()]


def test_it_is_a_session(session):
    async def main():
        items = [{"role": "user", "content": text} for text in "abc"]
        assert await session.pop_item() is None
        await session.add_items(items[:2])
        await session.add_items([])
        await session.add_items(items[2:])
        for limit, expected in [(None, items), (0, []), (2, items[1:]), (9, items)]:
            assert await session.get_items(limit) == expected
        assert [await session.pop_item(), await session.pop_item()] == [items[2], items[1]]
        assert await session.get_items() == items[:1]

    assert isinstance(session, Session)
    asyncio.run(main())


def test_popping_and_clearing_undo_nothing(run, fake, session, ledger, charge):
    ledger.register(declare("charge", undo=lambda: None))
    mailer = function_tool(charge, name_override="send_mail")
    run(fake.agent([PAY, ("send_mail", {"cents": 1}), "Paid."], [charge, mailer]))
    asyncio.run(session.pop_item())
    asyncio.run(session.clear_session())
    assert asyncio.run(session.get_items()) == []
    run(fake.agent(["Hello."]))
    assert statuses(ledger) == ["applied", "staged"]
    assert "Book." in fake.requests[-1]
    assert "Not settled yet:\n- send_mail" in fake.last


def test_the_attempt_is_logged_before_the_tool_runs(run, fake, ledger):
    def charge(cents: int) -> str:
        return statuses(ledger)[0].value

    run(fake.agent([PAY, "Paid."], [charge]))
    assert fake.requests[-1] == ["Book.", "running"]


def test_an_error_that_the_sdk_turns_into_text_is_a_doubt(run, fake, ledger, saw):
    @function_tool(failure_error_function=lambda ctx, error: "The bank is down.")
    def charge(cents: int) -> str:
        saw.append(cents)
        raise ConnectionError

    run(fake.agent([PAY, PAY, "Unsure."], [charge]))
    assert (saw, statuses(ledger)) == ([5], ["in_doubt"])
    _, doubted, refused = fake.requests[-1]
    assert doubted.startswith("The bank is down.\nin_doubt: It may or may not have happened.")
    assert refused.startswith("refused")


def test_an_error_that_ends_the_run_is_told_in_the_next(run, fake):
    @function_tool(failure_error_function=None)
    def charge(cents: int) -> str:
        raise ConnectionError

    with pytest.raises(UserError):
        run(fake.agent([PAY], [charge]))
    run(fake.agent(["Unsure."], [charge]), "Well?")
    assert 'charge({"cents": 5}): in_doubt' in fake.last


def test_a_timeout_is_a_doubt_and_the_model_hears_of_it(run, fake):
    @function_tool(timeout=0.5)
    async def charge(cents: int) -> str:
        await asyncio.Event().wait()

    run(fake.agent([PAY, "Unsure."], [charge]))
    assert 'charge({"cents": 5}): in_doubt' in fake.last


def test_bad_arguments_are_no_doubt(run, fake, ledger, charge, saw):
    run(fake.agent([("charge", {"cents": "x"}), ("charge", "{"), PAY, "Paid."], [charge]))
    assert (saw, statuses(ledger)) == ([5], ["failed", "applied"])


def test_a_delivery_gets_the_runs_context(run, fake, session, saw):
    def send_mail(ctx: RunContextWrapper[str], subject: str) -> None:
        saw.append((ctx.context, subject))

    run(fake.agent([MAIL, "Sent."], [send_mail]), context="smtp")
    assert saw == []
    session.run.commit()
    assert saw == [("smtp", "Booked")]


def test_a_rewind_holds_through_a_saved_state_and_a_handoff(fake, ledger, charge, saw):
    def post() -> str:
        return "posted"

    def agents(first, second):
        payer = fake.agent(second, [function_tool(charge, needs_approval=True)], name="payer")
        return fake.agent(first, [post], handoffs=[handoff(payer)])

    async def main():
        async with LedgerSession(ledger, "trip") as session:
            agent = agents([("post", {}), BACK, ("transfer_to_payer", {})], [PAY])
            saved = (await fake.drive(session, session.wrap(agent), "Book.")).to_state().to_string()
        assert saw == []
        async with LedgerSession(ledger, "trip") as session:
            agent = session.wrap(agents([], ["Paid."]))
            state = await RunState.from_string(agent, saved)
            state.approve(*state.get_interruptions())
            await fake.drive(session, agent, state)

    asyncio.run(main())
    assert [each.tool for each in ledger.effects()] == ["post", "charge"]
    assert fake.requests[-1] == [*fake.requests[-2], "receipt"]
    assert "posted" not in fake.requests[-1]
    assert fake.last.count("You backtracked") == 1


@pytest.mark.parametrize(("cents", "pauses"), [(5, False), (500, True), ("5", True)])
def test_an_approval_rule_decides_as_it_does_without_the_ledger(run, fake, charge, cents, pauses):
    async def is_large(ctx, args, id):
        return args["cents"] == 500

    def agent():
        tool = function_tool(charge, needs_approval=is_large)
        return fake.agent([("charge", {"cents": cents}), "Paid."], [tool])

    assert bool(asyncio.run(Runner.run(agent(), "Book.")).interruptions) == pauses
    assert bool(run(agent()).interruptions) == pauses


def test_a_handoff_filter_still_hides_and_handoffs_may_circle(run, fake, ledger, charge):
    payer = fake.agent([("charge", {"cents": 6}), BACK, "No."], [charge], name="payer")
    script = [PAY, ("transfer_to_payer", {})]
    booker = fake.agent(script, [charge], handoffs=[handoff(payer, input_filter=remove_all_tools)])
    payer.handoffs.append(booker)
    assert run(booker).last_agent.name == "payer"
    assert fake.requests[2:4] == [["Book."], ["Book.", "receipt"]]
    assert len(fake.requests[-1]) == 2
    assert [each.flagged for each in ledger.effects()] == [True, True]


def test_a_rewind_drops_only_the_abandoned_one_of_two_equal_messages(run, fake, charge):
    say = assistant_message("Paying.")
    script = [[say, PAY], ("checkpoint", {"label": "a"}), [say, ("charge", {"cents": 6})]]
    script += [
        ("backtrack", {"to": "a", "reason": "No."}),
        [say, ("charge", {"cents": 7})],
        "Paid.",
    ]
    run(agent := fake.agent(script, [charge]))
    sent = [item.get("role") or item["type"] for item in agent.model.last_call.input]
    assert sent == ["user", "assistant", "function_call", "function_call_output"] * 2


@pytest.mark.parametrize(("is_wrapped", "effects"), [(False, ["pay"]), (True, ["pay", "charge"])])
def test_an_agent_as_a_tool_keeps_its_own_conversation(
    run, fake, session, ledger, charge, is_wrapped, effects
):
    payer = fake.agent([PAY, "Paid."], [charge], name="payer")
    tool = (session.wrap(payer) if is_wrapped else payer).as_tool("pay", "Pay.")
    run(fake.agent([("pay", {"input": "Five."}), "Booked."], [tool]))
    assert fake.requests[2:] == [["Five.", "receipt"], ["Book.", "Paid."]]
    assert [each.tool for each in ledger.effects()] == effects


def test_an_agent_as_a_tool_goes_on_after_an_approval(run, fake, charge, saw):
    payer = fake.agent([PAY, "Paid."], [function_tool(charge, needs_approval=True)], name="payer")
    agent = fake.agent([("pay", {"input": "Five."}), "Booked."], [payer.as_tool("pay", "Pay.")])
    state = run(agent).to_state()
    state.approve(*state.get_interruptions())
    run(agent, state)
    assert (saw, fake.requests[-1]) == ([5], ["Book.", "Paid."])


def test_start_follows_the_prompt_while_a_guardrail_runs_beside_the_model(run, fake, charge):
    async def slow(ctx, agent, prompt):
        await asyncio.sleep(0.2)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    run(fake.agent([PAY, "Paid."], [charge]))
    script = [("charge", {"cents": 6}), BACK, "No."]
    run(fake.agent(script, [charge], input_guardrails=[InputGuardrail(slow)]), "Another.")
    run(fake.agent(["Yes."]), "Done?")
    assert fake.requests[-1][:3] == ["Book.", "receipt", "Another."]
    assert len(fake.requests[-1]) == 5


def test_the_users_hooks_filter_and_limit_still_apply(run, fake, charge, saw):
    class Hooks(AgentHooks):
        async def on_tool_start(self, context, agent, tool):
            saw.append(tool.name)

        async def on_llm_end(self, context, agent, response):
            saw.append("reply")

    def remind(data):
        return ModelInputData([*data.model_data.input, {"role": "user", "content": "Hurry."}], None)

    run(fake.agent([PAY, "Paid."], [charge], hooks=Hooks()))
    assert saw == ["reply", "charge", 5, "reply"]
    config = RunConfig(call_model_input_filter=remind, session_settings=SessionSettings(limit=1))
    run(fake.agent(["Yes."]), "Done?", config)
    assert fake.requests[-1] == ["Done?", "Hurry."]


@pytest.mark.parametrize("fake", [False], indirect=True)  # The fake cannot stream these calls.
def test_shell_patch_and_custom_tools_are_logged(run, fake, ledger):
    def edit(operation):
        return "patched"

    editor = SimpleNamespace(create_file=edit, update_file=edit, delete_file=edit)
    tools = [
        ShellTool(lambda request: "listed"),
        ApplyPatchTool(editor),
        CustomTool("query", "Query.", lambda ctx, text: "queried"),
    ]
    calls = [
        responses.ResponseFunctionShellToolCall(
            type="shell_call", id="1", call_id="a", status="completed", action={"commands": ["ls"]}
        ),
        responses.ResponseApplyPatchToolCall(
            type="apply_patch_call",
            id="2",
            call_id="b",
            status="completed",
            operation={"type": "delete_file", "path": "old.txt"},
        ),
        responses.ResponseCustomToolCall(
            type="custom_tool_call", call_id="c", name="query", input="1"
        ),
    ]
    run(fake.agent([*([each] for each in calls), BACK, "No."], tools))
    assert [(each.tool, each.result, each.flagged) for each in ledger.effects()] == [
        ("shell", "listed", True),
        ("apply_patch", "patched", True),
        ("query", "queried", True),
    ]
    assert len(fake.requests[-1]) == 2


def test_an_mcp_servers_tools_are_logged(ledger, tmp_path):
    (server := tmp_path / "server.py").write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('bank')\n"
        "server.tool('charge')(lambda cents: f'receipt-{cents}')\n"
        "server.run()\n"
    )
    fake = OpenAIAgents(ledger)

    async def main():
        command = {"command": sys.executable, "args": [str(server)]}
        bank = MCPServerStdio(command, client_session_timeout_seconds=60)
        async with bank, LedgerSession(ledger, "trip") as session:
            agent = fake.agent([("charge", {"cents": "5"}), "Paid."], mcp_servers=[bank])
            await fake.drive(session, session.wrap(agent), "Book.")

    asyncio.run(main())
    assert statuses(ledger) == ["applied"]
    assert "receipt-5" in fake.last


@pytest.mark.parametrize("forgotten", ["wrap", "session", "run_config"])
def test_a_forgotten_argument_is_named_before_any_tool_runs(
    ledger, session, charge, saw, forgotten
):
    agent = OpenAIAgents(ledger).agent([PAY], [charge])
    options = {"session": session, "run_config": session.config(), forgotten: None}
    agent = session.wrap(agent) if options.pop("wrap", True) else agent
    with pytest.raises(NotAllowed, match=r"Use Runner.run\(session.wrap\(agent\)"):
        asyncio.run(Runner.run(agent, "Book.", **options))
    assert saw == []


def test_a_tool_that_cannot_be_offered_is_named(run, fake, charge):
    with pytest.raises(InvalidTool, match="'checkpoint', and so does the agent 'booker'"):
        run(fake.agent([], [function_tool(charge, name_override="checkpoint")]))
    with pytest.raises(InvalidTool, match="cannot log what a ComputerTool does"):
        run(fake.agent([], [ComputerTool(object())]))
