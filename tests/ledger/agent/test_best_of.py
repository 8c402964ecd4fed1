"""Several attempts at one task, side by side."""

import itertools
import os
import re
import signal
import threading

import pytest

from ledger import InvalidValue, Ledger, ModelError, NotAllowed
from ledger.adapters.models import ScriptedModel
from ledger.agent import Action, Agent, Constraint, Policy
from ledger.store.store import Store
from tests.support import processes
from tests.support.script import DONE, call, check_transcript, sight
from tests.support.shop import eventually
from tests.support.victim import Destination

GOOD = call("finish", answer="good")
SHORT = Policy.preset("default").replace(turns=9)


def is_good(answer):
    return answer == "good" or "Not good enough."


def attempt_of(prompt):
    return int(re.findall(r"You are attempt-(\d+)", sight(prompt))[-1])


def each_attempt(*scripts):
    def reply(prompt):
        line = scripts[attempt_of(prompt) - 1][prompt.turn - 1]
        return line(prompt) if callable(line) else line

    return [reply] * max(map(len, scripts))


def buying(order):
    return [call("charge", order=order), call("mail", order=order)]


def once_all_are_here(count, reply):
    barrier = threading.Barrier(count)

    def wait(prompt):
        barrier.wait(20)
        return reply(prompt) if callable(reply) else reply

    return wait


def failing(order):
    return [buying(order), *[DONE] * 9]


def test_one_that_passes_is_adopted_and_sent_and_the_others_vanish(every_rig):
    rig, seen = every_rig, []
    second = once_all_are_here(3, lambda prompt: GOOD if attempt_of(prompt) == 2 else DONE)
    script = each_attempt(*([buying(order), second, *[DONE] * 9] for order in "ABC"))
    result = rig.go(*script, best_of=3, verify=is_good, policy=SHORT, on_step=seen.append)

    assert (result.status, result.answer) == ("done", "good")
    assert (result.undelivered, result.unresolved) == ([], [])
    assert sorted(rig.shop.saw[:3]) == ["charge A", "charge B", "charge C"]
    assert (sorted(rig.shop.saw[3:5]), rig.shop.saw[5:]) == (
        ["uncharge A", "uncharge C"],
        ["mail B"],
    )
    assert [each.won for each in result.attempts] == [False, True, False]
    assert (
        result.spent.turns == len(rig.model.prompts) == sum(e.spent.turns for e in result.attempts)
    )
    assert [(e.attempt, e.tool) for e in result.steps][::2] == [
        ("attempt-2", "charge"),
        ("attempt-2", "finish"),
    ]
    assert {each.attempt for each in seen} == {"attempt-1", "attempt-2", "attempt-3"}
    first = [each["content"] for each in rig.model.prompts[0].messages]
    assert first.count("Sort out order 7.") == 1

    again = rig.go(verify=is_good)
    assert (again.status, again.answer, again.spent) == ("done", "good", result.spent)
    assert len(rig.shop.saw) == 6


def test_with_none_that_passes_nothing_is_left_until_the_budget_is_raised(rig):
    policy = SHORT.replace(turns=5)
    script = each_attempt(failing("A"), failing("B"))
    result = rig.go(*script, best_of=2, verify=is_good, policy=policy)
    assert (result.status, result.answer, result.undelivered) == ("exhausted", None, [])
    assert sorted(rig.shop.saw) == ["charge A", "charge B", "uncharge A", "uncharge B"]
    assert re.search("attempt-2: The budget of turns ran out.*Not good enough", result.reason)
    assert [each.spent.turns for each in result.attempts] == [4, 3]  # Each got one to answer.
    assert rig.go(verify=is_good).reason == result.reason

    script = each_attempt([buying("C"), GOOD], failing("D"))
    result = rig.go(*script, verify=is_good, policy=SHORT.replace(turns=20))
    assert (result.status, rig.shop.saw[-1]) == ("done", "mail C")
    assert result.attempts[0].run == "job/round-2/attempt-1"
    assert 'attempt-1" lost. "The budget of turns ran out."' in sight(rig.model.prompts[0])


def test_the_others_stop_spending_once_one_has_passed(rig):
    winners = []

    def early(prompt):
        winners.append(threading.current_thread())
        return GOOD

    def late(prompt):
        eventually(lambda: winners and not winners[0].is_alive())
        return call("charge", order="B")

    result = rig.go(*each_attempt([early], [late]), best_of=2, verify=is_good)
    assert (result.status, rig.shop.saw) == ("done", [])
    assert result.attempts[1].reason == "Another attempt passed first."


