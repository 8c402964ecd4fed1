"""By default a rule advises, and binds only if the same trouble returns. Good work is let be."""

from functools import partial

import pytest

from ledger import Ledger, NotApplied, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Action, Agent, Condition, Constraint, Plan, Policy, Subgoal
from ledger.tools import Workspace
from tests.support.script import DONE, call, reconsider
from tests.support.shop import LOST_REPLY

LOOK, CHARGE, BOOK = call("look"), call("charge", order="7"), call("book", order="7")


def story(result):
    """For each step but the last: made (+) or refused (-), its loop, and ! for a demand."""
    return [
        f"{'+' if each.attempted else '-'}{each.loop or ''}{'!' * bool(each.trigger)}"
        for each in result.steps[:-1]
    ]


# The four loops.


def test_a_failed_call_is_made_once_more_and_then_refused(every_rig):
    rig = every_rig
    rig.decline("charge", 3)
    assert story(rig.go(CHARGE, CHARGE, CHARGE, "No luck.")) == ["+", "+amnesia", "-amnesia!"]
    assert "refused now until something is new" in rig.news(3)
    assert len(rig.shop.requests) == 2


def test_so_is_one_whose_error_has_a_timestamp(rig):
    for second in range(3):
        rig.decline("charge", reason=f"declined at 12:00:0{second}")
    assert story(rig.go(CHARGE, CHARGE, CHARGE, "No luck.")) == ["+", "+amnesia", "-amnesia!"]


def test_advice_outlasts_a_resume(rig):
    rig.decline("charge", 3)
    script = CHARGE, CHARGE, CHARGE, "No luck."
    rig.go(*script, policy=Policy().replace(turns=2))
    rig.go(CHARGE, CHARGE, None, CHARGE, "No luck.", policy=Policy())
    assert len(rig.shop.requests) == 2


def test_a_repeated_write_is_named_and_then_held(rig):
    assert story(rig.go(CHARGE, CHARGE, CHARGE, "Done.")) == ["+", "+amnesia", "-amnesia"]
    assert "done again" in rig.news(3)


def test_a_write_that_reports_a_failure_is_advised_on_before_any_repeat(rig):
    rig.ledger.register(rig.shop.tool("pay", failure=lambda result: True))
    assert story(rig.go(*[call("pay", order="7")] * 2, "Unsure.")) == ["+", "-amnesia!"]
    assert "may have taken effect" in rig.news(2)
    assert rig.shop.saw == ["pay 7"]


@pytest.mark.parametrize("error", ["declined", "declined {} cents"])
def test_variants_that_fare_no_better(rig, error):
    for cents in range(1, 4):
        rig.decline("charge", reason=error.format(cents))
    script = [call("charge", order="7", cents=cents) for cents in range(1, 4)]
    assert story(rig.go(*script, "No luck.")) == ["+", "+optimism", "-optimism!"]


def test_one_failure_from_other_writes(rig):
    rig.decline("charge", 3)
    script = *(call("charge", order=each) for each in "ABC"), BOOK, LOOK, reconsider(), BOOK
    result = rig.go(*script, "Done.")
    assert story(result) == ["+", "+optimism", "+optimism!", "-", "+", "-", "+"]


def test_two_writes_that_alternate(rig):
    low, high = call("charge", order="7", cents=1), call("charge", order="7", cents=2)
    result = rig.go(low, high, low, high, low, high, "Done.")
    assert story(result)[3:] == ["+disagreement", "+disagreement!", "-"]


def test_two_branches_that_alternate(rig):
    a, b = ([call(name, order=order) for name in ("book", "charge")] for order in "AB")
    back = call("backtrack", to="start", reason="The other is better.")
    result = rig.go(*a, back, *b, back, *a, back, *b, "Done.")
    assert [each.number for each in result.steps if each.trigger] == [11]


def test_invented_ids_that_fail(rig):
    def refund(charge_id):
        raise NotApplied(f"There is no {charge_id}.")

    rig.ledger.register(tool(refund, target="charge_id"))
    result = rig.go(*(call("refund", charge_id=f"ch_{n}") for n in (91, 92)), "No luck.")
    assert story(result) == ["+ungrounded", "-ungrounded"]


