"""`agent.send`, wherever the run has got to."""

import pytest

from ledger import InvalidValue, ModelError, NotAllowed, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Action, Agent, Condition, Constraint, Plan, Policy, Reply, Subgoal
from tests.support.script import DONE, call

LOOK, CHARGE, MAIL = call("look"), call("charge", order="7"), call("mail", order="7")
BACK = call("backtrack", to="start", reason="wrong")


def said(answer):
    return call("finish", answer=answer)


def test_each_message_has_the_same_memory_and_a_new_budget(every_rig):
    rig, policy = every_rig, Policy().replace(turns=3)
    script = CHARGE, MAIL, said("Paid."), CHARGE, LOOK, said("Paid again."), "You are welcome."
    assert rig.send("Pay order 7.", *script, policy=policy).answer == "Paid."
    result = rig.send("Pay it once more.", *script)
    assert (result.status, result.answer, result.spent.turns) == ("done", "Paid again.", 3)
    assert [(each.number, each.loop) for each in result.steps] == [(4, None), (5, None), (6, None)]
    assert rig.shop.saw == ["charge 7", "mail 7", "charge 7"]
    assert "Pay order 7." in rig.sight(4)
    assert rig.go(task=None).answer == rig.go(task="Pay it once more.").answer == "Paid again."
    assert rig.send("Thanks.", *script).answer == "You are welcome."


def test_the_same_words_twice_are_two_messages(rig):
    assert [rig.send("Next.", "One.", "Two.").answer for _ in range(2)] == ["One.", "Two."]


def test_what_the_model_was_sent_stays_as_it_was(rig):
    script = LOOK, DONE, DONE
    rig.send("Look.", *script)
    before = rig.model.prompts[-1]
    rig.send("Again.", *script)
    (after,) = rig.model.prompts
    assert (after.messages[: len(before.messages)], after.tools) == (before.messages, before.tools)


@pytest.mark.parametrize(("to", "undone"), [("start", ["unbook 7"]), ("step-1", [])])
def test_the_model_cannot_go_back_past_the_users_message(rig, to, undone):
    script = CHARGE, DONE, call("book", order="7"), call("backtrack", to=to, reason="No."), DONE
    rig.send("Pay.", *script)
    rig.send("Now book it.", *script)
    assert rig.shop.saw == ["charge 7", "book 7", *undone]
    assert "Now book it." in rig.sight(5)


def test_a_person_can_and_the_earlier_task_is_then_the_runs_again(rig):
    script = CHARGE, said("Paid."), call("book", order="7"), said("Booked.")
    rig.send("Pay.", *script)
    with rig.ledger.run("job") as run:
        paid = run.checkpoint("paid")
    rig.send("Book.", *script)
    with rig.ledger.run("job") as run:
        run.backtrack(paid, reason="Not wanted.")
    assert rig.go(task="Pay.").answer == "Paid."
    assert rig.shop.saw == ["charge 7", "book 7", "unbook 7"]


def test_a_message_answers_a_question_even_in_the_same_words(rig):
    script = MAIL, call("ask_human", question="Send?"), call("ask_human", question="Sure?"), DONE
    assert rig.send("Write.", *script).reason == "Send?"
    assert rig.send("Yes.", *script).reason == "Sure?"
    assert (rig.send("Yes.", *script).status, rig.shop.saw) == ("done", ["mail 7"])


def test_a_message_that_is_sent_again_after_a_crash_resumes(rig):
    rig.send("Hello.", DONE)
    with pytest.raises(ModelError):
        rig.send("Pay.", DONE, CHARGE)
    assert rig.send("Pay.", DONE, CHARGE, DONE).status == "done"
    assert (rig.sight(3).count("Pay."), rig.shop.saw) == (1, ["charge 7"])


def test_a_new_message_stops_the_rest_of_a_reply_and_what_it_staged(rig):
    def crash(step):
        if step.tool == "charge":
            raise KeyboardInterrupt

    script = [MAIL, CHARGE, call("book", order="7")], DONE
    with pytest.raises(KeyboardInterrupt):
        rig.send("Do it all.", *script, on_step=crash)
    assert rig.send("Stop.", *script).status == "done"
    assert rig.shop.saw == ["charge 7"]
    assert all(each in rig.news(2) for each in ("written again", "discarded", "Stop."))


def test_what_an_exhausted_task_and_its_helper_staged_is_not_sent_with_the_next(rig):
    helpers = {"clerk": Agent(ScriptedModel(call("mail", order="8"), DONE))}
    script = [MAIL, call("clerk", task="Mail.")], "Not done.", DONE
    policy = Policy().replace(turns=3)
    assert rig.send("Write.", *script, policy=policy, helpers=helpers).status == "exhausted"
    assert rig.send("Never mind.", *script, helpers=helpers).status == "done"
    assert rig.shop.saw == []
    assert rig.news(3).count("discarded") >= 2


