"""What each control does, apart from `finish`."""

from dataclasses import replace
from functools import partial

from ledger import BadArguments, BehindBarrier, NotAllowed, quote
from ledger.agent import advisers, briefing, controls, recording, rules
from ledger.agent.acting import assess, page
from ledger.agent.branch_steps import observation
from ledger.agent.conditions import Plan, why_unmatchable
from ledger.agent.data import as_text
from ledger.agent.drafts import Pause, StepDraft, StepRequest, call_of, refusal
from ledger.agent.job import Job
from ledger.agent.policy import Spent
from ledger.controls import BacktrackCall, CheckpointCall
from ledger.flow import Flow, Sleep, nested

_HARMLESS = ("backtrack", "ask_human", "read_artifact", "wait")
_EXPLORED = "Exploring is over. Act on the strongest evidence, or finish."


def ask_human(job: Job, request: StepRequest, asked: controls.AskHuman) -> StepDraft | Pause:
    for refused in rules.constraints(job, request):
        return refused
    answer, id = job.answer, f"{job.path}{job.memory.next_number}"
    if answer is None or answer.question not in (None, id):
        return Pause(asked.question, question=id)
    if answer.is_repeat and answer.question is None:
        raise NotAllowed(
            f"That answer was given to an earlier question. Question {id} is: "
            f"{quote(asked.question, None)}. To answer it in the same words, name it as well."
        )
    said = job.run.redact(answer.text)
    return assess(job, request, StepDraft(said, trace={"said": said}), said)


def wait(job: Job, asked: controls.Wait) -> Flow[StepDraft]:
    left = job.memory.spending.left.seconds
    yield Sleep(asked.seconds if left is None else min(asked.seconds, left))
    return StepDraft("Time has passed, so you may look again.")


def read_artifact(job: Job, asked: controls.ReadArtifact) -> StepDraft:
    step = job.memory.step_named(asked.name)
    if step is None or not step.artifacts:
        return refusal('There is no such artifact. The result of step 4 would be "step-4".')
    text = as_text(observation(job.run.view, step))
    if asked.start >= len(text) > 0:
        return refusal(f"{step.artifacts[0]} has only {len(text)} characters.")
    shown = page(text, asked.start, job.policy.result_chars, step.artifacts[0])
    return StepDraft(shown, fields={"event": step.event})


def checkpoint(job: Job, asked: CheckpointCall) -> StepDraft:
    if not job.has_room_for_checkpoint():
        return refusal(f"There is no room for another. You have {quote(job.checkpoints())}.")
    return StepDraft(asked.result().text, checkpoint=asked.label)


def backtrack(
    job: Job, request: StepRequest, asked: controls.BacktrackBySteps
) -> Flow[StepDraft | None]:
    """The step and the fork are one transaction. The model hears of it by the notice."""
    labels = job.checkpoints()
    if job.memory.spending.left.backtracks == 0:
        return refusal("There are no backtracks left.", ran_out="backtracks")
    if asked.to and asked.steps:
        return refusal("Give `to` or `steps`, not both.")
    if not (label := asked.to) and labels:
        behind = _behind(job, request, labels) or labels[:1]
        label = behind[-min(max(asked.steps or 1, 1), len(behind))]
    call = BacktrackCall.model_construct(to=label or "", reason=asked.reason)
    is_label = call.to in labels or call.to in job.dropped_checkpoints()
    if (to := call.to if is_label else job.before_step(call.to)) is None:
        steps = ', or a step since then, such as "step-4"' * (job.policy.checkpoints is None)
        known = ", ".join(map(quote, [*labels[:1], *labels[1:][-briefing.MAX_CHECKPOINTS :]]))
        advice = f" Use one of {known}{steps}." if labels else ""
        return refusal(f"There is no checkpoint {quote(call.to)} that you can go back to.{advice}")
    go = partial(nested(job.run.backtrack), to, reason=asked.reason)
    try:
        for effect in (yield from go(dry_run=True)).missing if asked.redo else ():
            again = replace(request, tool=effect.tool, args=effect.args, targets=effect.targets)
            for refused in rules.constraints(job, again):
                return refusal(f"That would redo {effect.tool}. {refused.text}")
        draft = StepDraft(call.result().text, cost=Spent(backtracks=1))
        yield from go(redo=asked.redo, log=[recording.step_of(job, request, draft)])
    except BehindBarrier as error:  # One that a child run set.
        return refusal(str(error))
    yield from recording.announce(job)
    return None


