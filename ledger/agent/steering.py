"""What each control does, apart from `finish`."""

from ledger.agent import advisers, briefing, controls, rules
from ledger.agent.acting import Observation, as_text, page, weigh
from ledger.agent.conditions import Plan, misfit
from ledger.agent.desk import Desk, draft
from ledger.agent.moves import Draft, Move, Pause, call_of, refusal
from ledger.agent.policy import Spent
from ledger.agent.trail import observation
from ledger.controls import BacktrackCall, CheckpointCall, NoteCall
from ledger.engine.branches.backtrack import Fork, follow_through
from ledger.errors import BehindBarrier, InvalidValue, NotAllowed
from ledger.flow import Flow, Sleep
from ledger.log import contents as c
from ledger.log.codec import quote
from ledger.store.journal import Batch
from ledger.tool.arguments import BadArguments

_HARMLESS = ("backtrack", "ask_human", "read_artifact", "wait")
_EXPLORED = "Exploring is over. Act on the strongest evidence, or finish."


def ask_human(desk: Desk, move: Move, asked: controls.AskHuman) -> Draft | Pause:
    for refused in rules.constraints(desk, move):
        return refused
    answer, id = desk.answer, f"{desk.path}{desk.memory.next_number}"
    if answer is None or answer.question not in (None, id):
        return Pause(asked.question, question=id)
    if answer.is_repeat and answer.question is None:
        raise NotAllowed(
            f"That answer was given to an earlier question. Question {id} is: "
            f"{quote(asked.question, None)}. To answer it in the same words, name it as well."
        )
    said = desk.as_logged(answer.text)
    return weigh(desk, move, Observation("success", said, said, trace={"said": said}))


def wait(desk: Desk, asked: controls.Wait) -> Flow[Draft]:
    left = desk.memory.left.seconds
    yield Sleep(asked.seconds if left is None else min(asked.seconds, left))
    return Draft("Time has passed, so you may look again.")


def read_artifact(desk: Desk, asked: controls.ReadArtifact) -> Draft:
    number = asked.name.removeprefix("step-")
    is_number = number.isdecimal() and len(number) < 10
    step = desk.memory.by_number.get(int(number)) if is_number else None
    if step is None or not step.artifacts:
        return refusal('There is no such artifact. The result of step 4 would be "step-4".')
    text = as_text(observation(desk.session.journal, step))
    if asked.start >= len(text) > 0:
        return refusal(f"{step.artifacts[0]} has only {len(text)} characters.")
    shown = page(text, asked.start, desk.policy.result_chars, step.artifacts[0])
    return Draft(shown, fields={"event": step.event})


def note(desk: Desk, asked: NoteCall) -> Draft:
    assert desk.memory.turn is not None
    said = ((desk.session.journal.run, desk.memory.turn.offset),)
    return Draft(asked.result().text, then=[c.Noted(text=asked.text, sources=said)])


def checkpoint(desk: Desk, asked: CheckpointCall) -> Draft:
    if not desk.has_room_for_checkpoint():
        return refusal(f"There is no room for another. You have {quote(desk.checkpoints())}.")
    return Draft(asked.result().text, then=[c.Checkpointed(label=asked.label)])


def backtrack(desk: Desk, move: Move, asked: controls.BacktrackBySteps) -> Flow[Draft | None]:
    """The step and the fork are one transaction. The model hears of it by the notice."""
    labels, session = desk.checkpoints(), desk.session
    if desk.memory.left.backtracks == 0:
        return refusal("There are no backtracks left.", ran_out="backtracks")
    if asked.to and asked.steps:
        return refusal("Give `to` or `steps`, not both.")
    if not (label := asked.to) and labels:
        behind = _behind(desk, move, labels) or labels[:1]
        label = behind[-min(max(asked.steps or 1, 1), len(behind))]
    call = BacktrackCall.model_construct(to=label or "", reason=asked.reason)
    try:
        call.check_target(labels, since="the start or the last barrier")
    except InvalidValue as mistake:
        return refusal(str(mistake))
    step = desk.step_of(move, Draft(call.result().text, cost=Spent(backtracks=1)))

    def decide(batch: Batch) -> Fork:
        draft(batch, step)
        return Fork(batch, call.to, asked.reason)

    session.reap()
    try:
        fork = session.write(decide)
    except BehindBarrier as error:  # One that a child run set.
        return refusal(str(error))
    yield from follow_through(session, fork)
    yield from desk.announce()
    return None