def test_the_conversation_goes_on_while_an_approval_is_awaited(rig):
    rig.ledger.register(rig.shop.tool("pay", approval=True))
    script = call("pay", order="7"), said("Not yet."), said("It is paid.")
    (waiting,) = rig.send("Pay.", *script).undelivered
    result = rig.send("Any news?", *script)
    assert (result.status, result.answer) == ("waiting", "Not yet.")
    rig.ledger.approve(waiting)
    assert (rig.send("And now?", *script).status, rig.shop.saw) == ("done", ["pay 7"])
    assert "applied" in rig.news(3)


def test_constraints_and_a_given_plan_stay_and_the_models_plan_does_not(rig):
    paid = Condition(tool="charge")
    plan = Plan(
        subgoals=[Subgoal(name="a", actions=[Action(tool="charge")], milestone=paid)], stop=paid
    )
    book = call("book", order="7")
    script = call("plan", **plan.model_dump()), CHARGE, DONE, [book, MAIL], DONE, CHARGE, DONE
    script += book, DONE
    rig.send("Pay.", *script, constraints=[Constraint(forbid=Action(tool="mail"))])
    rig.send("Book.", *script)
    rig.send("Keep to this.", *script, plan=plan)
    rig.send("Book again.", *script)
    assert rig.shop.saw == ["charge 7", "book 7", "charge 7"]


def test_a_compaction_keeps_what_was_said(rig):
    looks = [call("look", at=f"{number} " + "x" * 400) for number in range(12)]
    script = said("It is 42."), *looks, "Noted.", *looks, DONE
    for message in ("What is the code?", "Remember it.", "Use it."):
        rig.send(message, *script, policy=Policy(context_tokens=2000))
    last = rig.model.prompts[-1].messages
    dialogue = ["What is the code?", "It is 42.", "Remember it.", "Noted.", "Use it."]
    assert [each["content"] for each in last[:5]] == dialogue
    assert "compacted" in last[5]["content"]


def test_attempts_can_take_any_message(rig):
    def reply(prompt):
        asked = [each["content"] for each in prompt.messages if each["content"].startswith("Book")]
        is_booked = len([each for each in prompt.messages if each["role"] == "tool"]) == len(asked)
        return asked[-1][-1] if is_booked else call("book", order=asked[-1][-1])

    for order, attempts in zip("ABC", (2, None, 2), strict=True):
        result = rig.send(f"Book {order}", *[reply] * 9, verify=lambda: True, best_of=attempts)
        assert (result.answer, len(result.attempts)) == (order, attempts or 0)
    assert sorted(each.args["order"] for each in rig.ledger.effects(status="applied")) == [*"ABC"]


def test_a_message_that_cannot_be_taken_is_refused_and_not_logged(rig):
    rig.ledger.register(rig.shop.tool("pay", approval=True))
    helpers = {"payer": Agent(ScriptedModel(call("pay", order="7")))}
    rig.send("Pay.", call("payer", task="Pay."), helpers=helpers)
    with pytest.raises(NotAllowed, match="a helper at work"):
        rig.send("Hurry.", helpers=helpers)
    with pytest.raises(InvalidValue, match="some text"):
        rig.send(" ")
    rig.ledger.hold("job")
    with pytest.raises(NotAllowed, match="on hold"):
        rig.send("Hurry.")
    assert "Hurry." not in str([each.content for each in rig.ledger.events("job")])


def test_a_message_with_an_id_is_taken_once(rig):
    script = CHARGE, said("Paid."), CHARGE, said("Paid again.")
    answers = [rig.send("Pay.", *script, id=each).answer for each in ("a", "a", "b", "a")]
    assert answers == ["Paid.", "Paid.", "Paid again.", "Paid again."]
    assert rig.shop.saw == ["charge 7"] * 2


def test_a_redone_write_of_an_unfinished_task_is_not_sent_either(rig):
    again = call("backtrack", to="here", reason="It was right.", redo=True)
    script = [MAIL, call("checkpoint", label="here")], BACK, again, "Out of turns.", DONE
    assert rig.send("Write.", *script, policy=Policy().replace(turns=3)).undelivered
    assert (rig.send("Send nothing.", *script).status, rig.shop.saw) == ("done", [])


def test_an_unfinished_helpers_mail_does_not_trouble_later_answers(rig):
    clerk = Agent(ScriptedModel(MAIL, "Not done."), policy=Policy().replace(turns=1))
    script, helpers = (call("clerk", task="Mail."), DONE, "Welcome."), {"clerk": clerk}
    rig.send("Write.", *script, helpers=helpers)
    assert (rig.send("Thanks.", *script, helpers=helpers).answer, rig.shop.saw) == ("Welcome.", [])


