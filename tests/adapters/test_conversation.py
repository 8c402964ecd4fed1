"""What pydantic-ai and the OpenAI Agents SDK must both do, streaming or not."""

import asyncio
import subprocess
import sys
from datetime import date

import pytest

from ledger import InvalidTool, InvalidValue, Ledger, NotApplied, Settings, tool
from ledger.adapters.bridge import current_effect, declare
from tests.support.frameworks import OpenAIAgents, PydanticAI

CHOOSE = ("checkpoint", {"label": "choose"})


def back(to="choose"):
    return ("backtrack", {"to": to, "reason": "Sold out."})


def pay(order):
    return ("charge", {"order": order})


def mail(subject):
    return ("send_mail", {"subject": subject})


class Shop:
    def __init__(self):
        self.saw = []
        self.tools = [self.charge, self.send_mail]

    def charge(self, order: str, cents: int = 100) -> str:
        """Charge an order."""
        self.saw.append(f"charge {order} {cents}")
        return f"receipt-{order}"

    def refund(self, order, cents):
        self.saw.append(f"refund {order} {cents}")

    def send_mail(self, subject: str) -> str:
        """Mail the customer."""
        self.saw.append(f"mail {subject}")
        return "sent"


class Outage(Exception):
    pass


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def ledger(tmp_path, shop):
    tools = [declare("charge", undo=shop.refund), declare("send_mail", outbox=True)]
    settings = Settings(backoff_seconds=0, finish_seconds=0.01)
    with Ledger(tmp_path / "agent.db", tools, settings=settings) as ledger:
        yield ledger
        assert ledger.verify().problems == []


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[PydanticAI, OpenAIAgents])
def agent(request, ledger, stream):
    return request.param(ledger, stream=stream)


def statuses(ledger):
    return [f"{each.tool} {each.status}" for each in ledger.effects()]


def test_a_rewind_holds_on_later_turns_and_later_runs(agent, shop):
    script = [pay("kept"), CHOOSE, pay("a"), mail("a"), back(), pay("b"), mail("b"), "Booked."]
    assert agent.ask("Book.", script, shop.tools) == "Booked."
    assert agent.ask("Thanks.", ["Welcome."], shop.tools) == "Welcome."
    assert shop.saw == ["charge kept 100", "charge a 100", "refund a 100", "charge b 100", "mail b"]

    first, *later = agent.requests[5:]
    assert first[:2] == ["Book.", "receipt-kept"]
    assert len(first) == 3
    assert 'You backtracked to "choose". The reason: "Sold out."' in first[2]
    for request in later:  # It only grows at the end, which keeps a provider's cache.
        assert request[: len(first)] == first
        first = request
    assert sorted(each[:7] for each in first[3:]) == ["Thanks.", "[Ledger", "receipt", "staged:"]
    assert 'send_mail({"subject": "b"}): applied' in agent.last


def test_going_back_twice_tells_of_both(agent, shop):
    agent.ask("Book.", [pay("a"), back("start"), pay("b"), back("start"), "No."], shop.tools)
    assert shop.saw == ["charge a 100", "refund a 100", "charge b 100", "refund b 100"]
    assert agent.requests[-1][0] == "Book."
    assert agent.last.count("Sold out.") == 2
    assert not any(each.startswith("receipt") for each in agent.requests[-1])


def test_parallel_calls_overlap_and_come_after_a_checkpoint_beside_them(agent, shop):
    both = asyncio.Barrier(2)

    async def charge(order: str, cents: int = 100) -> str:
        await asyncio.wait_for(both.wait(), 20)
        return shop.charge(order, cents)

    agent.ask("Book.", [[pay("a"), pay("b"), CHOOSE], back(), "No."], [charge])
    assert agent.requests[1][1:] == ["receipt-a", "receipt-b", 'You can backtrack to "choose".']
    assert statuses(agent.ledger) == ["charge undone"] * 2
    assert len(agent.requests[-1]) == 2


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ([back(), mail("b")], "Call backtrack again, on its own."),
        (back("nowhere"), "since the user's last message. Use one of"),
        (("backtrack", {"to": "choose"}), "reason: Field required"),
        (("checkpoint", {"label": "start"}), "Choose another label."),
    ],
)
def test_a_models_mistake_with_a_control_moves_nothing(agent, shop, mistake, says):
    agent.ask("Book.", [CHOOSE, pay("a"), mistake, "Booked."], shop.tools)
    assert says in agent.last
    assert "receipt-a" in agent.requests[-1]
    assert statuses(agent.ledger)[0] == "charge applied"


