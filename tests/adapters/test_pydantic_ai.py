"""pydantic-ai's own features, under the capability. See also `test_conversation.py`."""

import asyncio
import uuid
from unittest.mock import patch

import pytest
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryImage,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    Tool,
    ToolApproved,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

from ledger import Ledger, Settings
from ledger.adapters.pydantic_ai import LedgerCapability, declare, dumps
from tests.support.frameworks import PydanticAI

PAY = ("charge", {"cents": 5})
MAIL = ("send_mail", {"subject": "Booked"})
BACK = ("backtrack", {"to": "start", "reason": "Sold out."})


@pytest.fixture
def ledger(tmp_path):
    tools = [declare("send_mail", outbox=True)]
    with Ledger(tmp_path / "agent.db", tools, settings=Settings(backoff_seconds=0)) as ledger:
        yield ledger


@pytest.fixture
def fake(ledger):
    return PydanticAI(ledger)


@pytest.fixture
def saw():
    return []


@pytest.fixture
def tools(saw):
    def charge(cents: int) -> str:
        saw.append(cents)
        return "receipt"

    def send_mail(subject: str) -> str:
        saw.append(subject)
        return "sent"

    return [charge, send_mail]


@pytest.fixture
def make(fake, ledger, tools):
    def agent(script, tools=tools, *, beside=(), run="trip", **options):
        capabilities = [LedgerCapability(ledger, run), *beside]
        return Agent(fake.model(script), tools=tools, capabilities=capabilities, **options)

    return agent


def run(agent, prompt=None, **options):
    return asyncio.run(agent.run(prompt, **options))


def statuses(ledger):
    return [each.status for each in ledger.effects()]


def kinds(ledger):
    return [each.kind for each in ledger.events("trip")]


def test_the_history_comes_back_as_it_was_and_is_logged_once(make, ledger):
    def photo() -> ToolReturn:
        image = BinaryImage(b"\xff\x00", media_type="image/png")
        return ToolReturn("taken", content=[image], metadata={"size": 2})

    agent = make([("photo", {}), "One.", "Two."], [photo], instructions="Be brief.")
    first = run(agent, "Book.").all_messages()
    second = run(agent, "More.")
    assert second.all_messages()[: len(first)] == first
    assert len(second.new_messages()) == 2
    assert ledger.effects()[0].result == "taken"
    assert "rewritten" not in kinds(ledger)
    assert len(ledger.state("trip").messages) <= len(second.all_messages()) + 1


def test_structured_output_needs_no_rewrite(make, ledger):
    class Trip(BaseModel):
        city: str

    done = ("final_result", {"city": "Bergen"})
    agent = make([MAIL, done, done, done], output_type=Trip)
    assert [run(agent, "Book.").output.city for _ in range(3)] == ["Bergen"] * 3
    assert "rewritten" not in kinds(ledger)


def test_the_conversation_id_names_the_run(make, ledger, fake):
    agent = make(["One.", "Two.", "Three."], run=None)
    for prompt, id in [("1", "a"), ("2", "b"), ("3", "a")]:
        run(agent, prompt, conversation_id=id)
    assert [each.name for each in ledger.runs()].count("a") == 1
    assert fake.requests == [["1"], ["2"], ["1", "3"]]


def test_a_given_history_is_taken_in_and_hides_nothing_that_is_logged(make, fake):
    earlier = run(Agent(fake.model(["Hello."])), "Hi.").all_messages()
    agent = make([PAY, "Paid.", "Yes.", "Bye."])
    latest = run(agent, "Pay.", message_history=earlier).all_messages()
    run(agent, "Done?", message_history=latest)
    assert fake.requests[-1] == ["Hi.", "Pay.", "receipt", "Done?"]
    run(agent, "Bye.", message_history=earlier)
    assert fake.requests[-1] == ["Hi.", "Pay.", "receipt", "Done?", "Bye."]


def test_a_history_processor_trims_and_a_backtrack_still_works(make, fake):
    trim = ProcessHistory(lambda messages: [messages[0], *messages[1:][-2:]])
    script = [PAY, ("charge", {"cents": 6}), ("charge", {"cents": 7}), BACK, "No."]
    run(make(script, beside=[trim]), "Book.")
    *window, notice = fake.requests[3]
    assert (window, notice.count("applied. It happened.")) == (["Book.", "receipt"], 3)
    assert fake.last.count("It has not been undone") == 3


def test_a_pause_for_approval_goes_on_from_the_log(make, fake, tools, saw, monkeypatch):
    monkeypatch.setattr("ledger.adapters.bridge.replies.ARRIVAL_SECONDS", 0.05)
    tools = [Tool(tools[0], requires_approval=True), tools[1]]
    options = {"output_type": [str, DeferredToolRequests]}
    paused = run(make([[PAY, MAIL]], tools, **options), "Book.").output
    fake.commit()
    assert saw == []  # The mail that came after the charge is for the model to ask for again.
    results = paused.build_results(approve_all=True)
    run(make([MAIL, "Booked."], tools, **options), deferred_tool_results=results)
    fake.commit()
    assert saw == [5, "Booked"]


