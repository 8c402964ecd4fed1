"""Each loop is named when it happens, and honest work that looks like it is left alone."""

import pytest

from ledger import tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Policy
from tests.support.script import call, reconsider

pytestmark = pytest.mark.usefixtures("at_once")

LOOK, CHARGE = call("look"), call("charge", order="7")


def loops(result):
    return [each.loop for each in result.steps[:-1]]


# Amnesia.


def test_a_read_with_nothing_new_is_named_and_then_refused(rig):
    assert loops(rig.go(LOOK, LOOK, LOOK, "Done.")) == [None, "amnesia", "amnesia"]
    assert len(rig.looks) == 2


def test_a_read_is_no_loop_after_a_write_or_a_rewind_or_with_news(rig):
    rig.views["shelf"] = ["empty", "full"]
    back = call("backtrack", to="start", reason="wrong")
    assert loops(rig.go(LOOK, LOOK, CHARGE, LOOK, back, LOOK, "Done.")) == [None] * 6


def test_a_failed_call_is_refused_until_something_is_new(rig):
    rig.decline("charge")
    result = rig.go(CHARGE, CHARGE, reconsider(), LOOK, CHARGE, "Done.")
    assert loops(result) == [None, "amnesia", None, None, None]
    assert (len(rig.shop.requests), rig.shop.saw) == (2, ["charge 7"])


def test_a_rewind_does_not_forget_what_failed(rig):
    rig.decline("charge")
    result = rig.go(CHARGE, call("backtrack", reason="declined"), CHARGE, "Done.")
    assert (loops(result)[2], len(rig.shop.requests)) == ("amnesia", 1)


def test_the_same_write_is_held_once(rig):
    assert loops(rig.go(CHARGE, CHARGE, CHARGE, "Done."))[1] == "amnesia"
    assert rig.shop.saw == ["charge 7"] * 2


def test_paced_polling_is_progress(rig, monkeypatch):
    states, pauses = ["running"] * 5 + ["passed"], []
    monkeypatch.setattr("time.sleep", pauses.append)
    rig.ledger.register(tool(lambda: states.pop(0), name="build", read_only=True, poll=30))
    result = rig.go(*[call("build")] * 6, "Done.")
    assert (loops(result), states) == ([None] * 6, [])
    assert [each for each in pauses if each] == [30] * 5


def test_so_is_polling_with_any_tool_after_a_wait(rig, monkeypatch):
    monkeypatch.setattr("time.sleep", (pauses := []).append)
    rig.views["shelf"] = [LookupError("not yet"), LookupError("not yet"), "running", "running"]
    result = rig.go(*[[call("wait", seconds=5), LOOK]] * 5, "Done.")
    assert {(each.loop, each.trigger) for each in result.steps} == {(None, None)}
    assert (len(rig.looks), [each for each in pauses if each]) == (5, [5] * 5)


def test_commands_that_fail_in_silence_are_no_loop(rig):
    def grep(word):
        return {"exit": 1, "output": ""}

    rig.ledger.register(tool(grep, repeatable=True, failure=lambda result: result["exit"]))
    assert loops(rig.go(call("grep", word="a"), call("grep", word="b"), "Done.")) == [None] * 2


def test_with_loops_off_nothing_is_refused(rig):
    rig.decline("charge", 3)
    assert loops(rig.go(CHARGE, CHARGE, CHARGE, "Done.", policy="off")) == [None] * 3
    assert len(rig.shop.requests) == 3


# Disagreement.


def test_two_writes_that_alternate(rig):
    low, high = call("charge", order="7", cents=1), call("charge", order="7", cents=2)
    result = rig.go(low, high, low, high, "Done.")
    assert loops(result) == [None, None, None, "disagreement"]
    assert result.steps[3].trigger == "alternation"


def test_two_forks_that_alternate(rig):
    a, b = call("book", order="A"), call("book", order="B")
    first, second = (call("backtrack", to="start", reason=why) for why in ("too dear", "too far"))
    assert loops(rig.go(a, first, b, second, a, "Done."))[4] == "disagreement"
    assert "too dear" in rig.news(6)


def test_two_roles_that_alternate(rig):
    helpers = {"author": Agent(ScriptedModel("Tabs.")), "editor": Agent(ScriptedModel("Spaces."))}
    rounds = [call(name, task=f"Round {n}.") for n in (1, 2) for name in helpers]
    assert loops(rig.go(*rounds, "Done.", helpers=helpers))[3] == "disagreement"


def test_taking_turns_on_new_work_is_no_disagreement(rig):
    script = [call(name, order=order) for order in "ABC" for name in ("book", "charge")]
    assert loops(rig.go(*script, "Done.")) == [None] * 6


# Optimism.


def test_a_variant_of_a_failed_call_is_refused(rig):
    rig.decline("charge")
    result = rig.go(CHARGE, call("charge", order="7", cents=99), "Done.")
    assert (loops(result), result.steps[1].trigger) == ([None, "optimism"], "variant")
    assert len(rig.shop.requests) == 1


def test_another_target_or_a_look_in_between_is_no_variant(rig):
    rig.decline("charge", reason="expired")
    rig.decline("charge", reason="too much")
    moves = CHARGE, call("charge", order="8"), LOOK, call("charge", order="8", cents=9)
    assert loops(rig.go(*moves, "Done.")) == [None] * 4


def test_mending_bad_arguments_is_no_variant(rig):
    assert loops(rig.go(call("charge", order="7", cents="lots"), CHARGE, "Done.")) == [None] * 2
    assert rig.shop.saw == ["charge 7"]


# Ungrounded.


@pytest.fixture
def refunded(rig):
    made = []
    rig.ledger.register(tool(lambda charge_id: made.append(charge_id), name="refund"))
    rig.views["shelf"] = [{"charges": ["ch_81"]}]
    return made


def test_an_invented_id_is_held_once(rig, refunded):
    guess = call("refund", charge_id="ch_99")
    result = rig.go(LOOK, guess, guess, "Done.")
    assert (loops(result)[1], result.steps[1].attempted) == ("ungrounded", False)
    assert refunded == ["ch_99"]


@pytest.mark.parametrize("id", ["ch_99", 1, 5])
def test_a_grounded_policy_never_allows_one(rig, refunded, id):
    guess = call("refund", charge_id=id)
    rig.go(guess, guess, "Done.", policy=Policy(grounded=True))
    assert refunded == []


def test_ids_from_the_task_or_a_result_are_grounded(rig, refunded):
    moves = LOOK, call("refund", charge_id="ch_81"), call("refund", charge_id=7)
    assert loops(rig.go(*moves, "Done.", policy=Policy(grounded=True))) == [None] * 3
    assert refunded == ["ch_81", 7]


@pytest.mark.parametrize("fails", [True, False])
def test_finishing_before_seeing_a_failure(rig, fails):
    rig.decline("charge", int(fails))
    result = rig.go([CHARGE, call("finish", answer="Paid.")], "It was declined.")
    assert result.steps[1].loop == ("ungrounded" if fails else None)
    assert result.answer == ("It was declined." if fails else "Paid.")