def test_the_model_cannot_go_back_past_the_users_last_message(agent, shop):
    agent.ask("Book.", [CHOOSE, pay("a"), "Booked."], shop.tools)
    agent.ask("Another.", [pay("b"), back(), back("start"), "No."], shop.tools)
    assert "There is no checkpoint" in agent.requests[-2][-1]
    assert agent.requests[-1][-2] == "Another."
    assert shop.saw == ["charge a 100", "charge b 100", "refund b 100"]


def test_the_application_can_go_back_anywhere_between_runs(agent, shop):
    with agent.ledger.run("trip") as run:
        agent.ask("Book.", [CHOOSE, pay("a"), "Booked."], shop.tools, run=run)
        agent.ask("Another.", [pay("b"), "Booked."], shop.tools, run=run)
        assert len(run.backtrack("choose", reason="Cancelled.").undone) == 2
        agent.ask(None, ["Sorry."], shop.tools, run=run)
    prompt, notice = agent.requests[-1]
    assert prompt == "Book."
    assert "Cancelled." in notice


def test_an_undeclared_tool_is_flagged_and_a_declared_read_is_no_effect(agent):
    def post(text: str) -> str:
        return "posted"

    def look() -> str:
        return "3 seats"

    agent.ledger.register(declare("look", read_only=True))
    script = [("look", {}), ("post", {"text": "Hi"}), back("start"), "No."]
    agent.ask("Book.", script, [post, look])
    assert agent.requests[2] == ["Book.", "3 seats", "posted"]
    assert [(each.tool, each.flagged) for each in agent.ledger.effects()] == [("post", True)]
    assert 'not wanted:\n- post({"text": "Hi"})' in agent.last


def test_a_delivery_gets_validated_arguments_and_its_key(agent):
    got = []

    def send_mail(day: date) -> str:
        got.append((day, current_effect().key))
        return "sent"

    agent.ask("Book.", [("send_mail", {"day": "2027-01-02"}), "Booked."], [send_mail])
    assert got == [(date(2027, 1, 2), agent.ledger.effects()[0].key)]


def test_nothing_is_sent_until_the_commit_and_the_agent_is_then_let_go(agent, shop):
    agent.ask("Book.", [[mail("a"), mail("b")], "Shall I send them?"], shop.tools, commit=False)
    assert shop.saw == []
    agent.commit()
    assert sorted(shop.saw) == ["mail a", "mail b"]
    assert len(agent.ledger.tools["send_mail"].senders) == 0


def test_the_model_can_be_given_the_commit_and_calls_it_on_its_own(agent, shop):
    agent.options = {"controls": ["commit"]}
    script = [mail("a"), [pay("a"), ("commit", {})], ("commit", {}), mail("b"), "Booked."]
    agent.ask("Book.", script, shop.tools, commit=False)
    assert agent.requests[2][-1].count("Nothing was sent. Call commit again, on its own.") == 1
    assert shop.saw == ["charge a 100", "mail a"]


@pytest.mark.parametrize("stream", [False])
def test_a_control_that_is_left_out_leaves_its_name_to_the_agent(agent):
    def checkpoint(label: str) -> str:
        return "saved"

    agent.options = {"controls": []}
    agent.ask("Book.", [CHOOSE, "Done."], [checkpoint])
    assert statuses(agent.ledger) == ["checkpoint applied"]
    with agent.ledger.run("trip") as run:
        assert "choose" not in run.checkpoints


@pytest.mark.parametrize("stream", [False])
def test_an_agent_inside_another_runs_tool_has_its_own_history_and_controls(agent, shop):
    inner = type(agent)(agent.ledger)

    async def errand() -> str:
        return await inner.aask("Pay.", [pay("a"), back("start"), "No."], shop.tools, run="inner")

    agent.ask("Book.", [("errand", {}), "Done."], [errand])
    assert shop.saw == ["charge a 100", "refund a 100"]
    assert "You backtracked" in inner.last


def test_a_failed_run_commits_nothing_and_resumes(agent, shop):
    with pytest.raises(Outage):
        agent.ask("Book.", [pay("a"), mail("a"), Outage()], shop.tools)
    assert shop.saw == ["charge a 100"]
    assert agent.ask(None, ["Booked."], shop.tools) == "Booked."
    assert agent.requests[-1] == agent.requests[-2]
    assert shop.saw == ["charge a 100", "mail a"]


