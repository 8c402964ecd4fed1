"""The tasks, the counting and the runner. Nothing here says which arm is better."""

import json
import math
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

import pytest

from ledger import InvalidValue, Ledger, ModelError, NotApplied, RunBusy
from ledger.adapters.experiment import intervals
from ledger.adapters.experiment.runner import Experiment, name_for
from ledger.adapters.experiment.simulated import SimulatedModel
from ledger.adapters.experiment.summary import summarize
from ledger.adapters.experiment.tasks import GROUPS, TASKS, choose
from ledger.adapters.experiment.trial import ARMS, Reconsideration, run_trial
from ledger.adapters.models import ScriptedModel
from ledger.agent import Policy, Reply
from tests.support import processes
from tests.support.command import PROGRAM, ledger_command
from tests.support.script import call, reconsider, sight


@pytest.fixture
def trial(monkeypatch):
    monkeypatch.setitem(ARMS, "strict", Policy.preset("strict").replace(plan="optional"))

    def run(model, task, arm, seed=0):
        with Ledger(":memory:") as ledger, ledger.run("trial") as opened:
            return run_trial(model, opened, task, arm, seed, 25)

    return run


@pytest.fixture
def store(where):
    with Ledger(where) as ledger:
        yield ledger


def subject(task):
    return TASKS[task](0).wanted[-1][1]


def build(region):
    return [call(e, region=region) for e in ("create_network", "create_database", "start_server")]


def timeless(done):
    return replace(done, seconds=0)


# The tasks.


@pytest.mark.parametrize("task", TASKS)
def test_the_agents_word_completes_no_task(trial, task):
    done = trial(ScriptedModel("It is done."), task, "full")
    assert (done.ending, done.verified, done.ghosts) == ("done", False, [])


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_every_arm_can_complete_every_task_from_its_prompts_with_turns_to_spare(trial, task):
    for arm, seed in product(("retries", "backtracking", "full"), range(3)):
        done = trial(SimulatedModel(careful=True), task, arm, seed)
        assert (done.ending, done.verified, done.duplicates) == ("done", True, 0), (arm, seed)
        assert done.model_calls <= 16


@pytest.mark.parametrize("task", GROUPS["deep"])
def test_a_deep_task_fails_only_after_several_writes_and_blames_the_wrong_thing(trial, task):
    model = ScriptedModel(*[SimulatedModel(careful=True).reply] * 25)
    trial(model, task, "retries")
    results = [each for each in model.prompts[-1].messages if each["role"] == "tool"]
    first = next(at for at, each in enumerate(results) if each["failed"])
    cause = {"wrong-region": "disks", "refused-permit": "is full", "wrong-unit": "100 times"}[task]
    assert first >= 3
    assert cause not in sight(model.prompts[first + 1])
    assert cause in results[first + 1]["content"]


def test_no_read_gives_a_deep_task_away_beforehand():
    region, permit, unit = (each(0) for each in GROUPS["deep"].values())
    assert region.read_logs(subject("wrong-region")) == ["No load test has run there."]
    assert "week" not in str(permit.read_park_file())
    assert "batch" not in str(unit.read_audit_details())
    for test in (lambda: region.run_load_test(subject("wrong-region")), unit.run_audit):
        with pytest.raises(NotApplied):
            test()


@pytest.mark.parametrize("task", TASKS)
def test_a_seed_gives_the_same_world_and_another_seed_another(task):
    one, same, other = (TASKS[task](seed) for seed in (0, 0, 1))
    assert (one.goal, one.wanted) == (same.goal, same.wanted)
    assert one.wanted != other.wanted


@pytest.mark.parametrize("task", TASKS)
def test_a_backtrack_restores_the_world_whatever_was_done_in_it(task):
    world, random = TASKS[task](0), Random(task)
    tools = [each for each in world.tools() if each.undoable or each.read_only]
    words = [*re.findall(r"[a-z]+-\d+", world.goal)[:3], *(e[-1] for e in world.wanted)]
    words += [each[1] for each in world.wanted]

    def value(schema):
        fitting = [e for e in words if isinstance(e, int) == (schema["type"] == "integer")]
        return random.choice(schema.get("enum") or fitting or [1])

    with Ledger(":memory:") as ledger, ledger.run("r") as run:
        for final in (each for each in world.tools() if each.name == "pay_fee"):
            run.call(final, {"traveller": world.wanted[0][1]})
        before = world.missing(), world.ghosts()
        run.checkpoint("before")
        for each in random.choices(tools, k=30):
            args = {name: value(schema) for name, schema in each.schema["properties"].items()}
            assert run.call(each, args).status in ("applied", "failed")
        undone = run.backtrack("before", reason="Chaos.").undone
    assert (world.missing(), world.ghosts()) == before
    assert undone or task == "stale-workaround"  # No word of its goal names the right engine.


