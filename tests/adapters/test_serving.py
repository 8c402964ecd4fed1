"""What a service's customers do to pydantic-ai and the OpenAI Agents SDK, streaming or not."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import anyio
import pytest

from ledger import InvalidTool, InvalidValue, Ledger, NotApplied, RunBusy, Settings, Snapshot
from ledger.adapters.bridge import declare
from tests.support.frameworks import OpenAIAgents, PydanticAI

PAY = ("charge", {"cents": 5})
BACK = ("backtrack", {"to": "start", "reason": "Sold out."})


def mail(subject):
    return ("send_mail", {"subject": subject})


@pytest.fixture
def opened(tmp_path):
    def open_ledger(**options):
        tools = [declare("send_mail", outbox=True, **options)]
        return Ledger(tmp_path / "agent.db", tools, settings=Settings(backoff_seconds=0))

    return open_ledger


@pytest.fixture
def ledger(opened):
    with opened() as ledger:
        yield ledger
        assert ledger.verify().problems == []


@pytest.fixture(params=[PydanticAI, OpenAIAgents])
def framework(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def agent(request, framework, ledger):
    return framework(ledger, stream=request.param)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def mailer(sent):
    def tools_of(customer):
        def send_mail(subject: str) -> None:
            sent.append(f"{customer}: {subject}")

        return [send_mail]

    return tools_of


@pytest.mark.parametrize("first", [PAY, ("charge", {"cents": "many"})], ids=["slow", "dropped"])
def test_a_mail_stays_behind_the_write_before_it_in_the_reply(
    agent, ledger, mailer, sent, first, monkeypatch
):
    monkeypatch.setattr("ledger.adapters.bridge.replies.ARRIVAL_SECONDS", 0.5)
    ledger.register(declared := declare("charge", not_applied=ValueError))
    declared.prepare(lambda: time.sleep(0.05))

    def charge(cents: int) -> str:
        raise NotApplied("Declined.")

    agent.ask("Pay.", [[first, mail("Paid")], mail("Declined"), "Sorry."], [charge, *mailer("ann")])
    with ledger.run("trip") as run:
        run.commit()
    assert sent == ["ann: Declined"]


class Bank:
    """Its charge waits until it is let go."""

    def __init__(self):
        self.entered, self.replies, self.charges = asyncio.Event(), asyncio.Event(), []

    async def charge(self, cents: int) -> str:
        self.entered.set()
        await self.replies.wait()
        self.charges.append(cents)
        return "receipt-7"

    def reply_soon(self):
        # Later than either framework waits for a tool that it has cancelled.
        asyncio.get_running_loop().call_later(0.3, self.replies.set)


def statuses(ledger):
    return [f"{each.tool} {each.status}" for each in ledger.effects()]


def test_each_delivery_has_its_own_turns_closure(agent, mailer, sent):
    agent.ask("Mail.", [mail("a"), "Staged."], mailer("ann"), commit=False)
    agent.ask("Mail.", [mail("b"), "Staged."], mailer("staff"))
    assert sent == ["ann: a", "staff: b"]


@pytest.mark.parametrize(
    ("prompt", "has_send", "expected"),
    [("Mail.", False, []), ("Mail.", True, ["worker: a"]), (None, False, ["later: a"])],
)
@pytest.mark.parametrize("stream", [False, True])
def test_after_a_restart_only_the_same_turn_or_the_declared_hook_sends(
    framework, stream, opened, mailer, sent, prompt, has_send, expected
):
    with opened() as ledger, pytest.raises(EOFError):
        framework(ledger).ask("Mail.", [mail("a"), EOFError()], mailer("ann"))
    with opened(send=mailer("worker")[0] if has_send else None) as ledger:
        framework(ledger, stream=stream).ask(prompt, ["Done."], mailer("later"))
        assert sent == expected
        reasons = [each.error for each in ledger.effects(unresolved=True)]
    assert ["send=" in each for each in reasons] == ([] if sent else [True])


def test_a_sibling_of_a_call_that_raised_finishes_and_is_told(agent):
    bank = Bank()

    async def weather() -> str:
        await bank.entered.wait()
        bank.reply_soon()
        raise ConnectionError

    if isinstance(agent, OpenAIAgents):
        from agents import function_tool

        weather = function_tool(weather, failure_error_function=None)
    agent.ledger.register(declare("weather", read_only=True))
    with pytest.raises(Exception, match=r"weather|^$"):
        agent.ask("Pay.", [[PAY, ("weather", {})]], [bank.charge, weather])
    assert statuses(agent.ledger) == ["charge applied"]
    agent.ask("Well?", ["Paid."], [bank.charge])
    assert "receipt-7" in agent.last


@pytest.mark.parametrize("by_scope", [False, True], ids=["task", "scope"])
def test_a_disconnect_lets_a_write_finish_and_frees_the_conversation(agent, by_scope):
    bank, scope = Bank(), []

    async def request():
        with anyio.CancelScope() as own:  # As Starlette cancels a stream.
            scope.append(own)
            await agent.aask("Pay.", [PAY, "Paid."], [bank.charge])

    async def main():
        task = asyncio.create_task(request())
        await bank.entered.wait()
        (scope[0] if by_scope else task).cancel()
        bank.reply_soon()
        with suppress(asyncio.CancelledError):
            await task
        assert await agent.aask("Well?", ["Paid."], [bank.charge]) == "Paid."

    asyncio.run(main())
    assert (bank.charges, statuses(agent.ledger)) == ([5], ["charge applied"])
    assert "receipt-7" in agent.last


@pytest.mark.parametrize("elsewhere", [False, True], ids=["here", "elsewhere"])
def test_quick_messages_wait_in_order_and_for_a_bounded_time(framework, ledger, opened, elsewhere):
    bank = Bank()

    async def main(other):
        first = asyncio.create_task(framework(ledger).aask("1", [PAY, "Paid."], [bank.charge]))
        await bank.entered.wait()
        waiting, later = framework(other), []
        for prompt in "23":
            later.append(asyncio.create_task(waiting.aask(prompt, ["Yes."], [bank.charge])))
            hasty = framework(other)
            hasty.options = {"wait": 0.1}
            with pytest.raises(RunBusy, match=r"'trip' was still busy after 0.1 seconds"):
                await hasty.aask("Lost.", [])
        bank.replies.set()
        assert await asyncio.gather(first, *later) == ["Paid.", "Yes.", "Yes."]
        assert waiting.requests[-1] == ["1", "receipt-7", "2", "3"]

    with opened() as other:
        asyncio.run(main(other if elsewhere else ledger))


def test_a_bad_wait_is_named(framework, ledger):
    agent = framework(ledger)
    agent.options = {"wait": "30"}
    with pytest.raises(InvalidValue, match="wait= must be a number of seconds"):
        agent.ask("Hi.", [])


def test_a_tool_delegates_within_its_conversation(agent, mailer, sent):
    inner = type(agent)(agent.ledger)

    async def errand() -> str:
        return await inner.aask("Mail.", [mail("a"), "Staged."], mailer("inner"))

    agent.ask("Book.", [("errand", {}), "Done."], [errand], commit=False)
    assert statuses(agent.ledger) == ["errand applied", "send_mail staged"]
    assert inner.requests[0] == ["Mail."]
    agent.commit()
    agent.ask("Thanks.", ["Bye."])
    assert agent.requests[-1][:2] == ["Book.", "Staged."]
    assert "Mail." not in agent.requests[-1]
    assert sent == ["inner: a"]


def test_a_delivery_delegates_in_a_run_of_its_own(framework, ledger):
    async def send_mail(subject: str) -> str:
        return await framework(ledger).aask("Write it.", ["Written."])

    framework(ledger).ask("Mail.", [mail("a"), "Staged."], [send_mail])
    [effect] = ledger.effects()
    assert effect.result == "Written."
    assert [each.name for each in ledger.runs()] == ["trip", f"trip/{effect.id}"]


@pytest.mark.parametrize("odd", ["\x00", "\ud83d", "\ud83d\ude00", "\u202e\U0010ffff"], ids=ascii)
def test_odd_text_passes_through(framework, ledger, mailer, sent, odd):
    def echo() -> str:
        return f"got {odd}"

    agent, tools = framework(ledger), [echo, *mailer("ann")]
    # Neither framework takes half a character in a call's arguments.
    script = [("echo", {}), mail(odd.encode(errors="replace").decode()), f"Done {odd}"]
    assert agent.ask(f"Say {odd}", script, tools) == f"Done {odd}"
    assert agent.ask("Again.", ["Bye."], tools) == "Bye."
    assert statuses(ledger) == ["echo applied", "send_mail applied"]
    assert [each[:3] for each in agent.requests[-1][:2]] == ["Say", "got"]
    assert len(sent) == 1


def test_a_tools_name_may_have_a_slash(agent):
    def charge(cents: int) -> str:
        return "receipt"

    charge.__name__ = "bank/charge"
    agent.ask("Pay.", [("bank/charge", {"cents": 5}), "Paid."], [charge])
    assert statuses(agent.ledger) == ["bank/charge applied"]


def test_a_declaration_takes_every_option_of_a_tool(framework, ledger):
    plans = {"ann": "free"}

    def set_plan(user: str, plan: str) -> str:
        if plan == "gold":
            raise KeyError(plan)
        if user not in plans:
            return "Error: no such user"
        plans[user] = plan
        return "set"

    declared = declare(
        "set_plan",
        snapshot=Snapshot(
            read=lambda user: plans.get(user), write=lambda user, value: plans.update({user: value})
        ),
        not_applied=lambda error: isinstance(error, KeyError),
        not_applied_if=lambda result: result.startswith("Error"),
        undo_within=timedelta(days=1),
        ordered=False,
    )
    ledger.register(declared)
    calls = [("set_plan", {"user": user, "plan": "paid"}) for user in ("bob", "ann")]
    agent = framework(ledger)
    agent.ask("Upgrade.", [*calls, BACK, "No."], [set_plan])
    assert agent.requests[2] == ["Upgrade.", "Error: no such user", "set"]
    with suppress(KeyError):
        agent.ask("More.", [("set_plan", {"user": "ann", "plan": "gold"}), "No."], [set_plan])
    assert [each.status for each in ledger.effects()] == ["failed", "undone", "failed"]
    assert plans == {"ann": "free"}


def test_what_the_provider_calls_cannot_be_declared_to_wait():
    with pytest.raises(InvalidTool, match="before Ledger hears of it, so approval= cannot work"):
        declare("observed:crm/close_ticket", approval=True)
