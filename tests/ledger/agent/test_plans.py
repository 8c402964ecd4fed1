"""Plans, constraints, the critic and helpers."""

import pytest

from ledger import InvalidValue
from ledger.adapters.models import ScriptedModel
from ledger.agent import Action, Agent, Condition, Constraint, Plan, Policy, Subgoal
from ledger.agent.conditions import matches
from tests.support.script import DONE, call, news, sight

LOOK, CHARGE, BOOK = call("look"), call("charge", order="7"), call("book", order="7")
BACK = call("backtrack", to="start", reason="wrong")
NO_CHARGE = Constraint(forbid=Action(tool="charge"), reason="The card is stolen.")


def plan_to(tool):
    done = Condition(tool=tool)
    subgoal = Subgoal(name="do it", actions=[Action(tool=tool, target="order:7")], milestone=done)
    return Plan(subgoals=[subgoal], stop=done)


def proposal(tool):
    return call("plan", **plan_to(tool).model_dump())


def outcomes(result):
    return "".join("+" if each.outcome == "success" else "-" for each in result.steps)


@pytest.mark.parametrize(
    ("pattern", "fits", "misses"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, {"a": True}),
        ({"a": {"b": 1}}, {"a": {"b": 1}}, {"a": "b"}),
        ({"$gt": 1, "$lte": 3}, 3, 1),
        ({"$lt": 1}, 0, "0"),
        ({"$gte": 1}, 1, None),
        ({"$not": {"$in": [1, 2]}}, 3, 2),
        ({"$contains": "ok"}, "all ok", 5),
        ({"$contains": {"id": 1}}, [{"id": 1, "x": 2}], [{"id": 2}]),
        ({"$glob": "*.py"}, "a.py", "a.PY"),
    ],
)
def test_patterns(pattern, fits, misses):
    assert matches(pattern, fits)
    assert not matches(pattern, misses)


def test_a_required_plan_comes_before_any_write_and_writes_must_fit_it(rig):
    script = LOOK, CHARGE, proposal("charge"), BOOK, call("charge", order="8"), CHARGE, DONE
    result = rig.go(*script, policy="strict")
    assert outcomes(result) == "+-+--++"
    assert (rig.shop.saw, result.steps[5].reached) == (["charge 7"], ["do it"])


def test_progress_is_a_milestone_on_this_branch(rig):
    script = LOOK, DONE, CHARGE, BACK, DONE, proposal("book"), CHARGE, DONE
    result = rig.go(*script, plan=plan_to("charge"))
    assert outcomes(result) == "+-++--++"
    assert "stopping condition" in result.steps[4].blocker
    assert "reached only on a dropped branch" in rig.news(5)


def test_a_condition_that_could_never_hold_is_refused(rig):
    typo = Constraint(forbid=Action(tool="charge", args={"cent": 5}))
    with pytest.raises(InvalidValue, match="no argument 'cent'"):
        rig.go(constraints=[typo])
    assert "There is no tool 'pay'" in rig.go(proposal("pay"), DONE).steps[0].blocker


def test_a_constraint_binds_what_it_names_until_its_condition_holds(rig):
    big = Action(tool="charge", args={"cents": {"$gt": 500}})
    dear = call("charge", order="8", cents=900)
    rule = Constraint(forbid=big, until=Condition(tool="look"))
    assert outcomes(rig.go(dear, CHARGE, LOOK, dear, DONE, constraints=[rule])) == "-++++"


def test_a_critics_constraints_bind_the_planner_and_survive_a_backtrack(rig):
    reviews = []
    script = proposal("charge"), BACK, proposal("charge"), proposal("book"), CHARGE, BOOK, DONE
    result = rig.go(*script, critic=lambda review: reviews.append(review) or [NO_CHARGE])
    assert outcomes(result) == "-+-+-++"
    assert "The card is stolen." in rig.news(3)
    assert (rig.shop.saw, len(reviews)) == (["book 7"], 3)


def test_a_critic_cannot_say_try_again(rig):
    with pytest.raises(InvalidValue, match="list of Constraint"):
        rig.go(proposal("charge"), critic=lambda review: "Try again.")


