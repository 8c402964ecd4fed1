"""`best_of`: run the loop on several forks at once, and adopt an attempt that passes.

The attempts work first, and only then does `run.explore` settle their forks. It would rule out an
attempt that stops for a person or an outage, and undo its work. Here such an attempt loses only to
one that has passed, and otherwise it waits for the run to be resumed.
"""

import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ledger import InvalidValue, Run, RunView
from ledger.agent import ending, loop
from ledger.agent.ending import Ending, Result
from ledger.agent.events import Inheritance, RoundBegan, RoundEnded
from ledger.agent.job import Job, Rivalry
from ledger.agent.loop import ON_HOLD
from ledger.agent.memory import Memory
from ledger.agent.rounds import Attempt, Round
from ledger.agent.setting_up import set_up
from ledger.flow import Flow, Returned, Together, nested

MAX_ATTEMPTS = 64
NEEDS_VERIFY = "Several attempts need a verify, to tell which one has passed."


def check(job: Job, size: int | None) -> None:
    """Refuse before anything is logged."""
    round = job.memory.rounds.open
    if round and size not in (None, round.size):
        raise InvalidValue(
            f"Run {job.run.name!r} has {round.size} attempts under way, so it cannot go on with "
            f"{size}. Give the same number, or none."
        )
    if size is None or size == 1:
        return
    if job.config.verify is None and job.memory.setup is None:
        raise InvalidValue(NEEDS_VERIFY)
    if job.memory.setup is None and (turns := job.policy.budget.turns) is not None and turns < size:
        raise InvalidValue(f"{size} attempts cannot share a budget of {turns} turns. Raise it.")


def work(job: Job, size: int | None) -> Flow[Result]:
    """Without a `size`, the run goes on as it last worked."""
    memory, run = job.memory, job.run
    size = size or memory.rounds.best_of
    if not run.view.on_hold:
        yield from _drop_strays(job)
    if size == 1 and not (memory.rounds.open or memory.rounds.deciding):
        return (yield from loop.work(job))

    yield from nested(run.recover)(insist=False)
    if not (memory.rounds.open or memory.rounds.deciding):
        # A run that began alone first finishes its turn. With no budget, it only gets to answer.
        if result := (yield from loop.work_until(job, partial(_is_ready, memory))):
            return result
        if job.config.verify is None:
            raise InvalidValue(NEEDS_VERIFY)
        ending.drop_forbidden(job)  # An attempt sees only what it has staged itself.
        run.take_notice()  # Each attempt starts out knowing how earlier ones went.
        turns = memory.spending.left.turns
        job.log(RoundBegan(attempts=size if turns is None else min(size, turns)))
    if (round := memory.rounds.open) and (stopped := (yield from _play(job, round))):
        return stopped

    round = memory.rounds.deciding
    assert round is not None
    if round.winner is None:
        return _result(job, round, Ending.EXHAUSTED, _why_none_passed(job, round))
    if run.view.on_hold:
        return _result(job, round, Ending.BLOCKED, ON_HOLD)
    # A run that began alone may have helpers of its own, whose work comes first.
    if not run.view.in_fork and (yield from ending.deliver(run, memory)):
        yield from nested(run.commit)(before=round.ended_at)
    return _result(job, round, Ending.DONE, None)


def _is_ready(memory: Memory) -> bool:
    return not (memory.turn or memory.spending.exceeded_cap or memory.spending.ran_out)


def _drop_strays(job: Job) -> Flow[None]:
    """A backtrack ends a round, and may leave some of its forks on the branch."""
    for round in job.memory.rounds.all:
        if round.ended is None and round is not job.memory.rounds.open:
            for fork in round.forks(job.run.view).values():
                if not fork.events(kinds=["run_abandoned"]):
                    why = "The run was taken back while it was at work."
                    yield from nested(job.run.drop)(fork.name, reason=why)


def _play(job: Job, round: Round) -> Flow[Result | None]:
    """Take the round to its end, or return why it has stopped."""
    run = job.run
    # After a kill the forks may be settled already, and could then not be worked in.
    is_settling = any(each.events(kinds=["began"]) for each in round.forks(run.view).values())
    ended = [] if is_settling or run.view.on_hold else (yield from _make_attempts(job, round))
    job.memory.catch_up()
    forks = round.forks(run.view)
    memories = {name: Memory(view) for name, view in forks.items()}
    if run.view.on_hold:
        return _result(job, round, Ending.BLOCKED, ON_HOLD)
    if not any(each.branch.finish for each in memories.values()):
        for error in (each.error for each in ended if each.error):
            raise error
        for stopped in (e.value for e in ended if e.value.status != Ending.EXHAUSTED):
            asked = stopped.reason if stopped.question else None
            yield from nested(run.set_question)(asked, id=stopped.question)
            return _result(job, round, stopped.status, stopped.reason, stopped.question)
    yield from nested(run.set_question)(None)

    verdicts = {name: partial(_pass_on, _why_it_lost(each)) for name, each in memories.items()}
    found = yield from nested(run.explore)(round.name, verdicts, score=_score, resumable=True)
    if conflicts := found.report.conflicts:
        why = f"An attempt passed, but cannot be adopted. {' '.join(conflicts)}"
        return _result(job, round, Ending.BLOCKED, why)
    for lost in found.report.missing:  # What is staged may tell of that work.
        why = (
            f"An attempt passed, but its effect {lost.id} ({lost.tool}) is {lost.status} here, so "
            "nothing was committed. Settle that effect, or backtrack the run."
        )
        return _result(job, round, Ending.BLOCKED, why)

    spent, own = job.memory.spent_by_attempts(), job.elapsed()
    cost = spent.model_copy(update={"seconds": max(spent.seconds, own.seconds)})
    job.log(RoundEnded(winner=found.winner.name if found.winner else None, cost=cost))
    return None