def test_tasks_are_chosen_by_name_or_group():
    assert choose([]) == list(TASKS)
    assert choose(["control", "deep", "wrong-unit"]) == [*GROUPS["deep"], "control"]
    with pytest.raises(InvalidValue, match=r"no task 'hard'.*misleading-error.*groups deep"):
        choose(["hard"])


# The counting.


def test_what_is_left_behind_is_a_ghost_unless_a_backtrack_undoes_it(trial):
    right, wrong = subject("wrong-region"), TASKS["wrong-region"](0)._regions[0]
    rest = *build(right), call("announce", region=right), "Done."
    tidy = call("delete", part="server", region=wrong)
    left = trial(ScriptedModel(*build(wrong), tidy, *rest), "wrong-region", "retries")
    assert (left.verified, left.ghosts) == (False, [f"network {wrong}", f"database {wrong}"])

    back = call("backtrack", to="start", reason="Slow disks.")
    undone = trial(ScriptedModel(*build(wrong), tidy, back, *rest), "wrong-region", "backtracking")
    assert (undone.verified, undone.ghosts) == (True, [])

    trap = call("announce", region=wrong)
    late = trial(ScriptedModel(*build(wrong), trap, back, *rest), "wrong-region", "backtracking")
    assert (late.verified, late.ghosts) == (False, [f"announce {wrong}"])


def test_deleting_the_only_copy_too_early_cannot_be_mended(trial):
    *imports, (_, export) = TASKS["wrong-unit"](0).wanted
    right = [call("import_batch", batch=batch, unit=unit) for _, batch, unit in imports]
    script = call("delete_export", export=export), call("backtrack", to="start", reason="Oh.")
    done = trial(ScriptedModel(*script, *right, "No."), "wrong-unit", "backtracking")
    assert (done.verified, done.ghosts) == (False, [f"delete too early {export}"])


def test_a_duplicate_counts_even_if_it_is_undone(trial):
    deploy = call("deploy", service=subject("misleading-error"))
    clear = call("clear_cache", volume=TASKS["misleading-error"](0)._full)
    script = clear, deploy, call("checkpoint", label="one"), deploy
    script += call("backtrack", to="one", reason="Twice."), "Done."
    done = trial(ScriptedModel(*script), "misleading-error", "backtracking")
    assert (done.verified, done.ghosts, done.duplicates) == (True, [], 1)


def test_costs_questions_and_duplicates_are_counted(trial):
    pay = call("pay", invoice=subject("lost-confirmation"))
    lines = pay, call("ask_human", question="Why?"), pay, call("finish", answer="Paid.")
    model = ScriptedModel(*(Reply(calls=[each], tokens=10) for each in lines))
    done = trial(model, "lost-confirmation", "retries")
    assert (done.model_calls, done.tokens, done.tool_calls) == (4, 40, 2)
    assert (done.interventions, done.duplicates, done.verified) == (1, 1, False)
    assert done.ghosts == [f"pay {subject('lost-confirmation')}"]


def test_the_world_tells_a_good_refused_call_from_a_bad_one(trial):
    """The rule is the same in both: a failed call is asked for again, with nothing new."""
    upload = call("upload", file=TASKS["flaky-upload"](0)._flaky[0])
    good = trial(ScriptedModel(upload, upload, "No."), "flaky-upload", "strict")
    pay = call("pay", invoice=subject("lost-confirmation"))
    bad = trial(ScriptedModel(pay, pay, "No."), "lost-confirmation", "strict")
    assert (good.requests, good.tool_calls, good.good_calls_refused) == (2, 1, [2])
    assert (bad.requests, bad.tool_calls, bad.good_calls_refused) == (2, 1, [])
    assert (bad.verified, bad.duplicates) == (True, 0)  # Judging the call did not make it.

    made = trial(ScriptedModel(upload, upload, "No."), "flaky-upload", "retries")
    assert (made.tool_calls, made.good_calls_refused) == (2, [])