def test_a_check_that_keeps_saying_the_same(rig):
    verdicts = iter(["Unpaid."] * 3 + [True])
    result = rig.go("A.", "B.", "C.", "D.", verify=lambda: next(verdicts))
    assert story(result) == ["-", "-amnesia", "-amnesia!"]


def test_a_hypothesis_that_is_refuted_twice(rig):
    rig.views["shelf"] = ["empty", "still empty"]
    guess = call("hypothesis", claim="In stock.", prediction={"tool": "look", "result": "full"})
    other = call("book", order="7")
    result = rig.go(guess, LOOK, other, guess, LOOK, "Done.")
    assert [each.trigger for each in result.steps[:-1]] == [None] * 4 + ["contradiction"]


def test_waiting_is_a_way_on_after_a_refused_repeat(rig, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    rig.decline("charge", 2)
    rig.go(CHARGE, CHARGE, CHARGE, call("wait", seconds=5), CHARGE, "Done.")
    assert rig.shop.saw == ["charge 7"]


# A stubborn model.


@pytest.mark.parametrize("policy", ["off", "default", "strict"])
@pytest.mark.parametrize(
    "replies",
    [
        [call("notify", order="7")],
        [call("charge", order="7", cents="lots")],
        [call("nothing")],
        [""],
        ["It is done."],
        [call("notify", order="7"), call("note", text="Hm.")],
        [call("notify", order=str(number)) for number in range(9)],
    ],
    ids=["forbidden", "malformed", "unknown", "empty", "unchecked", "with notes", "varied"],
)
def test_repeating_what_is_refused_ends_the_run(rig, policy, replies):
    ban = Constraint(forbid=Action(tool="notify"))
    result = rig.go(*replies * 50, policy=policy, constraints=[ban], verify=lambda: False)
    assert (result.status, rig.shop.requests) == ("exhausted", [])
    assert "repeating refused calls" in result.reason
    assert sum(each.outcome != "success" for each in result.steps) == 7


def test_so_does_repeating_what_the_guard_refuses(rig):
    rig.shop.fail("charge", LOST_REPLY)
    result = rig.go(*[CHARGE] * 50, policy="off")
    assert (result.status, result.spent.turns, rig.shop.saw) == ("exhausted", 8, ["charge 7"])


def test_refusals_between_real_work_and_new_answers_do_not(rig):
    looks = [[call("nothing"), call("look", at=str(number))] for number in range(8)]
    assert rig.go(*looks, *"ABCDEFGH", verify=lambda answer: answer == "H").status == "done"


# Good work, in a real folder.


def sh(command):
    return call("shell", command=command)


def edit(old, new):
    return call("edit_file", path="code.txt", old=old, new=new)


READ, SUITE = call("read_file", path="code.txt"), sh("! grep BUG code.txt")
BUGS = [f"BUG{number:02}" for number in range(6)]
GOOD_WORK = {
    "a corrected edit": [edit("bug00", "ok"), edit("BUG00", "ok")],
    "an edit that is corrected twice": [
        edit("bug00", "ok"),
        edit("BUG", "ok"),
        edit("BUG00", "ok"),
    ],
    "an edit that is sent again, then corrected": [*[edit("x", "y")] * 2, edit("BUG00", "ok")],
    "a flaky suite": [sh("test -e ../ran || { touch ../ran; echo timeout; exit 1; }")] * 2,
    "searches that find nothing": [sh(f"grep -n word{n} code.txt") for n in range(8)],
    "files that are not there": [call("read_file", path=f"{n}.cfg") for n in range(3)] + [READ],
    "a suite that fails less": [e for bug in BUGS for e in (SUITE, READ, edit(bug, "ok"))]
    + [SUITE],
    "mending and testing in one command": [
        sh(f"sed -i s/{bug}/ok/ code.txt && ! grep BUG code.txt") for bug in BUGS
    ],
    "red, green, red, green": [sh("! grep -q new code.txt")]
    + [
        step
        for n in range(6)
        for change in (edit(f"BUG0{n}", "new"), edit("new", f"ok{n}"))
        for step in (change, sh("! grep -q new code.txt"))
    ],
    "an edit that is tried and taken out": [
        edit("BUG00", "try"),
        SUITE,
        edit("try", "BUG00"),
        SUITE,
    ],
    "a second look": [READ, SUITE, READ, edit("BUG00", "ok"), READ],
}


@pytest.mark.parametrize("script", GOOD_WORK.values(), ids=GOOD_WORK)
def test_good_work_is_never_refused(tmp_path, script):
    (project := tmp_path / "project").mkdir()
    (project / "code.txt").write_text("\n".join(BUGS))
    model, policy = ScriptedModel(*script, DONE), Policy().replace(tries_per_tool=4)
    tools = Workspace(project, shell=True).tools
    with Ledger(tmp_path / "agent.db", tools) as ledger, ledger.run("job") as run:
        result = Agent(model, policy=policy).run(run, "Mend it.")
    assert result.status == "done"
    assert [(each.attempted, each.trigger) for each in result.steps[:-1]] == [(True, None)] * len(
        script
    )


def test_ids_that_the_model_knows_or_makes_are_never_refused(rig):
    made = []
    rig.ledger.register(tool(lambda user_id: made.append(user_id), name="enrol"))
    rig.go(*(call("enrol", user_id=each) for each in ("ana", "bo", "cy")), "Done.")
    assert made == ["ana", "bo", "cy"]


def test_a_form_that_is_put_right_field_by_field(rig):
    for problem in ("too much", "too little", "not a round sum"):
        rig.decline("charge", reason=problem)
    script = [call("charge", order="7", cents=cents) for cents in (900, 1, 55, 50)]
    assert story(rig.go(*script, "Done.")) == ["+"] * 4


def test_looking_in_many_places_holds_up_no_write(rig):
    rig.views |= {place: [LookupError("nothing here")] for place in "ABCD"}
    rig.go(*(call("look", at=place) for place in "ABCD"), BOOK, "Done.")
    assert rig.shop.saw == ["book 7"]


# Progress.


@pytest.mark.parametrize(("moves", "status"), [(True, "done"), (False, "exhausted")])
def test_only_a_failure_that_changes_refills_the_tries_of_a_tool_and_a_subgoal(rig, moves, status):
    rig.views["shelf"] = [LookupError(f"{n * moves} missing") for n in range(6, 0, -1)] + ["full"]
    full = Condition(tool="look", result="full")
    plan = Plan(subgoals=[Subgoal(name="fill", actions=[Action()], milestone=full)], stop=full)
    script = [each for n in range(6) for each in (LOOK, call("book", order=str(n)))]
    go = partial(rig.go, *script, LOOK, DONE, plan=plan)
    assert go(policy=Policy().replace(tries_per_tool=3, tries_per_subgoal=3)).status == status


def test_a_model_that_insists_on_one_write_again_and_again_is_stopped(rig):
    result = rig.go(*[CHARGE] * 50)
    assert (result.status, len(rig.shop.saw)) == ("exhausted", 7)


def test_a_search_through_many_missing_files_uses_no_tries(rig):
    rig.views |= {str(at): [LookupError(f"no {at}")] for at in range(20)}
    assert rig.go(*(call("look", at=str(at)) for at in range(21)), DONE).status == "done"


def test_a_call_that_has_shown_itself_flaky_can_be_repeated(rig):
    broken = LookupError("It failed.")
    rig.views["shelf"] = [broken, "fine", "fine", "fine", broken, broken, broken]
    assert story(rig.go(*[LOOK] * 7, "It is flaky.")) == ["+"] * 7


def test_going_back_is_as_good_as_reconsidering(rig):
    rig.decline("charge", 2)
    rig.go(CHARGE, CHARGE, CHARGE, call("backtrack", reason="Not by card."), BOOK, DONE)
    assert rig.shop.saw == ["book 7"]