def test_a_question_blocks_the_run_only_if_no_attempt_passes(every_rig):
    rig = every_rig
    asking = [[buying(e), call("ask_human", question=f"{e}?"), GOOD] for e in "BC"]
    script = each_attempt(failing("A"), *asking)
    result = rig.go(*script, best_of=3, verify=is_good, policy=SHORT)
    assert (result.status, result.reason, result.question) == ("blocked", "B?", "2.3")
    assert [(e.name, e.question) for e in rig.ledger.runs(asking=True)] == [("job", "B?")]
    assert result.spent.turns == 8
    with pytest.raises(InvalidValue, match="3 attempts under way"):
        rig.go(best_of=2, verify=is_good)

    result = rig.go(*script, verify=is_good, answer="Yes.")
    assert (result.status, rig.shop.saw[-1], len(rig.model.prompts)) == ("done", "mail B", 1)
    assert rig.ledger.runs(asking=True) == []
    with pytest.raises(NotAllowed, match="not waiting"):
        rig.go(verify=is_good, answer="No.")


def test_only_the_winner_asks_for_approval(rig):
    rig.ledger.register(rig.shop.tool("wire", approval=True))
    script = each_attempt([call("wire", order="A"), *[DONE] * 9], [call("wire", order="B"), GOOD])
    result = rig.go(*script, best_of=2, verify=is_good, policy=SHORT)
    [waiting] = rig.ledger.effects(unresolved=True)
    assert (result.status, waiting.run, rig.shop.saw) == ("waiting", "job", [])
    rig.ledger.approve(waiting)
    assert (rig.go(verify=is_good).status, rig.shop.saw) == ("done", ["wire B"])


def test_an_outage_of_the_model_loses_nothing(rig):
    with pytest.raises(ModelError):
        rig.go(buying("A"), best_of=2, verify=is_good, policy=SHORT)
    assert not any(each.startswith("un") for each in rig.shop.saw)
    assert rig.go(buying("A"), GOOD, verify=is_good).status == "done"
    assert {each.turn for each in rig.model.prompts} == {2}
    assert rig.shop.saw.count("mail A") == 1


def test_an_attempt_keeps_the_constraints_and_can_backtrack_and_compact(rig):
    rig.views["shelf"] = ["x" * 3000]
    back = call("backtrack", to="start", reason="Wrong.")
    winner = [call("charge", order="A"), back, call("book", order="A"), call("look"), GOOD]
    result = rig.go(
        *each_attempt([call("ask_human", question="?")], winner),
        best_of=2,
        verify=is_good,
        policy=Policy.preset("default").replace(context_tokens=900),
        constraints=[Constraint(forbid=Action(tool="book"))],
    )
    assert (result.status, result.spent.backtracks) == ("done", 1)
    assert rig.shop.saw == ["charge A", "uncharge A"]
    last = rig.model.prompts[-1]
    assert "was compacted" in sight(last)
    assert [each["content"] for each in last.messages].count("Sort out order 7.") == 1


def test_what_an_unfinished_helper_staged_is_not_sent(rig):
    junior = Agent(
        ScriptedModel(call("mail", order="J"), "No time."), policy=SHORT.replace(turns=1)
    )
    winner = [call("junior", task="Mail."), call("mail", order="A"), GOOD]
    script = each_attempt(winner, [call("ask_human", question="?")])
    result = rig.go(*script, best_of=2, verify=is_good, helpers={"junior": junior})
    assert (result.status, rig.shop.saw) == ("done", ["mail A"])


def test_a_run_that_began_alone_goes_on_in_attempts(rig):
    alone = rig.go(call("charge", order="A"), DONE, verify=is_good, policy=SHORT.replace(turns=1))
    assert alone.status == "exhausted"
    script = each_attempt([call("charge", order="B"), GOOD], [call("ask_human", question="?")])
    result = rig.go(*script, best_of=2, verify=is_good, policy=SHORT)
    assert (result.status, rig.shop.saw) == ("done", ["charge A", "charge B"])


def test_what_it_had_staged_alone_is_sent_unless_it_is_now_forbidden(rig):
    helpers = {"junior": Agent(ScriptedModel(call("mail", order="J"), DONE))}
    first = [call("mail", order="X"), call("junior", task="Mail."), call("ask_human", question="?")]
    rig.go(first, verify=is_good, helpers=helpers)
    script = each_attempt([call("mail", order="B"), GOOD], [call("ask_human", question="?")])
    ban = Constraint(forbid=Action(target="order:X"))
    rig.go(*script, best_of=2, verify=is_good, helpers=helpers, answer="Go.", constraints=[ban])
    assert rig.shop.saw == ["mail J", "mail B"]