def test_a_tool_that_asks_for_approval_may_get_other_arguments(make, ledger, saw):
    def charge(ctx: RunContext, cents: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        saw.append(cents)
        return "receipt"

    agent = make([PAY, "Paid."], [charge], output_type=[str, DeferredToolRequests])
    run(agent, "Book.")
    approvals = {"call_0": ToolApproved(override_args={"cents": 4})}
    run(agent, deferred_tool_results=DeferredToolResults(approvals=approvals))
    assert saw == [4]
    assert [(e.status, e.args["cents"]) for e in ledger.effects()] == [
        ("failed", 5),
        ("applied", 4),
    ]


def test_a_deferred_call_may_have_begun_so_it_is_in_doubt(make, ledger):
    def charge(cents: int) -> str:
        raise CallDeferred

    paused = run(make([PAY], [charge], output_type=[str, DeferredToolRequests]), "Book.").output
    assert (len(paused.calls), statuses(ledger)) == (1, ["in_doubt"])


@pytest.mark.parametrize(("harmless", "status"), [((), "in_doubt"), (ModelRetry, "failed")])
def test_a_model_retry_is_a_doubt_unless_declared(make, ledger, fake, harmless, status):
    def charge(cents: int) -> str:
        raise ModelRetry("Too little.")

    ledger.register(declare("charge", not_applied=harmless))
    run(make([PAY, "No."], [charge]), "Book.")
    assert statuses(ledger) == [status]
    assert "Too little." in fake.last
    assert ("may or may not have happened" in fake.last) == (status == "in_doubt")


def test_an_exception_ends_the_run_and_a_resume_does_not_repeat_the_call(make, fake, saw):
    def charge(cents: int) -> str:
        saw.append(cents)
        raise ConnectionError("reset")

    agent = make([PAY, "Unsure."], [charge])
    with pytest.raises(ConnectionError):
        run(agent, "Book.")
    assert run(agent).output == "Unsure."
    assert saw == [5]
    assert "may or may not have happened" in fake.last


def test_hooks_refuse_or_change_a_call_before_it_is_staged(make, fake, ledger, saw):
    class Censor(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            if args["subject"] == "Spam":
                raise SkipToolExecution("No.")
            return {"subject": args["subject"].upper()}

    run(make([("send_mail", {"subject": "Spam"}), MAIL, "Sent."], beside=[Censor()]), "Mail.")
    fake.commit()
    assert saw == ["BOOKED"]
    assert [each.args for each in ledger.effects()] == [{"subject": "BOOKED"}]


def test_a_delivery_gets_what_the_model_said_and_the_runs_deps(make, fake, saw):
    class Letter(BaseModel):
        code: SecretStr
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    def send_mail(ctx: RunContext[str], letter: Letter) -> str:
        saw.append((ctx.deps, letter.code.get_secret_value()))
        return "sent"

    run(make([("send_mail", {"code": "123"}), "Sent."], [send_mail]), "Mail.", deps="smtp")
    fake.commit()
    assert saw == [("smtp", "123")]


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_delivery_opens_its_toolset_again_and_waits_if_it_cannot(
    make, fake, ledger, tools, saw, is_dynamic
):
    class Server(WrapperToolset):
        is_up = True

        async def __aenter__(self):
            if not self.is_up:
                raise ConnectionError
            saw.append("opened")
            return self

        async def __aexit__(self, *args):
            saw.append("closed")

    server = Server(FunctionToolset(tools))
    run(make([MAIL, "Sent."], [], toolsets=[(lambda _: server) if is_dynamic else server]), "Mail.")
    Server.is_up = False
    fake.commit()
    assert statuses(ledger) == ["queued"]
    Server.is_up = True
    fake.commit()
    assert saw == ["opened", "closed", "opened", "Booked", "closed"]


def test_a_step_serialises_no_more_as_the_history_grows(make):
    script = [*(("charge", {"cents": n}) for n in range(12)), "Paid."]
    with patch.object(dumps, "dump", wraps=dumps.dump) as dump:
        assert len(run(make(script), "Book.").all_messages()) == 26
    assert max(len(call.args[0]) for call in dump.call_args_list) <= 6


def test_an_old_message_that_is_edited_in_place_is_logged_as_it_was_sent(make, fake):
    def shorten(messages):
        if len(messages) > 8:
            messages[2].parts[0].content = "gone"
        return messages

    script = [*(("charge", {"cents": n}) for n in range(4)), "Paid."]
    run(make(script, beside=[ProcessHistory(shorten)]), "Book.")
    run(make(["Yes."]), "Done?")
    assert fake.requests[-1][:3] == ["Book.", "gone", "receipt"]


def test_a_backtrack_under_iter_and_under_an_event_stream(make, fake):
    async def main():
        async with make([PAY, BACK, "No."]).iter("Book.") as steps:
            async for _ in steps:
                pass
        async with make([MAIL, BACK, "No."]).run_stream_events("Mail.") as events:
            return [event async for event in events][-1].result

    parts = [part for each in asyncio.run(main()).all_messages() for part in each.parts]
    assert not [part for part in parts if part.part_kind in ("tool-call", "tool-return")]
    assert "discarded" in fake.last


def test_what_a_tool_enqueues_is_logged(make, fake):
    def charge(ctx: RunContext, cents: int) -> str:
        ctx.enqueue("Mind the budget.")
        return "receipt"

    agent = make([PAY, "Paid.", "Yes."], [charge])
    run(agent, "Book.")
    run(agent, "Done?")
    assert fake.requests[-1] == [*fake.requests[-2], "Done?"]


def test_looking_for_a_tool_is_no_effect(make, ledger, tools):
    hidden = [Tool(tools[0], defer_loading=True)]
    run(make([("search_tools", {"queries": ["charge"]}), PAY, "Paid."], hidden), "Book.")
    assert [each.tool for each in ledger.effects()] == ["charge"]