def _behind(desk: Desk, move: Move, labels: list[str]) -> list[str]:
    """A checkpoint that the agent still stands at is no step back."""
    memory, offsets = desk.memory, desk.run.checkpoints
    taken = (each for each in memory.trail.steps if each.attempted or each.turn < move.turn)
    latest = max((memory.entries[each.number].offset for each in taken), default=0)
    return [each for each in labels if offsets[each] < latest]


def plan(desk: Desk, move: Move, proposed: Plan) -> Flow[Draft]:
    memory = desk.memory
    if desk.setup.plan:
        return refusal("You were given a plan, and cannot replace it. If it cannot work, say so.")
    if problem := misfit(proposed._parts(), desk.vocabulary()):
        return refusal(problem)
    added = yield from advisers.criticise(desk, proposed)
    broken = [
        each
        for each in memory.constraints.values()
        for subgoal in proposed.subgoals
        for action in subgoal.actions
        if each.until is None
        and each.forbid._selects(action.tool, action.args, [action.target or ""], wide=True)
    ]
    if broken:
        lines = dict.fromkeys(map(briefing.constraint_line, [*broken, *added]))
        made = refusal("\n".join(["The plan is refused. Make one that keeps to these:", *lines]))
    else:
        lines = dict.fromkeys(map(briefing.constraint_line, added))
        made = Draft(
            "\n".join(["The plan is set.", *["These bind you too:"] * bool(lines), *lines])
        )
    if desk.policy.loops:
        memory.habits.judge_alternation(move, made)
    return made


def fact(desk: Desk, asked: controls.RecordFact) -> Draft:
    step = desk.memory.by_number.get(asked.step)
    if step is None or not step.attempted:
        return refusal(f"Step {asked.step} observed nothing. Cite the step whose result showed it.")
    return Draft("Recorded.")


def hypothesis(desk: Desk, asked: controls.Suppose) -> Draft:
    memory = desk.memory
    if memory.left.exploring == 0:
        return refusal(_EXPLORED)
    if asked.prediction.tool is None:
        return refusal("A prediction must name the tool whose result will test it.")
    parts = [asked.prediction, *([asked.action] if asked.action else [])]
    if problem := misfit(parts, desk.vocabulary()):
        return refusal(problem)
    made = Draft("Adopted, provisionally.")
    if (known := memory.inquiry.hypotheses.get(asked.key)) and known.refuted_by:
        back = f"This is {quote(known.claim)} again, which step {known.refuted_by[-1]} refuted."
        if memory.inquiry.evidence_at_refutation[asked.key] == memory.habits.evidence:
            return refusal(
                f"{back} Nothing is new since. Change its action or prediction.", "amnesia"
            )
        made.text += f" {back}"
    if desk.has_room_for_checkpoint():
        made.then = [c.Checkpointed(label=(label := f"hypothesis-{memory.next_number}"))]
        made.text += f" {CheckpointCall(label=label).result().text}"
    return made


def reconsider(desk: Desk, move: Move, note: controls.Reconsider) -> Flow[Draft]:
    memory, test = desk.memory, note.test
    if memory.left.exploring == 0:
        return refusal(_EXPLORED)
    trigger, previous = memory.inquiry.trigger, memory.habits.previous
    failed = previous.trace.call if previous and previous.outcome == "failure" else None
    bars = trigger.trace.bars if trigger else memory.inquiry.barred or failed
    reversible = [
        *(e.name for e in desk.tools.values() if e.read_only or e.undoable or e.outbox),
        *desk.crew.helpers,
        *(name for name in _HARMLESS if name in desk.controls),
    ]
    if test.tool not in reversible:
        return refusal(f"The test must be reversible. Use one of {', '.join(reversible)}.")
    try:
        tool = desk.tools.get(test.tool)
        args = tool._arguments.normalise(test.args) if tool else test.args
    except BadArguments as error:
        return refusal(f"Bad arguments for the test, {test.tool}. {error}")
    if call_of(test.tool, desk.as_logged(args)) == bars:
        return refusal("That test is the call that just went wrong. Choose one that differs.")
    text = "Noted. Your next action must differ from the last."
    if reading := (yield from advisers.read_afresh(desk, note)):
        text += f"\nA fresh reader of the observations advises: {quote(reading, 4000)}"
    return Draft(text, cost=Spent(exploring=1), trace={"bars": bars})
