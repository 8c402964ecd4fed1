import pytest

from ledger import NotApplied
from ledger.agent import Policy
from tests.support.script import call


def test_a_rewind_undoes_the_branch_and_tells_the_model_all_of_it(every_rig):
    rig = every_rig
    rig.decline("charge", reason="no seats")
    result = rig.go(
        call("book", order="A"),
        [call("mail", order="A"), call("notify", order="A")],
        call("charge", order="A"),
        call("note", text="Flight A is full."),
        call("backtrack", steps=1, reason="A is sold out."),
        [call("book", order="B"), call("mail", order="B")],
        call("finish", answer="Booked B."),
    )
    assert (result.status, result.answer) == ("done", "Booked B.")
    assert rig.shop.saw == ["book A", "notify A", "unbook A", "book B", "mail B"]
    assert [each.tool for each in result.unresolved] == ["notify"]

    told = rig.sight(6)
    assert not any(each["role"] == "assistant" for each in rig.model.prompts[5].messages)
    for fact in ("A is sold out.", "Flight A is full.", "book(", "undone", "notify(", "no seats"):
        assert fact in told
    assert told.count("no seats") == 1
    assert "not repeat" in told


@pytest.mark.parametrize(
    ("where_to", "left"),
    [
        ({}, "AB"),
        ({"steps": 1}, "AB"),
        ({"steps": -3}, "AB"),
        ({"steps": 2}, "A"),
        ({"steps": 99}, ""),
        ({"to": "before-book-2"}, "A"),
        ({"to": "start"}, ""),
        ({"to": "step-1"}, ""),
        ({"to": "step-3"}, "AB"),
    ],
)
def test_steps_count_checkpoints_and_are_clamped(rig, where_to, left):
    books = [call("book", order=each) for each in "ABC"]
    rig.go(*books, call("backtrack", reason="wrong", **where_to), "Done.")
    assert [e.args["order"] for e in rig.ledger.effects(status="applied")] == list(left)
    assert "Sort out order 7." in rig.sight(5)


@pytest.mark.parametrize(
    ("where_to", "why"),
    [
        ({"to": "nowhere"}, "before-book-1"),
        ({"to": "step-9"}, "a step since then"),
        ({"to": "start", "steps": 1}, "not both"),
    ],
)
def test_a_bad_target_rewinds_nothing(rig, where_to, why):
    result = rig.go(call("book", order="A"), call("backtrack", reason="x", **where_to), "Done.")
    assert why in result.steps[1].blocker
    assert (rig.shop.saw, result.spent.backtracks) == (["book A"], 0)


@pytest.mark.parametrize(
    ("policy", "labels"),
    [
        ("off", []),
        ("minimal", ["before-book-2"]),
        ("default", ["before-book-2", "before-book-3"]),
        (
            Policy(checkpoint_before="writes"),
            ["before-charge-1", "before-book-2", "before-book-3"],
        ),
    ],
)
def test_checkpoints_are_automatic(rig, policy, labels):
    moves = [call("charge", order="A"), call("book", order="A"), call("book", order="B")]
    rig.go(*moves, call("look"), "Done.", policy=policy)
    with rig.ledger.run("job") as run:
        assert list(run.checkpoints) == ["start", *labels]


def test_with_few_checkpoints_the_model_sees_them_and_can_go_nowhere_else(rig):
    back = call("backtrack", to="step-1", reason="wrong")
    result = rig.go(call("look"), call("book", order="A"), back, "Done.", policy="minimal")
    assert "before-book-2" in rig.news(3)
    assert (result.steps[2].outcome, rig.shop.saw) == ("failure", ["book A"])


def test_the_model_can_go_back_to_a_step_that_nobody_marked(rig):
    charges = [call("charge", order=each) for each in "ABC"]
    rig.go(*charges, call("backtrack", to="step-2", reason="B was wrong."), "Done.")
    assert rig.shop.saw[3:] == ["uncharge C", "uncharge B"]


def test_the_model_names_its_own_checkpoints(rig):
    result = rig.go(
        call("charge", order="A"),
        call("checkpoint", label="start"),
        call("checkpoint", label=" paid "),
        call("charge", order="B"),
        call("backtrack", to=" paid ", reason="B was a mistake."),
        "Done.",
    )
    assert result.steps[1].outcome == "failure"
    assert rig.shop.saw == ["charge A", "charge B", "uncharge B"]


def test_of_the_calls_after_a_backtrack_only_notes_are_made(rig):
    back = call("backtrack", steps=1, reason="wrong")
    reply = [back, call("book", order="B"), call("note", text="A is full.")]
    rig.go(call("book", order="A"), reply, "Done.")
    assert rig.shop.saw == ["book A", "unbook A"]
    assert "A is full." in rig.news(3)


def test_each_backtrack_in_a_row_goes_further(rig):
    back = call("backtrack", steps=1, reason="wrong")
    rig.go(*(call("book", order=each) for each in "ABC"), back, back, "Done.")
    assert rig.shop.saw[3:] == ["unbook C", "unbook B"]


@pytest.mark.parametrize("where_to", [{"steps": 9}, {"to": "step-1"}])
def test_the_model_cannot_cross_a_barrier(rig, where_to):
    def seal(answer, run):
        if "sealed" in run.checkpoints:
            return True
        run.checkpoint("sealed", barrier=True)
        return "Not yet."

    back = call("backtrack", reason="Start again.", **where_to)
    result = rig.go(call("book", order="A"), "Done.", back, "Done.", verify=seal)
    assert (result.status, rig.shop.saw) == ("done", ["book A"])


def test_a_transient_failure_is_retried_and_a_lasting_one_is_not(rig):
    rig.shop.fail("charge", *(NotApplied("busy", retry=True) for _ in range(4)))
    rig.decline("book")
    charge, book = call("charge", order="A"), call("book", order="A")
    result = rig.go(charge, charge, book, book, "Done.", policy=Policy(enforce="at_once"))
    assert [each.outcome for each in result.steps[:4]] == ["failure", "success", *["failure"] * 2]
    assert (len(rig.shop.keys("charge")), len(rig.shop.keys("book"))) == (5, 1)


def test_the_off_policy_has_no_backtrack(rig):
    rig.go(call("backtrack", reason="x"), "Done.", policy="off")
    assert "backtrack" not in [each.name for each in rig.model.prompts[0].tools]
    assert 'There is no tool "backtrack"' in rig.news(2)
