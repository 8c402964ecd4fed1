"""The loop. Each pass looks at the log to see what is next, so resuming is the same as going on."""

from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from ledger.agent import acting, controls, ending, rules, steering
from ledger.agent.conditions import Constraint, Plan, misfit
from ledger.agent.desk import Crew, Desk, draft
from ledger.agent.ending import Ending, Result
from ledger.agent.events import Check, Configured, Inheritance
from ledger.agent.memory import Turn
from ledger.agent.moves import Draft, Move, Pause, refusal
from ledger.agent.prompting import take_turn
from ledger.agent.transcript import Transcript
from ledger.controls import CheckpointCall, NoteCall
from ledger.engine.attempts.recovery import recover
from ledger.engine.writer import check_not_abandoned
from ledger.errors import InvalidValue, NotAllowed
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.branch import START
from ledger.log.codec import digest_of, quote
from ledger.log.lifecycle import VOID
from ledger.store.journal import Batch
from ledger.tool.arguments import BadArguments, as_json

_LAST = ("backtrack", "finish")
"""Nothing can follow these, so each waits until the rest of its reply has been answered."""


def set_up(
    desk: Desk,
    task: str | None,
    plan: Plan | None,
    constraints: Sequence[Constraint],
    inherited: Inheritance | None = None,
    sources: Sequence[tuple[int, int]] = (),
) -> None:
    """Log the task and how the agent is set up, unless the log has just that already."""
    logged, name = desk.memory.setup, desk.run.name
    if desk.memory.has_gaps:
        raise NotAllowed(
            f"Part of the agent's memory in run {name!r} was erased, so its budget and constraints "
            "are no longer known. Settle its effects with `ledger`, and go on in a new run."
        )
    if logged is None and not task:
        raise InvalidValue(f"Run {name!r} has no task yet. Give one.")
    if logged and task is not None and logged.goal not in (task, desk.as_logged(task)):
        raise InvalidValue(
            f"Run {name!r} has another task, {quote(logged.goal, 80)}, and a run's goal is fixed. "
            "Leave the task out to resume it, or use a new run."
        )
    parts = [*(plan._parts() if plan else ()), *(p for each in constraints for p in each._parts())]
    if not inherited and (problem := misfit(parts, desk.vocabulary())):
        raise InvalidValue(f"The plan or a constraint could never apply. {problem}")
    checks = [each for each in get_args(Check) if getattr(desk.crew, each) is not None]
    if logged and (missing := set(logged.checks) - set(checks)):
        if not desk.memory.trail.finish:
            raise InvalidValue(
                f"Run {name!r} was started with a {min(missing)}, and cannot go on without one. "
                "Give it again."
            )
        checks = logged.checks
    setup = Configured(
        goal=logged.goal if logged else task or "",
        policy=desk.policy,
        preamble=_preamble(desk),
        instructions=desk.crew.instructions,
        plan=plan or (logged.plan if logged else None),
        constraints=list(constraints) or (logged.constraints if logged else []),
        inherited=inherited or (logged.inherited if logged else None),
        checks=checks,
    )
    if logged is None:

        def begin(batch: Batch) -> None:
            said = draft(batch, {"role": "user", "content": task})
            draft(batch, setup.model_copy(update={"sources": [*desk.sources([said]), *sources]}))
            draft(batch, c.Checkpointed(label=START))

        desk.session.write(begin)
        desk.memory.catch_up()
    elif setup.model_dump(exclude={"sources"}) != logged.model_dump(exclude={"sources"}):
        copied = [*desk.sources([desk.memory.set_up_at]), *sources]
        desk.write(setup.model_copy(update={"sources": copied}))


def _preamble(desk: Desk) -> str:
    """Nothing may show whether a secret in it has changed, so with one it is new each time."""
    preamble = {desk.system: [vars(each) for each in desk.specs]}
    if desk.as_logged(preamble) != preamble:
        return desk.session.services.store.mint(12)
    return digest_of(preamble)


