import asyncio
from functools import partial

import pytest

from ledger import InvalidTool, InvalidValue, ModelError, NotAllowed, RunBusy
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Policy, Reply
from tests.support.script import DONE, call
from tests.support.shop import LOST_REPLY


def test_easy_work_needs_no_plan_and_no_extra_call(every_rig):
    rig, reader = every_rig, ScriptedModel()
    result = rig.go(
        call("look"),
        call("charge", order="7"),
        call("mail", order="7"),
        call("finish", answer="Paid."),
        reader=reader,
    )
    assert (result.status, result.answer, result.undelivered) == ("done", "Paid.", [])
    assert (len(rig.model.prompts), reader.prompts) == (4, [])
    assert {(e.outcome, e.loop, e.trigger) for e in result.steps} == {("success", None, None)}
    assert rig.shop.saw == ["charge 7", "mail 7"]

    assert rig.go(task=None).answer == "Paid."
    assert rig.shop.saw == ["charge 7", "mail 7"]


def test_each_step_leaves_a_record(rig):
    rig.decline("charge", reason="no funds")
    rig.shop.fail("book", LOST_REPLY)
    seen = []
    moves = call("look"), call("charge", order="7"), call("book", order="7")
    result = rig.go(*moves, DONE, on_step=seen.append)
    look, charge, book = result.steps
    assert seen == result.steps
    assert (look.number, look.args, look.artifacts) == (1, {"at": "shelf"}, ["step-1"])
    assert [each.outcome for each in seen] == ["success", "failure", "partial"]
    assert (look.blocker, charge.blocker) == (None, "no funds")
    assert book.effect == rig.ledger.effects()[1].id
    assert rig.sight(4).count("no funds") == 1


def fails_an_assertion(answer):
    assert answer == "right", "Still unpaid."
    return True


@pytest.mark.parametrize(
    "verify", [lambda answer: answer == "right" or "Still unpaid.", fails_an_assertion]
)
def test_verify_decides_and_nothing_is_sent_before_it_passes(rig, verify):
    def second_try(prompt):
        assert rig.shop.saw == []
        return "right"

    result = rig.go(call("mail", order="7"), "wrong", second_try, verify=verify)
    assert "Still unpaid." in rig.news(3)
    assert (result.status, result.answer, rig.shop.saw) == ("done", "right", ["mail 7"])


def test_a_verify_that_returns_nothing_commits_nothing(rig):
    with pytest.raises(InvalidValue, match="verify must return True"):
        rig.go(call("mail", order="7"), DONE, verify=lambda answer: None)
    assert rig.shop.saw == []


def test_what_was_not_delivered_is_reported(rig):
    rig.decline("mail", reason="no such address")
    result = rig.go([call("mail", order="7"), call("mail", order="8")], DONE)
    assert result.status == "done"
    assert [each.status for each in result.undelivered] == ["failed", "failed"]


def test_a_question_blocks_the_run_and_the_answer_resumes_it(every_rig):
    rig = every_rig
    script = (
        call("mail", order="7"),
        [call("ask_human", question="Which card?"), call("charge", order="7")],
        DONE,
    )
    for _ in range(2):
        result = rig.go(*script)
        assert (result.status, result.reason, rig.shop.saw) == ("blocked", "Which card?", [])
    result = rig.go(*script, answer="The blue one.")
    assert [each.turn for each in rig.model.prompts] == [3]
    assert "The blue one." in rig.news(3)
    assert (result.status, rig.shop.saw) == ("done", ["mail 7"])

    assert rig.go(answer="The blue one.").status == "done"
    with pytest.raises(NotAllowed, match="not waiting for an answer"):
        rig.go(answer="The red one.")


@pytest.mark.parametrize(("decision", "saw"), [("approve", ["pay 7"]), ("reject", [])])
def test_an_approval_is_waited_for(every_rig, decision, saw):
    rig = every_rig
    rig.ledger.register(rig.shop.tool("pay", approval=True))
    script = call("pay", order="7"), DONE
    result = rig.go(*script)
    assert (result.status, rig.shop.saw) == ("waiting", [])
    getattr(rig.ledger, decision)(result.undelivered[0])
    result = rig.go(*script)
    assert [each.turn for each in rig.model.prompts] == [2]
    assert (result.steps[0].outcome == "success", rig.shop.saw) == (bool(saw), saw)


def test_a_doubt_blocks_the_models_word_until_it_is_resolved(rig):
    rig.shop.fail("charge", LOST_REPLY)
    script = [call("charge", order="7"), call("mail", order="8")], DONE, DONE
    result = rig.go(*script)
    assert (result.status, rig.shop.saw) == ("blocked", ["charge 7"])
    rig.ledger.resolve(result.unresolved[0], applied=True, evidence="It is on the statement.")
    assert (rig.go(*script).status, rig.shop.saw) == ("done", ["charge 7", "mail 8"])


def test_a_held_run_does_not_ask_the_model(rig):
    rig.ledger.run("job").close()
    rig.ledger.hold("job")
    assert (rig.go(DONE).status, rig.model.prompts) == ("blocked", [])


