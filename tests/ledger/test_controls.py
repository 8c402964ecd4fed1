"""The controls as a model meets them, whichever loop or adapter offers them."""

import asyncio

import pytest

from ledger import InvalidValue, Ledger, controls, tool
from ledger.controls import (
    CONTROLS,
    BacktrackCall,
    dropped_labels_since,
    label_set_by,
    labels_since,
    parse_call,
)


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "agent.db") as ledger:
        yield ledger


@pytest.fixture
def steer(run, mode):
    run = getattr(run, "inner", run)
    if mode == "sync":
        return lambda name, args: controls.steer(run, name, args)
    return lambda name, args: asyncio.run(controls.asteer(run, name, args))


def test_the_controls(run, steer):
    mail = tool(lambda: None, name="mail", outbox=True)
    assert steer("checkpoint", '{"label": "here"}').text == 'You can backtrack to "here".'
    run.call(mail)
    back = steer("backtrack", {"to": "here", "reason": "no"})
    assert back.text == (
        'You are back at "here". Undone: 0. Never sent: 1. Still standing, or may be: 0.'
    )
    assert back.report.notice == run.take_notice()
    assert steer("commit", None).text == "Nothing was staged."
    id = run.call(mail).effect.id
    assert steer("commit", "").text == f"Committed.\n- mail (effect {id}): applied: It happened."


def test_going_back_to_a_dropped_branch_says_what_is_missing_and_can_redo_it(run, steer):
    run.register(mail := tool(lambda: None, name="mail", outbox=True))
    run.checkpoint("early")
    here = run.checkpoint("here")
    run.call(mail)
    run.checkpoint("there")
    steer("backtrack", {"to": "here", "reason": "no"})
    assert dropped_labels_since(run, here) == ["there"]
    assert dropped_labels_since(run, run.checkpoint("later")) == []

    back = steer("backtrack", {"to": "there", "reason": "yes"})
    assert back.text.endswith("hold: 1. To make them again, repeat this call with redo.")
    assert [each.status for each in run.effects] == ["discarded"]
    run.take_notice()
    back = steer("backtrack", {"to": "there", "reason": "yes", "redo": True})
    assert back.text.endswith(f"- Redo of mail, as effect {run.effects[1].id}: staged.")


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ({"to": "nowhere", "reason": "no"}, 'Use one of "start", "wall"'),
        ({"to": "start", "reason": "no"}, "cross the barrier 'wall'"),
        ({"to": "wall"}, "reason: Field required"),
        ("{", "Invalid JSON"),
    ],
)
def test_a_models_mistake_is_an_answer_and_moves_nothing(run, steer, args, says):
    head = run.checkpoint("wall", barrier=True)
    steered = steer("backtrack", args)
    assert (steered.is_error, run.head) == (True, head)
    assert says in steered.text


def test_each_control_describes_itself_and_its_arguments():
    for control in CONTROLS.values():
        assert control.description().endswith(".")
        assert all(each["description"] for each in control.parameters()["properties"].values())


def test_a_note_outlasts_a_backtrack(run, steer):
    assert steer("note", {"text": " Athens is full. "}).text == "Noted."
    assert steer("note", {"text": " "}).is_error
    steer("backtrack", {"to": "start", "reason": "no"})
    assert run.notes == ["Athens is full."]


@pytest.mark.parametrize("label", ["start", " start ", "", "a\nb", "a" * 81, 7])
def test_a_label_that_may_not_be_set(run, steer, label):
    assert steer("checkpoint", {"label": label}).is_error
    assert label_set_by("checkpoint", {"label": label}) is None
    assert run.checkpoints == {"start": 0}


def test_only_a_backtrack_and_a_commit_must_be_alone():
    assert parse_call("checkpoint", {"label": "a"}, calls_in_reply=2).label == "a"
    for name in ("backtrack", "commit"):
        with pytest.raises(InvalidValue, match=f"Call {name} again, on its own"):
            parse_call(name, {}, calls_in_reply=2)


def test_a_refused_target_lists_the_first_and_the_latest_labels(run):
    offsets = [run.checkpoint(f"c{n}") for n in range(60)]
    usable = labels_since(run, offsets[1])
    BacktrackCall(to="c2", reason="no").check_target(usable)
    with pytest.raises(InvalidValue, match=r'no checkpoint "c0" .* of "c1", "c11", .* "c59"\.$'):
        BacktrackCall(to="c0", reason="no").check_target(usable)