def work(desk: Desk) -> Flow[Result]:
    memory, session = desk.memory, desk.session
    messages = (each for each in session.replay.entries if each.kind == c.APPENDED)
    transcript = Transcript(has_gaps=any(each.content is None for each in messages))
    yield from recover(session, insist=False)  # A person may have approved or resolved something.
    while True:
        session.authorise()
        check_not_abandoned(session.replay)
        memory.catch_up()
        if session.replay.profile.on_hold:
            return ending.result_of(desk, Ending.BLOCKED, None, "The run is on hold. Release it.")
        if finish := memory.trail.finish:
            if not desk.setup.inherited:  # A helper's work is committed by the run at the top.
                yield from ending.deliver(desk.run, memory)
            return ending.result_of(desk, Ending.DONE, finish.trace.said, None)
        if last := memory.last_words:
            return ending.result_of(desk, Ending.EXHAUSTED, last.trace.said, last.blocker)
        if memory.turn is None:
            if session.look(lambda replay: bool(replay.effects.doubtful)):
                yield from recover(session, insist=False)
            yield from take_turn(desk, transcript)
            continue

        move = next_move(memory.turn, only_answer=bool(memory.must_answer))
        move.as_logged = desk.as_logged
        made = yield from _make(desk, memory.turn, move)
        desk.answer = None
        if isinstance(made, Pause):
            status = Ending.WAITING if made.for_approval else Ending.BLOCKED
            return ending.result_of(desk, status, None, made.reason, made.question)
        if made is not None:
            yield from desk.record(move, made)


def next_move(turn: Turn, *, only_answer: bool = False) -> Move:
    """Calls are made one at a time, in order. A reply without any is taken for the answer."""
    calls, text = list(enumerate(turn.message.get("tool_calls", ()))), turn.message["content"]
    if (last := _last_of(turn)) is not None:
        calls.append(calls.pop(last))
    calls = calls[len(turn.steps) :]
    if only_answer:
        calls = [(index, call) for index, call in calls if call["name"] == "finish"]
    if calls:
        index, call = calls[0]
        move = Move(turn.number, index, call["id"], call["name"], call["arguments"])
        with suppress(BadArguments):
            move.args = as_json(move.args)
        return move
    if turn.reply.stop == "refused" and not only_answer:
        question = f"The model refused to go on. How should it proceed? {text[:1000]}"
        return Move(turn.number, 0, None, "ask_human", {"question": question})
    return Move(turn.number, 0, None, "finish", {"answer": text})


def _last_of(turn: Turn) -> int | None:
    calls = turn.message.get("tool_calls", ())
    return next((index for index, call in enumerate(calls) if call["name"] in _LAST), None)


def _make(desk: Desk, turn: Turn, move: Move) -> Flow[Draft | Pause | None]:
    memory = desk.memory
    if memory.must_answer:
        answer = move.args.get("answer") if isinstance(move.args, dict) else None
        answer = answer if isinstance(answer, str) else turn.message["content"]
        over = f"The budget of {memory.must_answer} ran out."
        return Draft(over, "partial", over, trace={"ends": "exhausted", "said": answer or None})
    if why := _why_not_now(desk, turn, move):
        return refusal(why)
    if tool := desk.tools.get(move.tool):
        return (yield from acting.call_tool(desk, move, tool))
    try:
        if helper := desk.crew.helpers.get(move.tool):
            task = controls.parse(controls.Delegate, as_json(move.args)).task
        elif move.tool in desk.controls:
            asked = controls.parse(controls.CONTROLS[move.tool], as_json(move.args))
        else:
            known = ", ".join(each.name for each in desk.specs)
            return refusal(f"There is no tool {quote(move.tool)}. The tools are: {known}.")
    except BadArguments as error:
        return refusal(f"Bad arguments for {move.tool}. {error}")
    if helper:
        return (yield from _delegate(desk, move, helper, task))
    return (yield from _steer(desk, move, asked))


