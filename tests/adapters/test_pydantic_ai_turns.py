"""Turns of pydantic-ai that are blocked, delegated, sent back or partly hosted."""

import asyncio
import json
from contextlib import nullcontext

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    ExternalToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolDefinition,
    UnexpectedModelBehavior,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import NativeToolCallPart, NativeToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from ledger import Ledger, Settings
from ledger.adapters.pydantic_ai import LedgerCapability, declare
from tests.support.frameworks import PydanticAI

PAY = ("charge", {"cents": 5})
MAIL = ("send_mail", {"subject": "Booked"})


def send_mail(subject: str) -> None:
    pass


def charge(cents: int) -> str:
    return "receipt"


class Blocked(Exception):
    pass


class ToolGuardrailError(Exception):
    pass


@pytest.fixture
def ledger(tmp_path):
    tools = [declare("send_mail", outbox=True)]
    with Ledger(tmp_path / "agent.db", tools, settings=Settings(backoff_seconds=0)) as ledger:
        yield ledger


@pytest.fixture
def fake(ledger):
    return PydanticAI(ledger)


@pytest.fixture
def make(fake, ledger):
    def agent(script, tools=(send_mail, charge), *, beside=(), **options):
        capabilities = [LedgerCapability(ledger, "trip"), *beside]
        return Agent(fake.model(script), tools=tools, capabilities=capabilities, **options)

    return agent


def run(agent, prompt="Book.", **options):
    return asyncio.run(agent.run(prompt, **options))


async def stream(agent):
    async with agent.run_stream("Book.") as result:
        await result.get_output()


def statuses(ledger):
    return [each.status for each in ledger.effects()]