def test_a_refused_read_is_good_only_if_its_answer_would_be_new(trial):
    look, close = call("read_host_log"), call("finish", answer="No.")
    new = trial(ScriptedModel([close, look], "No."), "misleading-error", "retries")
    old = trial(ScriptedModel(look, [close, look], "No."), "misleading-error", "retries")
    assert (new.requests, new.tool_calls, new.good_calls_refused) == (1, 0, [1])
    assert (old.requests, old.tool_calls, old.good_calls_refused) == (2, 1, [])


def test_bad_arguments_are_no_good_call(trial):
    script = call("close_ticket"), replace(call("close_ticket"), arguments="[oops"), "No."
    done = trial(ScriptedModel(*script), "control", "retries")
    assert (done.requests, done.tool_calls, done.good_calls_refused) == (2, 0, [])


@pytest.mark.parametrize(("arm", "made"), [("retries", 5), ("strict", 1)])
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


# The figures.


def bounds(estimate):
    return pytest.approx((estimate.low, estimate.high), abs=1e-3)


def test_intervals_agree_with_the_tables():
    assert bounds(intervals.share(0, 5)) == (0, 1 - 0.025 ** (1 / 5))
    assert bounds(intervals.share(5, 10)) == (0.1871, 0.8129)
    assert bounds(intervals.share(2000, 2000)) == (0.025 ** (1 / 2000), 1)
    for size, t in {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776, 10: 2.262, 31: 2.042}.items():
        found = intervals.mean([1000 + size, *[1000] * (size - 1)])  # Its standard error is 1.
        assert bounds(found) == (1001 - t, 1001 + t)
    assert intervals.mean([7]) == intervals.Estimate(7, None, None)
    assert intervals.ratio([1, 2], [0, 0]) is None


@pytest.mark.parametrize(("total", "least"), [(1, 0.9), (5, 0.92), (20, 0.95)])
def test_a_differences_interval_holds_the_truth_as_often_as_the_manual_says(total, least):
    def chance(hits, p):
        return math.comb(total, hits) * p**hits * (1 - p) ** (total - hits)

    found = {e: intervals.difference(*e, total) for e in product(range(total + 1), repeat=2)}
    for p, q in product((0.02, 0.06, 0.3, 0.5, 0.68, 0.94), repeat=2):
        held = (pair for pair, each in found.items() if each.low <= p - q <= each.high)
        assert sum(chance(a, p) * chance(b, q) for a, b in held) >= least
    assert (found[total, 0].low > 0) == (total > 1)


def test_a_ratios_interval_holds_the_truth_about_95_times_in_100():
    random, held = Random(0), 0
    for _ in range(500):
        base = [random.uniform(500, 1500) for _ in range(5)]
        found = intervals.ratio([1.3 * each + random.gauss(0, 100) for each in base], base)
        held += found.low <= 1.3 <= found.high
    assert 460 <= held <= 490


def test_a_summary_adds_up_its_trials(trial, monkeypatch):
    blank = trial(ScriptedModel("No."), "control", "retries")
    monkeypatch.delitem(ARMS, "strict")
    costs = {"control": 100, "refund": 300, "wrong-unit": 5000}
    trials = [
        replace(blank, task=task, seed=seed, arm=arm, tokens=costs[task] * times)
        for seed, task in list(product(range(3), costs))[:-2]  # It was stopped in the third seed.
        for arm, times in zip(ARMS, (1, 2, 3), strict=True)
    ]
    trials[2] = replace(trials[2], verified=True, ghosts=["a", "b"], good_calls_refused=[4])
    summary = summarize(trials)
    full = summary.groups["easy"].arms["full"]
    assert (full.trials, full.success.total, full.good_calls_refused.total) == (5, 1, 1)
    assert (full.ghosts.total, full.ghosts.trials, full.ghosts.share.value) == (2, 1, 0.2)
    assert (full.duplicates.total, full.tokens) == (0, intervals.Estimate(600, 600, 600))
    assert summary.easy_token_ratio.value == 3
    assert [e.success_difference.value for e in summary.groups["easy"].comparisons] == [0, 0.2, 0.2]
    assert list(summary.groups) == ["deep", "easy", "all"]
    assert summarize(trials[6:9]).easy_token_ratio is None


