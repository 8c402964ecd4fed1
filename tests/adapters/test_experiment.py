"""The runner and its counting. Nothing here says which arm is better."""

import json
from dataclasses import replace

import pytest

from ledger.adapters.experiment.simulated import SimulatedModel
from ledger.adapters.experiment.tasks import TASKS
from ledger.adapters.experiment.trial import ARMS, Reconsideration, run_trial
from ledger.adapters.models import ScriptedModel
from ledger.agent import Reply
from tests.support.command import ledger_command
from tests.support.script import call, reconsider


@pytest.fixture
def trial(tmp_path):
    names = iter(range(99))

    def run(model, task, arm):
        return run_trial(model, str(tmp_path / "trials.db"), str(next(names)), task, arm, 0, 25)

    return run


def subject(task):
    [wanted] = TASKS[task](0)._wanted.values()
    return wanted


@pytest.mark.parametrize("task", TASKS)
def test_the_agents_word_completes_no_task(trial, task):
    done = trial(ScriptedModel("It is done."), task, "full")
    assert (done.ending, done.verified) == ("done", False)


@pytest.mark.parametrize("task", TASKS)
def test_every_arm_can_complete_every_task(tmp_path, task):
    for arm in ARMS:
        db = str(tmp_path / f"{arm}.db")
        tries = (run_trial(SimulatedModel(), db, str(n), task, arm, n, 25) for n in range(30))
        assert any(each.verified for each in tries)


def test_a_seed_gives_the_same_trial(trial):
    one, other = (trial(SimulatedModel(), "wrong-choice", "full") for _ in range(2))
    assert replace(one, seconds=0, tokens=0) == replace(other, seconds=0, tokens=0)
    assert TASKS["wrong-choice"](0).goal != TASKS["wrong-choice"](1).goal


def test_costs_questions_and_duplicates_are_counted(trial):
    pay = call("pay", invoice=subject("lost-confirmation"))
    lines = pay, call("ask_human", question="Why?"), pay, call("finish", answer="Paid.")
    model = ScriptedModel(*(Reply(calls=[each], tokens=10) for each in lines))
    done = trial(model, "lost-confirmation", "retries")
    assert (done.model_calls, done.tokens, done.tool_calls) == (4, 40, 2)
    assert (done.interventions, done.duplicates, done.verified) == (1, 1, False)


@pytest.mark.parametrize(("arm", "made"), [("retries", 5), ("full", 1)])
def test_a_looping_request_counts_whether_or_not_it_is_made(trial, arm, made):
    tries = [call("deploy", service="x", timeout_seconds=each) for each in (1, 1, 2, 3, 3)]
    done = trial(ScriptedModel(*tries, "No."), "misleading-error", arm)
    assert (done.requests, done.looping_requests, done.tool_calls) == (5, 4, made)


def test_each_reconsideration_is_judged(trial):
    deploy, look, note = call("deploy", service="x"), call("read_host_log"), "read_host_log"

    def guess(claim):
        return call("hypothesis", claim=claim, prediction={"tool": "read_host_log"})

    script = deploy, deploy, reconsider(note), guess("It is logged."), look
    script += reconsider(note), guess("The log has it."), look, "No."
    done = trial(ScriptedModel(*script), "misleading-error", "full")
    assert done.reconsiderations == [
        Reconsideration(3, True, True),
        Reconsideration(6, False, False),
    ]
    assert (
        trial(ScriptedModel(look, deploy, "No."), "misleading-error", "full").looping_requests == 0
    )


@pytest.mark.slow
def test_the_command_reports_every_arm_and_labels_the_simulation():
    report = json.loads(ledger_command("experiment", "--trials", 1, "--json"))
    assert {(e["task"], e["arm"]) for e in report["trials"]} == {
        (t, a) for t in TASKS for a in ARMS
    }
    assert "ranks nothing" in report["caveat"]
    table = ledger_command("experiment", "--trials", 2, "--task", "control")
    assert (table.count("2/2"), "ranks nothing" in table) == (6, True)