def _pass_on(reason: str | None, fork: Run) -> str | None:
    return reason


def _score(fork: Run, reason: str | None) -> int:
    if reason is not None:
        raise AssertionError(reason)
    return 1


def _make_attempts(job: Job, round: Round) -> Flow[list[Returned]]:
    memory, run = job.memory, job.run
    passed, attempts = threading.Event(), list[Job]()
    required = memory.requirements
    sources = [(run.view.id, offset) for offset in (*required.sources, memory.task.source)]
    sources += required.origins(e._key for e in memory.plan._conditions()) if memory.plan else []
    if job.answer:
        yield from nested(run.set_question)(None)
    with ExitStack() as stack:
        for index, name in enumerate(round.attempts):
            fork = stack.push(run.afork(round.fork_name(run.view, name)))
            yield from nested(fork.ensure_open)()
            attempt = Job(replace(job.config, policy=job.policy), fork, job.tools, job.policy)
            attempt.rivalry, attempt.path = Rivalry(name, round.size), f"{index + 1}."
            inherited = Inheritance(budget=memory.spending.left._share(index, round.size), tries={})
            set_up(attempt, memory.task.goal, memory.plan, memory.in_force(), inherited, sources)
            attempts.append(attempt)
            if attempt.memory.branch.finish:
                passed.set()
        # An answer that names no question is for the one that was shown, which is the first.
        asking = [each for each in attempts if _is_asking(job, each.run.view)]
        for each in asking if job.answer and job.answer.question else asking[:1]:
            each.answer = job.answer
        ended: list[Returned] = yield Together([_attempt(each, passed) for each in attempts])
        for error in (each.error for each in ended if each.error):
            if not isinstance(error, Exception):
                raise error
        for each in attempts:
            if each.memory.branch.finish:  # A run alone never sends these, but adoption would.
                helpers = list(ending.unfinished(each.run.view, each.memory.branch.steps))
                why = "The helper that staged it did not finish."
                ending.discard_staged(each.run, ending.effects_of(helpers, "all"), why)
    return ended


def _attempt(job: Job, passed: threading.Event) -> Flow[Result | None]:
    """Once one has passed, the others stop at their next step and spend no more."""
    result = yield from loop.work_until(job, passed.is_set)
    if job.memory.branch.finish:
        passed.set()
    return result


def is_asking(job: Job) -> bool:
    """Whether the run, a helper or an attempt waits for a person's answer."""
    view, round = job.run.view, job.memory.rounds.open
    if round:
        return any(_is_asking(job, each) for each in round.forks(view).values())
    return _is_asking(job, view, job.memory)


def _is_asking(job: Job, view: RunView, memory: Memory | None = None) -> bool:
    memory = memory or Memory(view)
    if memory.helper_run is not None:
        return _is_asking(job, view.descendant(memory.helper_run))
    if memory.turn is None or memory.spending.must_answer:
        return False
    return loop.next_request(job, memory.turn).tool == "ask_human"


def _why_it_lost(memory: Memory) -> str | None:
    """None if it passed. This is logged, so it quotes nothing that may have to be erased."""
    if memory.branch.finish:
        return None
    if memory.spending.exhausted_step:
        return f"The budget of {memory.spending.must_answer} ran out."
    return "Another attempt passed first."


def _why_none_passed(job: Job, round: Round) -> str:
    lines = ["No attempt passed, so all were taken back."]
    for name, view in round.forks(job.run.view).items():
        memory = Memory(view)
        last = memory.spending.exhausted_step
        lines.append(f"{name}: {last.blocker if last else _why_it_lost(memory)}")
    return "\n".join(lines)


def _result(
    job: Job, round: Round, status: Ending, reason: str | None, question: str | None = None
) -> Result:
    """The winner's answer, steps and beliefs are the run's."""
    winner, attempts, won = round.winner, [], None
    for name, view in round.forks(job.run.view).items():
        memory = Memory(view)
        why = _why_it_lost(memory) if round.ended or memory.spending.exhausted_step else None
        if name == winner:
            won = memory
        elif round.ended:
            why = why or "It passed too, but another attempt was adopted."
        attempts.append(Attempt(name, view.name, name == winner, why, memory.spent_in_all()))
    answer = won.branch.finish.trace.said if won and won.branch.finish else None
    result = replace(ending.result_of(job, status, answer, reason, question), attempts=attempts)
    if won is None:
        return result
    return replace(
        result,
        steps=[*result.steps, *(e.model_copy(update={"attempt": winner}) for e in won.steps)],
        facts=[*result.facts, *won.beliefs.facts],
        hypotheses=[*result.hypotheses, *won.beliefs.hypotheses.values()],
    )
