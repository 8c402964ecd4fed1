import pytest

from ledger.adapters.models import ScriptedModel
from ledger.agent import Reply
from tests.support.script import call, reconsider, sight

pytestmark = pytest.mark.usefixtures("at_once")

LOOK, CHARGE = call("look"), call("charge", order="7")
BOOK = call("book", order="7")
DEMAND = "Call reconsider before any other write"


def suppose(claim, view, at="shelf", **more):
    prediction = {"tool": "look", "args": {"at": at}, "result": view}
    return call("hypothesis", claim=claim, prediction=prediction, **more)


def triggers(result):
    return [each.trigger for each in result.steps[:-1]]


def test_the_same_failure_demands_a_note_before_any_write(every_rig):
    rig = every_rig
    rig.decline("charge", 2)
    result = rig.go(CHARGE, call("charge", order="8"), LOOK, BOOK, reconsider(), BOOK, "Done.")
    assert triggers(result) == [None, "same_failure", None, None, None, None]
    assert DEMAND in rig.news(3)
    assert [each.attempted for each in result.steps[2:6]] == [True, False, False, True]


def test_no_number_of_different_failures_is_a_trigger(rig):
    for number in range(8):
        rig.decline("charge", reason=f"fault {number}")
    result = rig.go(*(call("charge", order=str(number)) for number in range(8)), "Done.")
    assert triggers(result) == [None] * 8


def test_the_same_failure_after_new_evidence_is_no_trigger(rig):
    rig.decline("charge", 2)
    assert triggers(rig.go(CHARGE, LOOK, CHARGE, "Done.")) == [None] * 3


def test_the_same_objection_from_verify_is_a_trigger(rig):
    verdicts = ["Unpaid.", "Unpaid.", True]
    result = rig.go("Paid.", "Truly paid.", "Fine.", verify=lambda: verdicts.pop(0))
    assert triggers(result) == [None, "same_failure"]


@pytest.mark.parametrize(("view", "trigger"), [("empty", "contradiction"), ("full", None)])
def test_a_result_tests_the_prediction(rig, view, trigger):
    rig.views["shelf"] = [view]
    result = rig.go(suppose("It is in stock.", "full"), call("look", at="till"), LOOK, "Done.")
    assert triggers(result) == [None, None, trigger]
    (known,) = result.hypotheses
    assert (known.status, known.refuted_by, known.support) == (
        ("refuted", (3,), ()) if trigger else ("current", (), (3,))
    )
    assert '"hypothesis-1"' in rig.news(2)


def test_a_prediction_waits_for_its_action_and_ignores_a_timeout(rig):
    rig.views["shelf"] = ["empty", TimeoutError(), "full"]
    guess = suppose("Booking fills it.", "full", action={"tool": "book"})
    result = rig.go(guess, LOOK, call("book", order="7"), LOOK, LOOK, "Done.")
    assert (triggers(result), result.hypotheses[0].support) == ([None] * 5, (5,))


def test_a_refuted_hypothesis_outlives_a_rewind_and_is_known_in_other_words(rig):
    rig.views["shelf"] = ["empty"]
    result = rig.go(
        suppose("It is in stock.", "full"),
        LOOK,
        call("backtrack", to="start", reason="Not in stock."),
        suppose("There are plenty.", "full"),
        suppose("It is sold out.", "empty"),
        "Done.",
    )
    assert 'refuted: "It is in stock."' in rig.news(4)
    assert (result.steps[3].loop, result.steps[4].outcome) == ("amnesia", "success")
    assert [each.status for each in result.hypotheses] == ["refuted", "current"]


def test_a_fact_cites_the_event_that_showed_it(rig):
    rig.views["shelf"] = ["three left"]
    result = rig.go(
        LOOK,
        call("fact", text="There are three.", step=1),
        call("fact", text="There are more.", step=2),
        call("backtrack", reason="Start again."),
        "Done.",
    )
    (fact,) = result.facts
    assert "three left" in str(rig.ledger.events("job")[fact.event].content)
    assert '## Facts\n- "There are three." (step 1)' in rig.news(5)


@pytest.mark.parametrize(
    ("note", "why"),
    [
        (call("reconsider", unfinished="All of it."), "rivals"),
        (reconsider("notify", order="7"), "must be reversible"),
        (reconsider("charge", cents=100), "Bad arguments for the test"),
        (reconsider("charge", order="7"), "just went wrong"),
    ],
)
def test_a_poor_note_is_refused_and_the_demand_stands(rig, note, why):
    rig.decline("charge")
    result = rig.go(CHARGE, CHARGE, note, BOOK, "Done.")
    assert why in result.steps[2].blocker
    assert rig.shop.saw == []


def test_the_next_write_must_differ(rig):
    rig.decline("charge")
    result = rig.go(CHARGE, CHARGE, reconsider(), CHARGE, BOOK, "Done.")
    assert "must differ" in result.steps[3].blocker
    assert rig.shop.saw == ["book 7"]


def test_the_fresh_reader_sees_observations_and_none_of_the_reasoning(rig):
    rig.decline("charge", reason="error 51")
    reader = ScriptedModel(Reply("Look at the till.", tokens=1_000_000))
    musing = Reply("Surely it is the weather.", [CHARGE])
    result = rig.go(musing, CHARGE, reconsider(), "Done.", reader=reader)
    shown = sight(reader.prompts[0])
    assert all(each in shown for each in ("Sort out order 7.", "error 51"))
    assert '(provisional)\n"The card is at fault."' in shown
    assert "weather" not in shown
    assert "Look at the till." in rig.news(4)
    assert result.spent.tokens > 1_000_000


def test_when_exploring_ends_the_agent_acts_on_the_strongest_evidence(rig):
    rig.decline("charge")
    result = rig.go(
        CHARGE,
        CHARGE,
        reconsider(),
        suppose("The shelf is fine.", "the shelf"),
        LOOK,
        suppose("The moon is to blame.", "full", at="moon"),
        call("look", at="till"),
        call("look", at="door"),
        call("book", order="7"),
        "Done.",
        policy=rig.policy.replace(exploring=3),
    )
    assert 'or finish. That is: "The shelf is fine."' in rig.news(8)
    assert (rig.looks, rig.shop.saw, result.status) == (
        ["shelf", "till", "door"],
        ["book 7"],
        "done",
    )


def test_progress_ends_the_charge_for_exploring(rig):
    rig.decline("charge")
    looks = [call("look", at=str(number)) for number in range(5)]
    result = rig.go(CHARGE, CHARGE, reconsider(), LOOK, CHARGE, *looks, "Done.")
    assert result.spent.exploring == 3