def test_an_unreachable_model_loses_nothing(rig):
    with pytest.raises(ModelError):
        rig.go(call("charge", order="7"))
    assert rig.go(None, DONE).status == "done"
    assert rig.shop.saw == ["charge 7"]


def test_a_refusal_asks_a_person(rig):
    result = rig.go(Reply("I will not.", stop="refused"))
    assert result.status == "blocked"
    assert "I will not." in result.reason


def test_run_keeps_to_the_runs_task(rig):
    with pytest.raises(InvalidValue, match="no task yet"):
        rig.go(task=None)
    rig.go(DONE)
    with pytest.raises(InvalidValue, match="has another task"):
        rig.go(task="Something else.")


def test_the_policy_is_logged_whole_and_kept_on_a_resume(rig):
    policy = Policy.preset("minimal").replace(name="careful", version=3, prompt="Be careful.")
    script = call("ask_human", question="Sure?"), DONE
    rig.go(*script, policy=policy)
    rig.go(*script, answer="Yes.")
    assert rig.model.prompts[0].system == "Be careful."
    (logged,) = (e.content for e in rig.ledger.events("job") if e.kind == "ledger.agent.configured")
    assert logged["policy"] == policy.model_dump()


def test_one_agent_works_on_a_run_at_a_time(rig):
    def intrude(answer, run):
        Agent(ScriptedModel()).run(run)

    with pytest.raises(RunBusy):
        rig.go(DONE, verify=intrude)


@pytest.mark.parametrize(
    ("arguments", "error", "why"),
    [
        ({"model": "gpt"}, InvalidValue, "must be a model"),
        ({"policy": "lax"}, InvalidValue, "off, minimal, default, strict"),
        ({"verify": lambda a, b, c: True}, InvalidValue, "at most"),
        ({"helpers": {"finish": Agent(ScriptedModel())}}, InvalidTool, "is taken"),
        ({"helpers": {"a.b": Agent(ScriptedModel())}}, InvalidTool, "providers refuse"),
    ],
)
def test_a_bad_agent_is_refused_at_once(arguments, error, why):
    with pytest.raises(error, match=why):
        Agent(**{"model": ScriptedModel()} | arguments)


@pytest.mark.parametrize("check", [{"verify": lambda: True}, {"critic": lambda review: []}])
def test_a_resume_cannot_leave_out_a_check(rig, check):
    script = call("ask_human", question="Sure?"), DONE
    rig.go(*script, **check)
    with pytest.raises(InvalidValue, match=f"started with a {min(check)}"):
        rig.go(*script, answer="Yes.")
    assert rig.go(*script, answer="Yes.", **check).status == "done"
    assert rig.go().status == "done"


def test_an_answer_that_is_repeated_does_not_answer_the_next_question(rig):
    junior = Agent(ScriptedModel(call("ask_human", question="Drop the database?"), DONE))
    script = call("ask_human", question="Tidy up?"), call("junior", task="Tidy."), DONE
    go = partial(rig.go, *script, helpers={"junior": junior})
    first, second = go().question, go(answer="Yes.").question
    with pytest.raises(NotAllowed, match="Drop the database"):
        go(answer="Yes.")
    assert go(answer="Yes.", question=first).question == second == "2.1"
    assert go(answer="Yes.", question=second).status == "done"


def test_prose_alone_sends_nothing(rig):
    ask = call("ask_human", question="Shall I?")
    result = rig.go(call("mail", order="7"), "Should I really send it?", ask)
    assert (result.status, rig.shop.saw) == ("blocked", [])


def test_a_call_after_finish_does_not_vanish(rig):
    result = rig.go([DONE, call("charge", order="7")], call("charge", order="7"), DONE)
    assert [each.outcome for each in result.steps] == ["failure", "failure", "success", "success"]


@pytest.mark.parametrize(
    "field", [{"text": None}, {"calls": "x"}, {"tokens": -1}, {"stop": "length"}]
)
def test_a_malformed_reply_is_the_models_error(field):
    with pytest.raises(ModelError, match=f"{min(field)} must be"):
        Reply(**field)


def test_a_broken_failure_test_is_named(rig):
    rig.ledger.register(rig.shop.tool("pay", failure=lambda result: result["error"]))
    with pytest.raises(InvalidTool, match="failure= function of pay"):
        rig.go(call("pay", order="7"))


def test_only_an_async_run_uses_a_models_areply(every_rig):
    class Both:
        def reply(self, prompt):
            return Reply("sync")

        async def areply(self, prompt):
            return Reply("async")

    agent, mode = Agent(Both()), every_rig.mode
    with every_rig.ledger.run("job") as run:
        result = asyncio.run(agent.arun(run, "Go.")) if mode == "async" else agent.run(run, "Go.")
    assert result.answer == mode


def test_no_write_follows_one_that_may_be_half_done_until_the_model_has_seen_that(rig):
    rig.shop.fail("charge", LOST_REPLY)
    reply = [call("charge", order="7"), call("look"), call("notify", order="8")]
    result = rig.go(reply, DONE)
    assert ([each.attempted for each in result.steps], rig.shop.saw) == (
        [True, True, False],
        ["charge 7"],
    )
