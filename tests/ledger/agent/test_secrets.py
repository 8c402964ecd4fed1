"""What is redacted or erased cannot be guessed: any other secret would have left the same log."""

import random
import re

import pytest

from ledger import Ledger, NotApplied, Settings, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Action, Agent, Condition, Plan, Policy, Subgoal
from tests.support.script import DONE, call, reconsider, sight
from tests.support.shop import Clock

PINS = "pin-1234", "pin-9876"


def redact(text):
    return re.sub(r"pin-\d{4}", "[pin]", text)


@tool(repeatable=True, target="order")
def charge(order: str, card: str = "") -> str:
    if order == "closed":
        raise NotApplied("It is closed.")
    return "paid"


@tool(read_only=True)
def look() -> str:
    return "the shelf"


def work(ledger, *script, task="Pay.", answer=None, **options):
    with ledger.run("job") as run:
        return Agent(ScriptedModel(*script), **options).run(run, task, answer=answer)


def a_write_that_others_follow(ledger, pin):
    work(ledger, call("charge", order="1", card=pin), call("look"), call("charge", order="2"), DONE)


def a_call_that_is_barred(ledger, pin):
    script = call("charge", order="closed", card=pin), call("charge", order="closed"), reconsider()
    result = work(ledger, *script, DONE, policy=Policy(enforce="at_once"))
    assert result.steps[1].trigger == "variant"


def proposal(pin):
    done = Condition(tool="charge", args={"card": {"$not": pin}, "order": "2"})
    plan = Plan(subgoals=[Subgoal(name="pay", actions=[Action()], milestone=done)], stop=done)
    return call("plan", **plan.model_dump())


def a_plan(ledger, pin):
    work(ledger, proposal(pin), call("charge", order="1"), call("charge", order="2"), DONE)


def a_helpers_plan(ledger, pin):
    script = proposal(pin), call("charge", order="1"), call("charge", order="2"), DONE
    helpers = {"payer": Agent(ScriptedModel(*script)), "clerk": Agent(ScriptedModel(DONE))}
    work(ledger, call("payer", task="Pay."), call("clerk", task="File."), DONE, helpers=helpers)


def a_persons_answer(ledger, pin):
    script = call("ask_human", question="Which card?"), DONE
    work(ledger, *script)
    assert work(ledger, *script, answer=f"{'.' * 293}{pin}").status == "done"


def a_long_objection(ledger, pin):
    verdicts = iter([f"{'.' * 2000}{pin}", True])
    work(ledger, DONE, DONE, verify=lambda answer: next(verdicts))


def a_last_objection(ledger, pin):
    objection = f"{'.' * 180}{pin}{'.' * 2000}"  # The step keeps only part of the pin.
    work(ledger, DONE, verify=lambda answer: objection, policy=Policy().replace(turns=0))


def a_second_message(ledger, pin):
    agent = Agent(ScriptedModel(DONE, call("look"), DONE))
    with ledger.run("job") as run:
        for message in ("Hello.", f"My code is {pin}."):
            agent.send(run, message)


def instructions(ledger, pin):
    work(ledger, DONE, instructions=f"The card's code is {pin}.")


@pytest.mark.parametrize("how", ["redacted", "erased"])
@pytest.mark.parametrize(
    "story",
    [
        a_write_that_others_follow,
        a_call_that_is_barred,
        a_plan,
        a_helpers_plan,
        a_persons_answer,
        a_long_objection,
        a_last_objection,
        a_second_message,
        instructions,
    ],
)
def test_the_log_is_the_same_whatever_the_secret_was(tmp_path, story, how):
    def left_by(pin):
        settings = Settings(clock=Clock(), random=random.Random(0).randbytes, backoff_seconds=0)
        hook = redact if how == "redacted" else None
        with Ledger(tmp_path / f"{pin}.db", [charge, look], redact=hook, settings=settings) as ours:
            story(ours, pin)
            if how == "erased":
                ours.erase(containing=pin)
            events = (each for run in ours.runs() for each in ours.events(run.name))
            return [(each.kind, each.content) for each in events if each.kind != "opened"]

    assert left_by(PINS[0]) == left_by(PINS[1])


def test_a_run_resumes_with_a_task_that_was_redacted(tmp_path):
    script, task = (call("ask_human", question="Now?"), DONE), "Pay with pin-1234."
    with Ledger(tmp_path / "agent.db", redact=redact) as ledger:
        work(ledger, *script, task=task)
        assert work(ledger, *script, task=task, answer="Yes.").status == "done"


def test_a_call_whose_result_was_erased_is_not_shown_as_unmade(rig):
    script = call("charge", order="7"), call("ask_human", question="More?"), DONE
    rig.go(*script)
    messages = rig.ledger.iter_events("job", kinds=["appended"])
    rig.ledger.erase("job", next(e.offset for e in messages if e.content["role"] == "tool"))
    rig.go(*script, answer="No.")
    assert "The call may have been made, so do not repeat it." in sight(rig.model.prompts[-1])
