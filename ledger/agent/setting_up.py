"""Logging the user's task, and how the agent is set up for it."""

from collections.abc import Sequence
from typing import get_args

from ledger import InvalidValue, NotAllowed, Run, Transaction, quote
from ledger.agent.conditions import Constraint, Plan, why_unmatchable
from ledger.agent.data import digest_of
from ledger.agent.events import Check, Configured, Continued, Inheritance
from ledger.agent.job import Job
from ledger.agent.memory import Memory
from ledger.controls import START


def check_task(job: Job, task: str | None) -> None:
    if task is not None and is_other_task(job.memory, job.run, task):
        raise InvalidValue(
            f"Run {job.run.name!r} has another task, {quote(job.memory.task.goal, 80)}. Leave the "
            "task out to resume it, go on with agent.send(run, message), or use a new run."
        )


def check(job: Job, plan: Plan | None, constraints: Sequence[Constraint]) -> None:
    if job.memory.has_gaps:
        raise NotAllowed(
            f"Part of the agent's memory in run {job.run.name!r} was erased, so its budget and "
            "constraints are no longer known. Settle its effects with `ledger`, and go on in a new "
            "run."
        )
    parts = [*(plan._parts() if plan else ()), *(p for each in constraints for p in each._parts())]
    if problem := why_unmatchable(parts, job.argument_names()):
        raise InvalidValue(f"The plan or a constraint could never apply. {problem}")


def set_up(
    job: Job,
    task: str | None,
    plan: Plan | None,
    constraints: Sequence[Constraint],
    inherited: Inheritance | None = None,
    sources: Sequence[tuple[int, int]] = (),
) -> None:
    """Begin the run's first task, or resume its current one."""
    memory, name = job.memory, job.run.name
    check(job, *((None, ()) if inherited else (plan, constraints)))
    if (logged := memory.setup) is None:
        if not task:
            raise InvalidValue(f"Run {name!r} has no task yet. Give one.")
        setup = _setup(job, task, plan, constraints, inherited)

        def begin(tx: Transaction) -> None:
            # An attempt's fork has the task already, from its parent.
            said = None if job.rivalry else tx.append({"role": "user", "content": task})
            tx.log(setup.model_copy(update={"sources": [*job.sources([said]), *sources]}))
            tx.checkpoint(START)

        job.write(begin)
        return

    check_task(job, task)
    setup = _setup(job, logged.goal, plan, constraints, inherited)
    if memory.is_done:
        setup = setup.model_copy(update={"checks": logged.checks})
    elif not memory.task.goal:
        raise NotAllowed(f"The task of run {name!r} was erased. Give it another, with agent.send.")
    else:
        check_same_checks(job)
    if change := _changed(job, setup, sources):
        job.log(change)


def check_same_checks(job: Job) -> None:
    """Work that has yet to pass must not get round its check."""
    if missing := [each for each in job.setup.checks if getattr(job.config, each) is None]:
        raise InvalidValue(
            f"Run {job.run.name!r} was started with a {missing[0]}, and cannot go on without one. "
            "Give it again."
        )


def begin_next(
    job: Job, message: str, plan: Plan | None, constraints: Sequence[Constraint], news: str | None
) -> None:
    change = _changed(job, _setup(job, job.setup.goal, plan, constraints, None), ())

    def write(tx: Transaction) -> None:
        if news:
            tx.append({"role": "user", "content": news})
        tx.append({"role": "user", "content": message})
        tx.log(Continued())
        tx.checkpoint(START)
        if change:
            tx.log(change)

    job.write(write)


def is_other_task(memory: Memory, run: Run, task: str) -> bool:
    """Not if the run has no task yet, or if an erasure hides which one it has."""
    return not (memory.setup is None or memory.has_gaps or is_last_said(memory, run, task))


def is_last_said(memory: Memory, run: Run, text: str) -> bool:
    """Whether it is the current task, or the last answer that the user gave towards it."""
    answers = [e.trace.said for e in memory.task_steps if e.tool == "ask_human" and e.attempted]
    return not {text, run.redact(text)}.isdisjoint([memory.task.goal, *answers[-1:]])


def _setup(
    job: Job,
    goal: str,
    plan: Plan | None,
    constraints: Sequence[Constraint],
    inherited: Inheritance | None,
) -> Configured:
    logged = job.memory.setup
    return Configured(
        goal=goal,
        policy=job.policy,
        preamble=_preamble(job),
        instructions=job.config.instructions,
        plan=plan or (logged.plan if logged else None),
        constraints=list(constraints) or (logged.constraints if logged else []),
        inherited=inherited or (logged.inherited if logged else None),
        checks=[each for each in get_args(Check) if getattr(job.config, each) is not None],
    )


def _changed(job: Job, setup: Configured, sources: Sequence[tuple[int, int]]) -> Configured | None:
    """The event to log, unless the log has just that already."""
    if setup.model_dump(exclude={"sources"}) == job.setup.model_dump(exclude={"sources"}):
        return None
    first = job.sources(job.memory.requirements.sources[:1])
    return setup.model_copy(update={"sources": [*first, *sources]})


def _preamble(job: Job) -> str:
    """A digest of the system prompt and the tools.

    If they hold a secret, it is a new value each time, so that it gives nothing away.
    """
    preamble = {job.system: [vars(each) for each in job.specs]}
    if job.run.redact(preamble) != preamble:
        return digest_of([job.run.head, job.run.now().isoformat()])
    return digest_of(preamble)