@pytest.mark.parametrize("prompt", [None, "Well?"])
def test_a_cancelled_turn_is_told_and_not_repeated(agent, shop, prompt):
    async def main(run):
        charged = asyncio.Event()

        async def hang() -> str:
            while statuses(agent.ledger).count("charge applied") == 0:
                await asyncio.sleep(0.01)
            charged.set()
            await asyncio.Event().wait()

        tools = [shop.charge, hang]
        task = asyncio.create_task(agent.aask("Book.", [[pay("a"), ("hang", {})]], tools, run=run))
        await charged.wait()
        task.cancel()
        await asyncio.wait([task])
        await agent.aask(prompt, ["Unsure."], tools, run=run)

    with agent.ledger.run("trip") as run:  # Kept open, so no takeover tells the model.
        asyncio.run(main(run))
    assert shop.saw == ["charge a 100"]
    assert "receipt-a" in agent.last
    assert "It may or may not have happened" in agent.last


def test_a_keyed_doubt_is_sent_again_once_its_turn_resumes(agent):
    keys = []

    async def book() -> str:
        keys.append(current_effect().key)
        return "booked"

    def drop(effect):
        keys.append(effect.key)
        raise TimeoutError

    agent.ledger.register(declared := declare("book", idempotent=True))
    with pytest.raises(Outage):
        agent.ask("Book.", [Outage()], [book])
    with agent.ledger.run("trip") as run:
        assert run.call(declared, handler=drop).status == "in_doubt"
    agent.ask(None, ["Booked."], [book])
    assert len(keys) > 1
    assert len(set(keys)) == 1
    assert "book({}): applied" in agent.last


def test_a_tool_may_speak_the_ledgers_language(agent):
    def charge(order: str, cents: int = 1) -> str:
        raise NotApplied("Card declined.")

    agent.ask("Book.", [pay("a"), "No."], [charge])
    assert "failed: It did not happen. Card declined." in agent.last


def test_a_ledgers_own_tool_is_offered_and_checks_its_arguments(agent):
    @tool
    def hold(seats: int) -> dict:
        """Hold seats."""
        return {"held": seats}

    agent.ask("Book.", [("hold", {"seats": "x"}), ("hold", {"seats": 2}), "Held."], own=[hold])
    assert "Bad arguments for hold" in agent.requests[-1][1]
    assert agent.requests[-1][2].replace(" ", "") == '{"held":2}'


def test_runs_at_once_keep_apart(agent, shop):
    async def main():
        scripts = {"a": [pay("a"), mail("a"), back("start"), "No."], "b": [mail("b"), "Yes."]}
        await asyncio.gather(*(agent.aask("Go.", s, shop.tools, run=r) for r, s in scripts.items()))

    asyncio.run(main())
    agent.commit("a")
    agent.commit("b")
    assert sorted(shop.saw) == ["charge a 100", "mail b", "refund a 100"]


@pytest.mark.parametrize("stream", [False])
def test_mistakes_are_named(agent, shop):
    with pytest.raises(InvalidValue, match="a run's name or a Run, not 7"):
        agent.ask("Book.", [], run=7)
    with pytest.raises(InvalidTool, match="A framework's tool goes to its agent"):
        agent.ask("Book.", [], own=[shop.charge])
    with agent.ledger.run("other") as run:
        run.append({"step": 1})
    with pytest.raises(InvalidValue, match="Give this agent a run of its own"):
        agent.ask("Book.", [], run="other")
    with pytest.raises(InvalidValue, match=r"Expected a Ledger, such as Ledger\('agent.db'\)"):
        type(agent)("agent.db").ask("Book.", [])
    agent.options = {"controls": ["rewind"]}
    with pytest.raises(InvalidValue, match="no control 'rewind'"):
        agent.ask("Book.", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "extra"), [("pydantic_ai", "pydantic-ai"), ("agents", "openai-agents")]
)
def test_a_missing_framework_names_its_extra(module, extra, tmp_path):
    code = f"import sys; sys.modules[{module!r}] = None; import ledger.adapters."
    command = [sys.executable, "-c", code + extra.replace("-", "_")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"MissingExtra: This needs {module}, which is not installed" in done.stderr
    assert f"pip install '.[{extra}]'" in done.stderr