@pytest.mark.parametrize("to", ["start", "head"])
def test_a_backtrack_ends_a_round_and_gives_no_budget_back(rig, to):
    script = each_attempt(*([buying(e), call("ask_human", question="?")] for e in "AB"))
    assert rig.go(*script, best_of=2, verify=is_good).status == "blocked"
    with rig.ledger.run("job") as run:
        run.backtrack(run.head if to == "head" else to, reason="Start again.")
    result = rig.go(GOOD, verify=is_good)
    assert (result.status, result.spent.turns) == ("done", 4 + len(rig.model.prompts))
    assert sorted(rig.shop.saw) == ["charge A", "charge B", "uncharge A", "uncharge B"]


def test_a_backtrack_past_the_winner_reopens_the_task(rig):
    script = each_attempt([call("charge", order="A"), GOOD], [call("ask_human", question="?")])
    rig.go(*script, best_of=2, verify=is_good)
    with rig.ledger.run("job") as run:
        run.backtrack("start", reason="Not that.")
    result = rig.go(call("charge", order="B"), GOOD, best_of=1, verify=is_good)
    assert (result.status, rig.shop.saw) == ("done", ["charge A", "uncharge A", "charge B"])


def test_a_conflict_blocks_the_run_and_sends_nothing(rig):
    script = each_attempt([buying("A"), call("ask_human", question="?"), GOOD], failing("B"))
    rig.go(*script, best_of=2, verify=is_good, policy=SHORT)
    with rig.ledger.run("job") as run:
        run.call("charge", {"order": "A", "cents": 5}).unwrap()
    for more in ({"answer": "Yes."}, {}):
        result = rig.go(*script, verify=is_good, **more)
        assert (result.status, "cannot be adopted" in result.reason) == ("blocked", True)
    assert "mail A" not in rig.shop.saw


@pytest.mark.parametrize(
    ("given", "says"),
    [
        *(({"best_of": e, "verify": is_good}, "from 1 to 64") for e in (0, True, "3", 65)),
        ({"best_of": 2}, "need a verify"),
        ({"best_of": 10, "verify": is_good, "policy": SHORT}, "cannot share a budget of 9"),
    ],
)
def test_bad_arguments_log_nothing(rig, given, says):
    with pytest.raises(InvalidValue, match=says):
        rig.go(**given)
    assert rig.ledger.state("job").messages == []


def work(folder, kill_after):
    world = Destination(folder / "world.db", "lookup")
    commits, append = itertools.count(), Store.append

    def append_and_die(*args, **kwargs):
        stored = append(*args, **kwargs)
        if next(commits) == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return stored

    def reply(prompt):
        check_transcript(prompt.messages)
        script = [[buying("A"), DONE, DONE, DONE], [buying("B"), GOOD, GOOD, GOOD]]
        return script[attempt_of(prompt) - 1][prompt.turn - 1]

    Store.append = append_and_die
    agent = Agent(ScriptedModel(*[reply] * 4), verify=is_good, policy=SHORT.replace(turns=6))
    with Ledger(folder / "agent.db", world.tools()) as ledger, ledger.run("job") as run:
        result = agent.run(run, "Charge the right order.", best_of=2)
        assert (result.status, result.unresolved, ledger.verify().problems) == ("done", [], [])
        replies = (e for each in result.attempts for e in ledger.events(each.run))
        assert result.spent.turns == sum(each.kind == "ledger.agent.replied" for each in replies)
        assert len(ledger.runs()) == 3


@pytest.mark.slow
@pytest.mark.parametrize("stride", range(3))
def test_after_a_kill_the_world_holds_exactly_the_winners_work(tmp_path, stride):
    def exit_code(*args):
        process = processes.Process(target=work, args=args)
        process.start()
        process.join()
        return process.exitcode

    for kill_after in itertools.count(stride, 3):
        (folder := tmp_path / str(kill_after)).mkdir()
        Ledger(folder / "agent.db").close()
        if (code := exit_code(folder, kill_after)) == 0:
            break
        assert (code, exit_code(folder, None)) == (-signal.SIGKILL, 0)
        saw = Destination(folder / "world.db", "lookup").saw()
        assert [each for each in saw if each.endswith("B")] == ["charge:B", "mail:B"]
        assert [each for each in saw if each.endswith("A")] in ([], ["charge:A", "refund:A"])
    assert kill_after > 25