def _why_not_now(desk: Desk, turn: Turn, move: Move) -> str | None:
    if desk.memory.overdrawn:
        return "Not made: the budget has run out."
    if any(each.tool == "ask_human" and each.attempted for each in turn.steps):
        return "Not made: you asked for it before the person had answered."
    if (last := _last_of(turn)) is not None and move.index > last and move.tool != "note":
        return f"Not made: it came after {turn.message['tool_calls'][last]['name']}."
    if turn.reply.stop == "cut" and move.index >= len(turn.reply.ids) - 1:
        return "Your reply was cut off, so this was not acted on. Say less."
    if turn.reply.stop == "refused" and move.id:
        return "Not made: the provider stopped this reply."
    if move.id is None and not turn.message["content"].strip() and move.tool == "finish":
        return "Your reply was empty. Call a tool, or finish."
    return None


def _steer(desk: Desk, move: Move, asked: object) -> Flow[Draft | Pause | None]:
    match asked:
        case controls.Finish():
            return (yield from ending.finish(desk, move, asked.answer))
        case controls.BacktrackBySteps():
            return (yield from steering.backtrack(desk, move, asked))
        case controls.Reconsider():
            return (yield from steering.reconsider(desk, move, asked))
        case Plan():
            return (yield from steering.plan(desk, move, asked))
        case controls.AskHuman():
            return steering.ask_human(desk, move, asked)
        case controls.Wait():
            return (yield from steering.wait(desk, asked))
        case controls.ReadArtifact():
            return steering.read_artifact(desk, asked)
        case CheckpointCall():
            return steering.checkpoint(desk, asked)
        case NoteCall():
            return steering.note(desk, asked)
        case controls.RecordFact():
            return steering.fact(desk, asked)
    assert isinstance(asked, controls.Suppose)
    return steering.hypothesis(desk, asked)


def _delegate(desk: Desk, move: Move, helper: Crew, task: str) -> Flow[Draft | Pause]:
    """Run the loop again in a child run, under this run's plan, constraints and budget."""
    memory = desk.memory
    move.writes = move.is_helper = True
    name = f"{desk.run.name}/{move.tool}-{memory.next_number}"
    was_begun = desk.session.services.store.find_run(name) is not None
    if not was_begun and memory.ran_out:
        return refusal(f"Not made: there are no {memory.ran_out} left for a helper.")
    if not was_begun and (refused := rules.screen(desk, move)):
        return refused
    outer = desk.setup.inherited.tries if desk.setup.inherited else {}
    tries = {key: memory.tries(key) for key in outer | memory.spent.tries}
    inherited = Inheritance(budget=memory.left, tries=tries)
    with ending.closing(desk.run.achild(name)) as run:
        session = yield from ending.open_run(run)
        tools = desk.tools if helper.tools is None else helper.tools
        child = Desk(helper, run, session, tools, desk.policy, is_async=desk.is_async)
        set_up(child, task, memory.plan, memory.in_force(), inherited, memory.origins(tries))
        child.answer, child.path = desk.answer, f"{desk.path}{memory.next_number}."
        result = yield from work(child)
    memory.catch_up()
    if result.status in (Ending.WAITING, Ending.BLOCKED):
        return Pause(result.reason or "", result.status == Ending.WAITING, result.question)

    watched = [each.until for each in memory.in_force() if each.until]
    watched += memory.plan._conditions() if memory.plan else []
    answer = result.answer or ""
    records = ending.records_of(session.journal)
    seen = acting.Observation(
        "success" if result.status == Ending.DONE else "partial",
        answer,
        " ".join(filter(None, [result.reason, answer])),
        result.reason,
        changed=any(record.status not in VOID for _, record in records),
        trace={
            "said": answer,
            "child": name,
            "met": [e._key for e in watched if child.memory.meets(e)],
        },
    )
    made = acting.weigh(desk, move, seen)
    made.cost += memory.spent_by_helper()
    if last := child.memory.trail.finish or child.memory.last_words:
        made.sources = [(session.journal.run, child.memory.entries[last.number].offset)]
    return made