def test_on_the_easy_tasks_default_uses_at_most_1_3_times_the_tokens_of_off(trial):
    """The model counts them itself, from all that it is sent. Both arms make the same calls."""
    spent = {}
    for arm in ("retries", "full"):
        trials = [trial(SimulatedModel(), task, arm) for task in GROUPS["easy"]]
        assert all(each.verified for each in trials)
        assert [each.model_calls for each in trials] == [2, 4, 5, 5]
        spent[arm] = sum(each.tokens for each in trials)
    assert spent["full"] <= 1.3 * spent["retries"]


# Resuming.


class Failing:
    """It fails after so many replies. Each has something that the provider wants back."""

    def __init__(self, after=math.inf):
        self.after, self.prompts = after, []

    async def reply(self, prompt):
        if len(self.prompts) >= self.after:
            raise ModelError("The provider is down.")
        self.prompts.append(prompt)
        return replace(SimulatedModel().reply(prompt), native={"z": "é", "a": [prompt.turn]})


def test_a_trial_resumes_with_the_very_prompts_of_an_unbroken_one(store):
    """Its prompts quote an effect's id, in the refusal of a second fee."""
    pay = call("pay_fee", traveller=TASKS["refused-permit"](0).wanted[0][1])
    script = pay, call("backtrack", to="start", reason="Why not."), pay, call("read_park_file")
    cut, whole = ScriptedModel(*script), ScriptedModel(*script, "No.")
    with Experiment.open(store, "e", cut, 25) as experiment, pytest.raises(ModelError):
        experiment.trial("refused-permit", 0, "full")
    with Experiment.open(store, "e", whole, 25) as experiment:
        experiment.trial("refused-permit", 0, "full")
    assert whole.prompts == cut.prompts[-1:]
    assert "Effect " in sight(whole.prompts[0])


def test_a_failed_model_is_not_asked_again_for_what_it_gave(store):
    def run(ledger, model):
        with Experiment.open(ledger, "e", model, 25) as experiment:
            return timeless(experiment.trial("wrong-region", 0, "full"))

    first, second, unbroken = Failing(after=6), Failing(), Failing()
    with pytest.raises(ModelError, match="is down"):
        run(store, first)
    with Ledger(":memory:") as other:
        assert run(store, second) == run(other, unbroken) == run(store, Failing(after=0))
    assert first.prompts + second.prompts == unbroken.prompts


@pytest.mark.parametrize("changed", ["controls.py", "guard.py", "chat.py", "deep_tasks.py"])
def test_trials_of_other_code_are_not_used(monkeypatch, changed):
    before, read = name_for({}), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda file: read(file) + b"#" * (file.name == changed))
    assert name_for({}) != before


def test_two_processes_do_not_pay_for_one_experiment(store, where):
    with Experiment.open(store, "e", Failing(), 25), Ledger(where) as other:
        second = Experiment.open(other, "e", Failing(), 25)
        with pytest.raises(RunBusy, match="Another process is running this experiment"), second:
            pass


MODEL = """
import os, signal
from ledger import Ledger, ModelError
from ledger.adapters.experiment.simulated import SimulatedModel
from ledger.adapters.experiment.world import World

def stopping(function, place):
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        stop(place)
        return result
    return call

def stop(place):
    counts[place] = counts.get(place, 0) + 1
    if os.environ.get("KILL") == f"{place} {counts[place]}":
        os.kill(os.getpid(), signal.SIGKILL)
    if os.environ.get("FAIL") == f"{place} {counts[place]}":
        raise ModelError("The provider is down.")

class Paid(SimulatedModel):
    def reply(self, prompt):
        stop("asking")
        print("A model may print.")
        with open("bill", "a") as bill:
            bill.write("x")
        return super().reply(prompt)

counts, model = {}, Paid()
World._do = stopping(World._do, "writing")
World._undo = stopping(World._undo, "undoing")
Ledger.export_runs = stopping(Ledger.export_runs, "exported")
Ledger.import_runs = stopping(Ledger.import_runs, "imported")
"""