def test_a_model_as_critic_binds_by_its_calls_and_not_its_prose(rig):
    critic = ScriptedModel(
        "Never charge. Try again.", call("constrain", constraints=[NO_CHARGE.model_dump()])
    )
    again = call("charge", order="7", cents=5)
    script = proposal("charge"), CHARGE, "wrong", again, "right"
    result = rig.go(*script, critic=critic, verify=lambda answer: answer == "right" or "Disputed.")
    assert outcomes(result) == "++--+"
    assert "Disputed." in sight(critic.prompts[1])
    assert "Try again" not in rig.sight(5)


def test_a_helper_inherits_the_plan_the_constraints_and_what_is_left(every_rig):
    rig = every_rig
    junior = ScriptedModel(CHARGE, call("notify", order="7"), BOOK, "Booked.")
    result = rig.go(
        LOOK,
        call("junior", task="Book order 7."),
        DONE,
        helpers={"junior": Agent(junior)},
        plan=plan_to("book"),
        constraints=[NO_CHARGE],
        policy=Policy().replace(turns=10),
    )
    assert "turns 8" in sight(junior.prompts[0])
    assert "constraint forbids" in news(junior.prompts[1])
    assert "fits no action" in news(junior.prompts[2])
    assert (result.status, result.spent.turns, rig.shop.saw) == ("done", 7, ["book 7"])
    assert result.steps[1].reached == ["do it"]


def test_a_helper_cannot_outspend_its_parent(rig):
    junior = ScriptedModel(call("mail", order="7"), LOOK, "Not done.")
    script = call("junior", task="Mail."), "Not done."
    result = rig.go(*script, helpers={"junior": Agent(junior)}, policy=Policy().replace(turns=3))
    assert (result.steps[0].outcome, result.status, rig.shop.saw) == ("partial", "exhausted", [])


@pytest.mark.parametrize(
    ("then", "saw"), [(LOOK, ["book 7", "mail 7"]), (BACK, ["book 7", "unbook 7"])]
)
def test_a_helpers_work_is_sent_or_undone_with_its_parents(rig, then, saw):
    def next_move(prompt):
        assert rig.shop.saw == ["book 7"]
        return then

    junior = Agent(ScriptedModel(BOOK, call("mail", order="7"), DONE))
    rig.go(call("junior", task="Book."), next_move, DONE, helpers={"junior": junior})
    assert rig.shop.saw == saw


def test_a_helpers_question_reaches_the_person(rig):
    junior = ScriptedModel(call("ask_human", question="Which day?"), "Monday it is.")
    script, helpers = (call("junior", task="Book."), DONE), {"junior": Agent(junior)}
    assert rig.go(*script, helpers=helpers).reason == "Which day?"
    assert rig.go(*script, helpers=helpers, answer="Monday.").status == "done"
    assert [each.turn for each in junior.prompts] == [1, 2]
    assert "Monday." in news(junior.prompts[1])


def test_a_new_constraint_discards_what_it_forbids(rig):
    script = [call("mail", order="all"), call("mail", order="7")], call("ask_human", question="So?")
    rig.go(*script)
    ban = Constraint(forbid=Action(target="order:all"))
    assert rig.go(*script, DONE, DONE, answer="No.", constraints=[ban]).status == "done"
    assert rig.shop.saw == ["mail 7"]


def test_questions_can_be_forbidden_and_a_target_needs_its_kind(rig):
    for target in ("keep.txt", "file:keep.txt"):
        with pytest.raises(InvalidValue, match="starts with its kind"):
            rig.go(constraints=[Constraint(forbid=Action(target=target))])
    ban = Constraint(forbid=Action(tool="ask_human"))
    assert outcomes(rig.go(call("ask_human", question="So?"), DONE, constraints=[ban])) == "-+"


def test_what_an_unfinished_helper_spent_outlives_a_rewind(rig):
    helpers = {"junior": Agent(ScriptedModel(LOOK, BOOK, call("ask_human", question="So?")))}
    assert rig.go(call("junior", task="Book."), helpers=helpers).spent.turns == 4
    with rig.ledger.run("job") as run:
        run.backtrack("start", reason="A person rewound it.")
    assert rig.go(None, DONE, helpers=helpers).spent.turns == 5


def test_no_helper_starts_once_the_budget_is_spent(rig):
    many = [call("junior", task=str(number)) for number in range(10)]
    helpers = {"junior": Agent(ScriptedModel(DONE))}
    assert rig.go(many, DONE, helpers=helpers, policy=Policy().replace(turns=2)).spent.turns == 3