def test_unfinished_work_keeps_its_check(rig):
    rig.send("Write.", MAIL, DONE, verify=lambda: False, policy=Policy().replace(turns=1))
    with pytest.raises(InvalidValue, match="started with a verify"):
        rig.send("Keep going.")
    with pytest.raises(InvalidValue, match="need a verify"):
        rig.send("Keep going.", best_of=2)
    assert [each.status for each in rig.ledger.effects()] == ["staged"]


def test_an_id_that_was_refused_is_not_known_in_the_next_task_and_the_users_is(rig):
    made = []
    rig.ledger.register(tool(lambda order_id: made.append(order_id), name="refund"))
    script = [call("refund", order_id="X9"), "No."] * 3
    for message in ("Refund it.", "Try again.", "It is X9."):
        rig.send(message, *script, policy=Policy(grounded=True))
        assert made == ["X9"] * ("X9" in message)


def test_asking_for_the_same_again_is_no_loop(rig):
    rig.decline("charge", 2)
    script = LOOK, CHARGE, "It failed.", LOOK, CHARGE, CHARGE, DONE
    rig.send("Pay.", *script)
    assert {each.loop for each in rig.send("Try twice more.", *script).steps} == {None}
    assert rig.shop.saw == ["charge 7"]


def test_an_earlier_tasks_write_lifts_no_new_constraint(rig):
    rule = Constraint(forbid=Action(tool="book"), until=Condition(tool="charge"))
    script = CHARGE, DONE, call("book", order="7"), DONE
    rig.send("Pay.", *script)
    rig.send("Pay again, and then book.", *script, constraints=[rule])
    assert rig.shop.saw == ["charge 7"]


def test_an_impatient_user_gets_no_second_request_for_approval(rig):
    rig.ledger.register(rig.shop.tool("pay", approval=True))
    script = call("pay", order="7"), call("pay", order="7"), said("It waits.")
    rig.send("Pay.", *script)
    assert len(rig.send("Please go ahead.", *script).undelivered) == 1


def test_an_erased_message_leaves_no_copy_no_task_and_no_thinking(rig):
    thought = Reply("Hello.", native={"signed": "Hm."})
    rig.send("Hello.", thought)
    with pytest.raises(ModelError):
        rig.send("My word is hunter2.", thought)
    rig.ledger.erase(containing="hunter2")
    with pytest.raises(NotAllowed, match="was erased"):
        rig.go(task=None)
    rig.send("Go on.", None, DONE)
    assert "Hm." not in str(rig.model.prompts)
    rig.send("It is sesame.", *[DONE] * 3, verify=lambda: True, best_of=2)
    said = (
        e for e in rig.ledger.events("job") if e.kind == "appended" and "sesame" in str(e.content)
    )
    rig.ledger.erase("job", next(said).offset)
    assert "sesame" not in str([rig.ledger.events(each.name) for each in rig.ledger.runs()])


def test_a_task_that_run_refuses_does_not_reopen_the_last_one(rig):
    rig.ledger.register(rig.shop.tool("pay", approval=True))
    script = call("pay", order="7"), said("Soon."), said("You are welcome.")
    (waiting,) = rig.send("Pay.", *script).undelivered
    rig.send("Any news?", *script, verify=lambda: True)
    rig.ledger.approve(waiting)
    with pytest.raises(InvalidValue, match="has another task"):
        rig.go(task="Thanks!")
    assert rig.send("Thanks!", *script).answer == "You are welcome."


@pytest.mark.parametrize("is_decided_first", [True, False])
@pytest.mark.parametrize(("decision", "saw"), [("approve", ["pay 7", "mail 7"]), ("reject", [])])
def test_a_mail_follows_its_approval_whenever_the_user_writes(rig, is_decided_first, decision, saw):
    rig.ledger.register(rig.shop.tool("pay", approval=True))
    script = [call("pay", order="7"), MAIL], *map(said, ("Soon.", "It is decided.", "As I said."))
    (waiting,) = rig.send("Pay.", *script).undelivered
    if not is_decided_first:
        assert (rig.send("Any news?", *script).answer, rig.shop.saw) == ("Soon.", [])
    getattr(rig.ledger, decision)(waiting)
    result = rig.send("Thanks!", *script) if is_decided_first else rig.go(*script, task=None)
    assert (result.status, rig.shop.saw) == ("done", saw)
    assert result.answer == rig.go(task=None).answer
    assert is_decided_first or result.answer == "It is decided."