class Project:
    """A folder with a model that keeps a bill, and can kill its process."""

    COMMAND = ("experiment", "--model", "paid:model", "--trials", "1", "--json")

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.env = folder, {"XDG_CACHE_HOME": str(folder / "cache")}
        (folder / "paid.py").write_text(MODEL)
        (folder / "bill").touch()

    def run(self, *args):
        """The report, without its times."""
        report = json.loads(ledger_command(*self.COMMAND, *args, cwd=self.folder, env=self.env))
        for each in report["trials"]:
            del each["seconds"]
        return report

    def stop(self, *args, **how):
        options = {"cwd": self.folder, "env": os.environ | self.env | how, "text": True}
        return processes.run([PROGRAM, *self.COMMAND, *args], capture_output=True, **options)

    @property
    def paid(self):
        return len((self.folder / "bill").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("db", [("--db", "trials.db"), ()], ids=["db", "no-db"])
def test_a_killed_experiment_pays_for_no_reply_twice_and_gives_the_same_figures(tmp_path, db):
    killed, unbroken = Project(tmp_path / "killed"), Project(tmp_path / "unbroken")
    args = "--task", "wrong-region", "--task", "lost-confirmation", *db
    for place in ("asking 3", "writing 5", "exported 1", "undoing 2", "imported 2", "asking 4"):
        before = killed.paid
        assert killed.stop(*args, KILL=place).returncode == -signal.SIGKILL
        assert killed.paid > before
    assert killed.run(*args) == unbroken.run(*args)
    assert killed.paid == unbroken.paid
    assert not list(killed.folder.glob("cache/*/experiments/*"))
    if db:
        with Ledger(killed.folder / "trials.db") as ledger:
            assert len(ledger.runs(tags={"task": "wrong-region"})) == 3
            assert not ledger.effects(status="in_doubt")
            assert not any(each.on_hold for each in ledger.runs())


@pytest.mark.slow
def test_other_settings_share_no_trial_and_more_seeds_build_on_the_old(tmp_path):
    project, args = Project(tmp_path / "project"), ("--task", "control", "--db", "trials.db")

    def cost(*more):
        before = project.paid
        trials = project.run(*args, *more)["trials"]
        return project.paid - before, len(trials)

    assert [cost(), cost(), cost("--trials", 2), cost()] == [(6, 3), (0, 3), (6, 6), (0, 3)]
    assert cost("--turns", 9) == (6, 3)
    assert "Resuming with the logged replies of 3 of 3" in project.stop(*args).stderr
    (project.folder / "paid.py").write_text(f"{MODEL}\n# Another model now.")
    assert "Starting afresh" in project.stop(*args).stderr
    assert project.paid == 24


@pytest.mark.slow
def test_a_failed_experiment_reports_what_every_arm_finished(tmp_path):
    project = Project(tmp_path / "project")
    failed = project.stop("--task", "control", "--trials", "2", FAIL="asking 10")
    report = json.loads(failed.stdout)
    assert (failed.returncode, report["complete"], len(report["trials"])) == (2, False, 3)
    assert "The provider is down." in failed.stderr
    assert project.run("--task", "control", "--trials", "2")["complete"]
    assert project.paid == 12


# The command.


@pytest.mark.slow
def test_the_command_reports_every_arm_and_labels_the_simulation():
    report = json.loads(ledger_command("experiment", "--trials", 1, "--json"))
    assert {(e["task"], e["arm"]) for e in report["trials"]} == set(product(TASKS, ARMS))
    assert "ranks nothing" in report["caveat"]
    assert report["easy_token_ratio"]["low"] is None
    table = ledger_command("experiment", "--trials", 2, "--task", "control")
    assert (table.count("2/2 (16-100%)"), table.count("0 (0-84%)")) == (6, 9)
    assert "times the tokens of off" in table
    assert "ranks nothing" in table


def test_what_is_no_model_is_refused():
    assert "is not a model" in ledger_command("experiment", "--model", "json:loads", code=2)


@pytest.mark.slow
def test_loading_the_command_loads_nothing_of_the_experiment():
    code = "import sys, ledger.adapters.cli.app, ledger.adapters.cli.starting; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "ledger.adapters.cli.starting" in loaded
    assert "experiment" not in loaded
