import pytest

from ledger.agent import Action, Condition, Plan, Policy, Reply, Subgoal
from tests.support.script import DONE, call

BACK = call("backtrack", to="start", reason="wrong")


def test_turns_do_not_rewind_and_the_last_one_is_only_to_answer(every_rig):
    rig = every_rig
    script = (
        call("look"),
        BACK,
        call("mail", order="7"),
        [call("charge", order="7"), call("finish", answer="Half done.")],
        DONE,
    )
    result = rig.go(*script, policy=Policy().replace(turns=3))
    assert "turns 2" in rig.news(2)
    assert "turns 1" in rig.news(3)
    assert "has run out" in rig.news(4)
    assert (result.status, result.answer, rig.shop.saw) == ("exhausted", "Half done.", [])
    assert [each.status for each in result.undelivered] == ["staged"]
    assert (rig.go(*script).status, rig.model.prompts) == ("exhausted", [])

    assert rig.go(*script, policy=Policy().replace(turns=9)).status == "done"
    assert rig.shop.saw == ["mail 7"]


def test_a_task_that_just_fits_is_done(rig):
    assert rig.go(call("look"), DONE, policy=Policy().replace(turns=2)).status == "done"


def test_the_backtrack_tool_stays_on_offer_at_its_cap(rig):
    result = rig.go(call("look"), BACK, call("book", order="7"), BACK, "Stuck.", policy="minimal")
    assert (result.status, result.spent.backtracks) == ("exhausted", 1)
    assert "backtracks" in result.reason
    assert rig.shop.saw == ["book 7"]
    first = rig.model.prompts[0]
    assert all((e.system, e.tools) == (first.system, first.tools) for e in rig.model.prompts)


@pytest.mark.parametrize(("tokens", "status"), [(600, "exhausted"), (400, "done")])
def test_tokens(rig, tokens, status):
    script = [Reply(calls=[each], tokens=tokens) for each in (call("look"), BACK)]
    assert rig.go(*script, "So far.", policy=Policy().replace(tokens=1000)).status == status


def test_time_at_work_counts_and_waiting_for_a_person_does_not(rig):
    def slowly(line):
        return lambda prompt: rig.clock.advance(40) or line

    script = slowly(call("ask_human", question="Sure?")), slowly(call("look")), "So far."
    rig.go(*script, policy=Policy().replace(seconds=60))
    rig.clock.advance(3600)
    result = rig.go(*script, answer="Yes.")
    assert "seconds 20" in rig.news(2)
    assert (result.status, result.spent.seconds) == ("exhausted", 80)


def test_failed_tries_of_a_tool_are_capped_across_branches(rig):
    rig.decline("charge", reason="expired")
    rig.decline("charge", reason="stolen")
    a, b, c = (call("charge", order=each) for each in "ABC")
    result = rig.go(a, BACK, b, c, "Stuck.", policy=Policy().replace(tries_per_tool=2))
    assert "Tries left for this tool: 1" in rig.news(2)
    assert (result.status, len(rig.shop.requests)) == ("exhausted", 2)


def test_successes_are_not_tries_of_a_tool(rig):
    script = [call("charge", order=each) for each in "ABC"]
    assert rig.go(*script, DONE, policy=Policy().replace(tries_per_tool=1)).status == "done"


@pytest.mark.parametrize(("orders", "status"), [("ABZ", "exhausted"), ("AZB", "done")])
def test_writes_towards_a_subgoal_are_capped_until_its_milestone(rig, orders, status):
    goal = Condition(tool="book", args={"order": "Z"})
    plan = Plan(
        subgoals=[Subgoal(name="z", actions=[Action(tool="book")], milestone=goal)], stop=goal
    )
    script = [call("book", order=each) for each in orders]
    policy = Policy().replace(tries_per_subgoal=2)
    assert rig.go(*script, DONE, plan=plan, policy=policy).status == status


@pytest.mark.parametrize("last", ["I ran out.", call("look")], ids=["an answer", "another call"])
@pytest.mark.parametrize(("verdict", "saw"), [(True, ["mail 7"]), ("2 tests fail.", [])])
def test_work_is_verified_before_it_is_called_exhausted(every_rig, last, verdict, saw):
    policy = Policy().replace(turns=1)
    result = every_rig.go(call("mail", order="7"), last, verify=lambda: verdict, policy=policy)
    assert (result.status, every_rig.shop.saw) == ("done" if saw else "exhausted", saw)
    assert saw or result.reason.endswith("2 tests fail.")