def _behind(job: Job, request: StepRequest, labels: list[str]) -> list[str]:
    """The labels that the agent has acted since. Going back to any other would change nothing."""
    memory, offsets = job.memory, job.run.checkpoints
    taken = (each for each in memory.branch.steps if each.attempted or request.follows(each))
    latest = max((memory.step_events[each.number].offset for each in taken), default=0)
    return [each for each in labels if offsets[each] < latest]


def plan(job: Job, request: StepRequest, proposed: Plan) -> Flow[StepDraft]:
    memory = job.memory
    if job.setup.plan:
        return refusal("You were given a plan, and cannot replace it. If it cannot work, say so.")
    if problem := why_unmatchable(proposed._parts(), job.argument_names()):
        return refusal(problem)
    added = yield from advisers.criticise(job, proposed)
    broken = [
        each
        for each in memory.requirements.constraints.values()
        for subgoal in proposed.subgoals
        for action in subgoal.actions
        if each.until is None
        and each.forbid._selects(action.tool, action.args, [action.target or ""], wide=True)
    ]
    lines = dict.fromkeys(map(briefing.constraint_line, [*broken, *added]))
    if broken:
        draft = refusal("\n".join(["The plan is refused. Make one that keeps to these:", *lines]))
    else:
        binding = ["These bind you too:", *lines] if lines else []
        draft = StepDraft("\n".join(["The plan is set.", *binding]))
    if job.policy.loops:
        memory.detector.label_alternation(request, draft)
    return draft


def fact(job: Job, asked: controls.RecordFact) -> StepDraft:
    step = job.memory.by_number.get(asked.step)
    if step is None or not step.attempted:
        return refusal(f"Step {asked.step} observed nothing. Cite the step whose result showed it.")
    return StepDraft("Recorded.")


def hypothesis(job: Job, asked: controls.Suppose) -> StepDraft:
    memory = job.memory
    if memory.spending.left.exploring == 0:
        return refusal(_EXPLORED)
    if asked.prediction.tool is None:
        return refusal("A prediction must name the tool whose result will test it.")
    parts = [asked.prediction, *([asked.action] if asked.action else [])]
    if problem := why_unmatchable(parts, job.argument_names()):
        return refusal(problem)
    draft = StepDraft("Adopted, provisionally.")
    if (known := memory.beliefs.hypotheses.get(asked.key)) and known.refuted_by:
        back = f"This is {quote(known.claim)} again, which step {known.refuted_by[-1]} refuted."
        if memory.beliefs.evidence_at_refutation[asked.key] == memory.detector.evidence:
            return refusal(
                f"{back} Nothing is new since. Change its action or prediction.", "amnesia"
            )
        draft.text += f" {back}"
    if job.has_room_for_checkpoint():
        draft.checkpoint = f"hypothesis-{memory.next_number}"
        draft.text += f" {CheckpointCall(label=draft.checkpoint).result().text}"
    return draft


def reconsider(job: Job, request: StepRequest, note: controls.Reconsider) -> Flow[StepDraft]:
    memory, test = job.memory, note.test
    if memory.spending.left.exploring == 0:
        return refusal(_EXPLORED)
    trigger, previous = memory.beliefs.trigger, memory.detector.previous
    failed = previous.trace.call if previous and previous.outcome == "failure" else None
    bars = trigger.trace.bars if trigger else memory.beliefs.barred or failed
    reversible = [
        *(e.name for e in job.tools.values() if e.read_only or e.undoable or e.outbox),
        *job.config.helpers,
        *(name for name in _HARMLESS if name in job.controls),
    ]
    if test.tool not in reversible:
        return refusal(f"The test must be reversible. Use one of {', '.join(reversible)}.")
    try:
        tool = job.tools.get(test.tool)
        args = tool.validate(test.args).values if tool else test.args
    except BadArguments as error:
        return refusal(f"Bad arguments for the test, {test.tool}. {error}")
    if call_of(test.tool, job.run.redact(args)) == bars:
        return refusal("That test is the call that just went wrong. Choose one that differs.")
    text = "Noted. Your next action must differ from the last."
    if reading := (yield from advisers.ask_reader(job, note)):
        text += f"\nA fresh reader of the observations advises: {quote(reading, 4000)}"
    return StepDraft(text, cost=Spent(exploring=1), trace={"bars": bars})