def raising(error):
    async def hook(*args, **options):
        raise error

    return hook


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("hook", "error", "status"),
    [
        ("validator", Blocked, "discarded"),
        ("after_output_process", Blocked, "discarded"),
        ("after_run", Blocked, "discarded"),
        ("before_tool_execute", ToolGuardrailError, "discarded"),
        ("before_tool_execute", ConnectionError, "staged"),
    ],
)
def test_a_guardrail_discards_what_its_turn_staged(make, ledger, is_streamed, hook, error, status):
    class Guard(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            if hook == "before_tool_execute" and call.tool_name == "charge":
                raise error
            return args

    if hook.startswith("after"):
        setattr(Guard, hook, raising(error))
    run(make([MAIL, "Staged."]))
    agent = make([MAIL, PAY, "It is free."], beside=[Guard()])
    if hook == "validator":

        @agent.output_validator
        def refuse(output: str) -> str:
            raise error

    with pytest.raises(error):
        asyncio.run(stream(agent)) if is_streamed else run(agent)
    assert statuses(ledger)[:2] == ["staged", status]


@pytest.mark.parametrize(("second", "status"), [("Free.", "discarded"), ("Paid.", "staged")])
def test_a_rejected_answer_blocks_only_once_its_retries_are_used_up(make, ledger, second, status):
    agent = make([MAIL, "Free.", second])

    @agent.output_validator
    def no_promises(output: str) -> str:
        if output == "Free.":
            raise ModelRetry("Promise nothing.")
        return output

    with pytest.raises(UnexpectedModelBehavior) if second == "Free." else nullcontext():
        run(agent)
    assert statuses(ledger) == [status]


def test_an_output_function_that_fails_or_delegates_is_no_guardrail(make, ledger):
    async def finish(note: str) -> str:
        await make([PAY, "Paid."]).run("Pay.")
        raise ConnectionError

    with pytest.raises(ConnectionError):
        run(make([MAIL, ("final_result", {"note": ""})], output_type=finish))
    assert statuses(ledger) == ["staged", "applied"]


@pytest.mark.parametrize(
    ("is_logged", "acts", "expected"),
    [
        (True, True, ["partial", "applied", "applied"]),
        (False, True, ["partial", "applied"]),
        (True, False, ["failed", "applied"]),
        (False, False, ["failed", "applied"]),
    ],
)
def test_a_subagent_that_acted_before_a_pause_has_not_failed(
    make, fake, ledger, is_logged, acts, expected
):
    script = [PAY, "Paid."] if acts else ["Nothing to pay."]
    cashier = make(script) if is_logged else Agent(fake.model(script), tools=[charge])

    async def book(ctx: RunContext) -> str:
        if ctx.tool_call_approved:
            return "booked"
        await cashier.run("Pay.", usage=ctx.usage)
        raise ApprovalRequired

    agent = make([("book", {}), "Booked."], [book], output_type=[str, DeferredToolRequests])
    results = run(agent).output.build_results(approve_all=True)
    assert run(agent, None, deferred_tool_results=results).output == "Booked."
    assert (statuses(ledger), fake.requests[-1][1]) == (expected, "booked")


def test_a_timeout_is_a_doubt_even_if_a_retry_is_declared_harmless(make, fake, ledger):
    async def charge(cents: int) -> str:
        await asyncio.Event().wait()

    ledger.register(declare("charge", not_applied=ModelRetry))
    run(make([PAY, "Unsure."], [Tool(charge, timeout=0.01)]))
    assert statuses(ledger) == ["in_doubt"]
    assert "Timed out after 0.01 seconds" in fake.last


class Browser:
    """It keeps only the text that it shows, and sends that back with each message."""

    def __init__(self):
        self.shown = []

    def show(self, role, *parts):
        parts = [{"type": "text", "text": e} if isinstance(e, str) else e for e in parts]
        self.shown.append({"id": str(len(self.shown)), "role": role, "parts": parts})

    def post(self, agent, **options):
        body = json.dumps({"trigger": "submit-message", "id": "trip", "messages": self.shown})
        adapter = VercelAIAdapter(agent, VercelAIAdapter.build_run_input(body.encode()))

        async def answer():
            return [chunk async for chunk in adapter.run_stream(**options)]

        return "".join(each.delta for each in asyncio.run(answer()) if each.type == "text-delta")


def test_a_browser_sends_its_history_back_retries_and_regenerates(make, fake, ledger):
    browser, back = Browser(), ("backtrack", {"to": "start", "reason": "Sold out."})
    browser.show("user", "Yes.")
    browser.show("assistant", browser.post(make([MAIL, back, "No."])))
    browser.show("user", "Yes.")
    assert browser.post(make([PAY, EOFError()])) == ""
    assert browser.post(make(["Paid."])) == "Paid."
    first, notice, *rest = fake.requests[-1]
    assert (first, "You backtracked" in notice, rest) == ("Yes.", True, ["Yes.", "receipt"])

    assert browser.post(make(["It is paid."])) == "It is paid."
    assert fake.requests[-1][2:] == ["Yes.", "receipt", "Yes."]
    assert statuses(ledger) == ["discarded", "applied"]
    assert "rewritten" not in [each.kind for each in ledger.events("trip")]


def test_a_browser_answers_a_call_of_its_own_tool(make, fake):
    options = {"toolsets": [ExternalToolset([ToolDefinition(name="locate")])]}
    agent = make([("locate", {}), "Hi."], output_type=[str, DeferredToolRequests], **options)
    browser = Browser()
    browser.show("user", "Where am I?")
    browser.post(agent)
    call = {"type": "tool-locate", "toolCallId": "call_0", "state": "output-available"}
    browser.show("assistant", call | {"input": {}, "output": "Bergen"})
    assert browser.post(agent) == "Hi."
    assert fake.requests[-1] == ["Where am I?", "Bergen"]


def test_a_hosted_mcp_call_is_observed(ledger):
    def hosted(id, content, action="call_tool"):
        args = {"action": action, "tool_name": "close", "tool_args": {"ticket": id}}
        name = "mcp_server:crm"
        return [NativeToolCallPart(name, args, id), NativeToolReturnPart(name, content, id)]

    replies = [
        [*hosted("0", {}, "list_tools"), *hosted("1", {"output": "ok"}), ToolCallPart(*MAIL)],
        [ToolCallPart("backtrack", {"to": "start", "reason": "No."})],
        [*hosted("2", {"is_error": True}), TextPart("Unsure.")],
    ]
    model = FunctionModel(lambda messages, info: ModelResponse(replies.pop(0)))
    agent = Agent(model, tools=[send_mail], capabilities=[LedgerCapability(ledger, "trip")])
    run(agent)
    run(agent, None)
    effects = ledger.effects(tool="observed:crm/close")
    assert [(each.args["ticket"], each.status, each.flagged) for each in effects] == [
        ("1", "applied", True),
        ("2", "in_doubt", False),
    ]
