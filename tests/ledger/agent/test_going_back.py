"""The model returns to a branch that it had dropped."""

from ledger.agent import Action, Condition, Constraint, Plan, Subgoal
from tests.support.script import DONE, call

THERE_AND_AWAY = (
    [call("book", order="A"), call("mail", order="A"), call("checkpoint", label="at-a")],
    call("backtrack", to="start", reason="B may be better."),
    call("book", order="B"),
)
AWAY = ["book A", "unbook A", "book B", "unbook B"]


def back(**more):
    return call("backtrack", to="at-a", reason="A was better.", **more)


def test_with_redo_it_stands_again_and_the_model_is_told(every_rig):
    rig = every_rig
    assert rig.go(*THERE_AND_AWAY, back(redo=True), DONE).status == "done"
    assert rig.shop.saw == [*AWAY, "book A", "mail A"]
    assert len(set(rig.shop.keys("book"))) == 3
    assert '## Checkpoints on dropped branches\n"before-book-1", "at-a"' in rig.news(3)
    assert "applied. It happened. It redoes an earlier call" in rig.news(5)


def test_without_redo_nothing_is_made_and_the_model_may_make_it_itself(rig):
    rig.go(*THERE_AND_AWAY, back(), call("book", order="A"), DONE)
    assert 'no longer hold:\n- book({"order": "A"' in rig.news(5)
    assert rig.shop.saw == [*AWAY, "book A"]


def test_the_model_is_told_of_a_redo_that_fails(rig):
    def too_late(prompt):
        rig.decline("book", reason="sold out")
        return back(redo=True)

    rig.go(*THERE_AND_AWAY, too_late, DONE)
    assert 'It redoes an earlier call that had been taken back. Detail: "sold out"' in rig.news(5)
    assert rig.shop.saw == AWAY


def test_a_milestone_counts_only_once_its_write_has_been_redone(rig):
    booked = Condition(tool="book", args={"order": "A"})
    actions = [Action(tool="book"), Action(tool="mail")]
    plan = Plan(subgoals=[Subgoal(name="hotel", actions=actions, milestone=booked)], stop=booked)
    result = rig.go(*THERE_AND_AWAY, back(), DONE, back(redo=True), DONE, plan=plan)
    assert "stopping condition does not hold" in rig.news(6)
    assert (result.status, rig.shop.saw) == ("done", [*AWAY, "book A", "mail A"])


def test_a_redo_keeps_to_the_constraints(rig):
    script = (*THERE_AND_AWAY, call("ask_human", question="Which?"), back(redo=True), DONE)
    rig.go(*script)
    rig.go(*script, answer="B.", constraints=[Constraint(forbid=Action(target="order:A"))])
    assert "That would redo book. Not made: a constraint forbids it." in rig.news(6)
    assert rig.shop.saw == AWAY[:3]
