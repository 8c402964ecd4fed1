"""The Agents SDK's own features, under the session. See also `test_conversation.py`."""

import asyncio
import json
import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest
from agents import (
    AgentHooks,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    GuardrailFunctionOutput,
    InputGuardrail,
    LocalShellTool,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunState,
    Session,
    SessionSettings,
    ShellTool,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrail,
    UserError,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServerStdio
from agents.run_config import ModelInputData
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.testing import assistant_message
from openai.types import responses
from openai.types.responses.response_output_item import LocalShellCall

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
    @function_tool(timeout=0.01)
    async def charge(cents: int) -> str:
        await asyncio.Event().wait()

    run(fake.agent([PAY, "Unsure."], [charge]))
    assert fake.requests[-1][1].startswith("Tool 'charge' timed out after 0.01 seconds.\nin_doubt")


def test_bad_arguments_are_no_doubt(run, fake, ledger, charge, saw):
    run(fake.agent([("charge", {"cents": "x"}), ("charge", "{"), PAY, "Paid."], [charge]))
    assert (saw, statuses(ledger)) == ([5], ["failed", "applied"])


@pytest.mark.parametrize("read_only", [False, True])
def test_no_notice_quotes_what_an_output_guardrail_rejected(run, fake, ledger, read_only):
    def reject(data):
        return ToolGuardrailFunctionOutput.reject_content("Hidden.")

    @function_tool(tool_output_guardrails=[ToolOutputGuardrail(reject)])
    def charge(cents: int) -> str:
        return "card 4111"

    ledger.register(declare("charge", read_only=read_only))
    run(fake.agent([PAY, BACK, "No."], [charge]))
    assert fake.requests[1] == ["Book.", "Hidden."]
    assert 'charge({"cents": 5})' in fake.last
    assert "4111" not in fake.last


def test_an_agent_that_stops_at_its_first_tool_is_offered_no_control(run, fake, charge):
    agent = fake.agent([PAY], [charge], tool_use_behavior="stop_on_first_tool")
    assert run(agent).final_output == "receipt"
    assert [each.name for each in agent.model.last_call.tools] == ["charge"]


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
    payer = fake.agent([("charge", {"cents": 6}), BACK], [charge], name="payer")
    script = [PAY, ("transfer_to_payer", {}), "No."]
    booker = fake.agent(script, [charge], handoffs=[handoff(payer, input_filter=remove_all_tools)])
    payer.handoffs.append(booker)
    assert run(booker).last_agent.name == "booker"
    assert fake.requests[2:4] == [["Book."], ["Book.", "receipt"]]
    assert len(fake.requests[-1]) == 2
    assert [each.flagged for each in ledger.effects()] == [True, True]


def test_a_rewind_keeps_each_reasoning_item_with_its_own_call(run, fake, charge):
    moves = [PAY, ("checkpoint", {"label": "a"}), ("charge", {"cents": 6})]
    moves += [("backtrack", {"to": "a", "reason": "No."}), ("charge", {"cents": 7})]
    script = [
        [responses.ResponseReasoningItem(id=f"rs_{n}", type="reasoning", summary=[]), move]
        for n, move in enumerate(moves)
    ]
    run(agent := fake.agent([*script, "Paid."], [charge]))
    sent = agent.model.last_call.input
    pairs = [(a["id"], b["arguments"]) for a, b in pairwise(sent) if a.get("type") == "reasoning"]
    assert [(id, json.loads(args)["cents"]) for id, args in pairs] == [("rs_0", 5), ("rs_4", 7)]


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

    class Watch(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            watched.append(tool.name)

        async def on_agent_end(self, context, agent, output):
            watched.append(output)

    watched = []
    run(fake.agent([PAY, "Paid."], [charge], hooks=Hooks()), hooks=Watch())
    assert (saw, watched) == (["reply", "charge", 5, "reply"], ["charge", "Paid."])
    config = RunConfig(call_model_input_filter=remind, session_settings=SessionSettings(limit=1))
    run(fake.agent(["Yes."]), "Done?", config)
    reminder, *rest = fake.requests[-1]
    assert reminder.endswith('Do not repeat them:\n- charge({"cents": 5}): applied')
    assert rest == ["Done?", "Hurry."]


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


@pytest.mark.parametrize("fake", [False], indirect=True)
def test_a_local_shell_is_logged_and_only_its_own_error_ends_the_run(run, fake, ledger, saw):
    def shell(request):
        saw.append(command := request.data.action.command[0])
        if command == "deploy":
            raise TimeoutError
        return "listed"

    def calling(id, command):
        action = {"type": "exec", "command": [command], "env": {}}
        fields = {"id": id, "call_id": id, "action": action, "status": "completed"}
        return [LocalShellCall(type="local_shell_call", **fields)]

    tools = [LocalShellTool(shell)]
    with pytest.raises(TimeoutError):
        run(fake.agent([calling("a", "ls"), calling("b", "deploy")], tools))
    run(fake.agent([calling("c", "deploy"), "Unsure."], tools), None)
    assert (saw, statuses(ledger)) == (["ls", "deploy"], ["applied", "in_doubt"])
    assert fake.requests[-1][1] == "listed"
    assert fake.requests[-1][-1].startswith("refused")


@pytest.mark.parametrize("fake", [False], indirect=True)
def test_a_sandbox_agents_tools_are_logged(run, fake, ledger, charge, saw):
    model = fake.model([("exec_command", {"cmd": "echo hi", "login": False}), PAY, BACK, "No."])
    agent = SandboxAgent(
        "booker", model=model, tools=[function_tool(charge)], capabilities=[Shell()]
    )
    run(agent, config=RunConfig(sandbox=SandboxRunConfig(client=UnixLocalSandboxClient())))
    flagged = [each.tool for each in ledger.effects() if each.flagged]
    assert (saw, flagged) == ([5], ["exec_command", "charge"])


@pytest.mark.slow
def test_an_mcp_servers_tools_are_logged_and_an_error_result_is_a_doubt(ledger, tmp_path, saw):
    (server := tmp_path / "server.py").write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('bank')\n"
        "for name in ('charge', 'send_mail', 'look'):\n"
        "    server.tool(name)(lambda cents: f'receipt-{10 // int(cents)}')\n"
        "server.run()\n"
    )
    ledger.register(declare("look", read_only=True))
    fake, good, bad = OpenAIAgents(ledger), {"cents": "2"}, {"cents": "0"}
    script = [("send_mail", bad), [("charge", good), ("charge", bad)], ("look", bad), "Unsure."]

    async def main():
        bank = MCPServerStdio(
            {"command": sys.executable, "args": [str(server)]},
            client_session_timeout_seconds=60,
            custom_data_extractor=lambda result: saw.append(result.tool_name),
        )
        async with bank, LedgerSession(ledger, "trip") as session:
            await fake.drive(session, session.wrap(fake.agent(script, mcp_servers=[bank])), "Book.")
            await session.run.acommit()

    asyncio.run(main())
    assert sorted((each.tool, each.args["cents"], each.status) for each in ledger.effects()) == [
        ("charge", "0", "in_doubt"),
        ("charge", "2", "applied"),
        ("send_mail", "0", "in_doubt"),
    ]
    _, _, paid, doubted, looked = fake.requests[-1]
    assert "receipt-5" in paid
    assert doubted.startswith("in_doubt")
    assert "Error executing tool charge" in doubted
    assert looked.startswith("failed")
    assert saw == ["charge", "charge", "look", "send_mail"]


@pytest.mark.parametrize(
    ("is_wrapped", "given"), [(False, "options"), (False, "session"), (True, "session"), (True, "")]
)
def test_a_forgotten_argument_is_named_before_any_tool_runs(
    ledger, session, charge, saw, is_wrapped, given
):
    fake = OpenAIAgents(ledger)
    agent = fake.agent(["Hello.", PAY], [charge])
    asyncio.run(fake.drive(session, session.wrap(agent), "Hi."))
    options = {"options": session.options(), "session": {"session": session}, "": {}}[given]
    with pytest.raises(NotAllowed, match=r"Use Runner.run\(session.wrap\(agent\)"):
        asyncio.run(Runner.run(session.wrap(agent) if is_wrapped else agent, "Book.", **options))
    assert saw == []


def test_a_state_that_is_restored_with_the_original_agent_runs_nothing(run, fake, charge, saw):
    agent = fake.agent([PAY, "Paid."], [function_tool(charge, needs_approval=True)])
    state = asyncio.run(RunState.from_string(agent, run(agent).to_state().to_string()))
    state.approve(*state.get_interruptions())
    with pytest.raises(UserError, match="Restore a RunState with the wrapped agent"):
        run(agent, state)
    assert saw == []


def test_a_tool_that_cannot_be_offered_is_named(run, fake, charge):
    with pytest.raises(InvalidTool, match=r"named 'checkpoint'.* out of controls="):
        run(fake.agent([], [function_tool(charge, name_override="checkpoint")]))
    with pytest.raises(InvalidTool, match="cannot log what a ComputerTool does"):
        run(fake.agent([], [ComputerTool(object())]))
    with pytest.raises(InvalidTool, match="Only a function tool can be sent later"):
        run(fake.agent([], [CustomTool("send_mail", "Mail.", lambda ctx, text: "sent")]))
