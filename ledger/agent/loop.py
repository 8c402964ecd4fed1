"""The loop. Each pass looks at the log to see what is next, so resuming is the same as going on."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ledger import BadArguments, Status, quote
from ledger.agent import acting, controls, ending, recording, rules, steering
from ledger.agent.conditions import Plan, StepOutcome
from ledger.agent.data import as_json
from ledger.agent.drafts import OpenTurn, Pause, StepDraft, StepRequest, refusal
from ledger.agent.ending import Ending, Result
from ledger.agent.events import Inheritance
from ledger.agent.job import AgentConfig, Job
from ledger.agent.prompting import take_turn
from ledger.agent.setting_up import set_up
from ledger.agent.transcript import Transcript
from ledger.controls import CheckpointCall, NoteCall
from ledger.flow import Flow, nested

ON_HOLD = "The run is on hold. Release it."
_USER_WROTE = "Not made: the user has written again. Call it again if it is still wanted."


def work(job: Job) -> Flow[Result]:
    result = yield from work_until(job, lambda: False)
    assert result is not None
    return result


def work_until(job: Job, must_stop: Callable[[], bool]) -> Flow[Result | None]:
    """None if it was stopped, which it asks about before each turn and each call."""
    memory, run = job.memory, job.run
    transcript: Transcript | None = None
    # A person may have approved or resolved something since the run last stopped.
    yield from nested(run.recover)(insist=False)
    while True:
        run.ensure_open()
        memory.catch_up()
        if run.view.on_hold:
            return ending.result_of(job, Ending.BLOCKED, None, ON_HOLD)
        if finish := memory.branch.finish:
            if not job.setup.inherited:  # A helper's work is committed by the run at the top.
                yield from ending.deliver(job.run, memory)
            return ending.result_of(job, Ending.DONE, finish.trace.said, None)
        if last := memory.spending.exhausted_step:
            return ending.result_of(job, Ending.EXHAUSTED, last.trace.said, last.blocker)
        if must_stop():
            return None
        if memory.turn is None:
            if run.view.effects("doubtful"):
                yield from nested(run.recover)(insist=False)
            transcript = transcript or Transcript(run.view)
            yield from take_turn(job, transcript)
            continue

        request = next_request(job, memory.turn, only_answer=bool(memory.spending.must_answer))
        draft = yield from _carry_out(job, request)
        job.answer = None
        if not job.setup.inherited:  # A helper's question is answered through the run at the top.
            pause = draft if isinstance(draft, Pause) else Pause("")
            asked = pause.reason if pause.question else None
            yield from nested(run.set_question)(asked, id=pause.question)
        if isinstance(draft, Pause):
            status = Ending.WAITING if draft.for_approval else Ending.BLOCKED
            return ending.result_of(job, status, None, draft.reason, draft.question)
        if draft is not None:
            yield from recording.record(job, request, draft)


def next_request(job: Job, turn: OpenTurn, *, only_answer: bool = False) -> StepRequest:
    """Calls are made one at a time, in order. A reply without any is taken for the answer."""
    calls, text = list(enumerate(turn.message.get("tool_calls", ()))), turn.message["content"]
    if turn.last is not None:
        calls.append(calls.pop(turn.last))
    calls = calls[len(turn.steps) :]
    if only_answer:
        calls = [(index, call) for index, call in calls if call["name"] == "finish"]
    request_for = partial(StepRequest, turn, job.run.redact)
    if calls:
        index, call = calls[0]
        request = request_for(index, call["id"], call["name"], call["arguments"])
        with suppress(BadArguments):
            request.args = as_json(request.args)
        return request
    if turn.reply.stop == "refused" and not only_answer:
        question = f"The model refused to go on. How should it proceed? {text[:1000]}"
        return request_for(0, None, "ask_human", {"question": question})
    return request_for(0, None, "finish", {"answer": text})


def _carry_out(job: Job, request: StepRequest) -> Flow[StepDraft | Pause | None]:
    memory = job.memory
    if memory.spending.must_answer:
        answer = request.args.get("answer") if isinstance(request.args, dict) else None
        answer = answer if isinstance(answer, str) else request.turn.message["content"]
        return (yield from ending.give_last_answer(job, answer))
    if why := _why_not_now(job, request):
        return refusal(why)
    if tool := job.tools.get(request.tool):
        return (yield from acting.call_tool(job, request, tool))
    try:
        if helper := job.config.helpers.get(request.tool):
            task = controls.parse(controls.Delegate, request.args).task
        elif request.tool in job.controls:
            asked = controls.parse(controls.CONTROLS[request.tool], request.args)
        else:
            known = ", ".join(each.name for each in job.specs)
            return refusal(f"There is no tool {quote(request.tool)}. The tools are: {known}.")
    except BadArguments as error:
        return refusal(f"Bad arguments for {request.tool}. {error}")
    if helper:
        return (yield from _delegate(job, request, helper, task))
    return (yield from _steer(job, request, asked))


def _why_not_now(job: Job, request: StepRequest) -> str | None:
    turn = request.turn
    if job.run.view.find_call(request.call_id) is None and (why := _why_overtaken(job, request)):
        return why
    if job.memory.spending.exceeded_cap:
        return "Not made: the budget has run out."
    if any(each.tool == "ask_human" and each.attempted for each in turn.steps):
        return "Not made: you asked for it before the person had answered."
    if (last := turn.last) is not None and request.index > last and request.tool != "note":
        return f"Not made: it came after {turn.message['tool_calls'][last]['name']}."
    if turn.reply.stop == "cut" and request.index >= len(turn.reply.ids) - 1:
        return "Your reply was cut off, or spoilt, so this was not acted on. Try a shorter one."
    if turn.reply.stop == "refused" and request.id:
        return "Not made: the provider stopped this reply."
    if request.id is None and not turn.message["content"].strip() and request.tool == "finish":
        return "Your reply was empty. Call a tool, or finish."
    return None


def _why_overtaken(job: Job, request: StepRequest) -> str | None:
    """What has happened since the model asked for this call, that it could not have foreseen."""
    tool, steps = job.tools.get(request.tool), request.turn.steps
    # A staged write goes out only if the writes before it work out, so it can still be staged.
    if tool and tool.outbox:
        is_safe = not job.is_interrupted or ending.first_approval(job.run.view, steps) is not None
        return None if is_safe else _USER_WROTE
    if job.is_interrupted:
        return _USER_WROTE
    is_write = (tool and not tool.read_only) or request.tool in job.config.helpers
    for step in (each for each in steps if is_write and each.outcome == "partial" and each.effect):
        now = job.run.view.outcome(step.event or 0)
        if now and now.status in (Status.IN_DOUBT, Status.PARTIAL):
            return f"Not made: step {step.number} may have been left half done. Look at that first."
    return None


def _steer(job: Job, request: StepRequest, asked: object) -> Flow[StepDraft | Pause | None]:
    match asked:
        case controls.Finish():
            return (yield from ending.finish(job, request, asked.answer))
        case controls.BacktrackBySteps():
            return (yield from steering.backtrack(job, request, asked))
        case controls.Reconsider():
            return (yield from steering.reconsider(job, request, asked))
        case Plan():
            return (yield from steering.plan(job, request, asked))
        case controls.AskHuman():
            return steering.ask_human(job, request, asked)
        case controls.Wait():
            return (yield from steering.wait(job, asked))
        case controls.ReadArtifact():
            return steering.read_artifact(job, asked)
        case CheckpointCall():
            return steering.checkpoint(job, asked)
        case NoteCall():
            return StepDraft(asked.result().text, note=asked.text)
        case controls.RecordFact():
            return steering.fact(job, asked)
    assert isinstance(asked, controls.Suppose)
    return steering.hypothesis(job, asked)


def _delegate(
    job: Job, request: StepRequest, helper: AgentConfig, task: str
) -> Flow[StepDraft | Pause]:
    """Run the loop again in a child run, under this run's plan, constraints and budget."""
    memory = job.memory
    request.writes = request.is_helper = True
    name = f"{job.run.name}/{request.tool}-{memory.next_number}"
    was_begun = (
        memory.helper_run is not None and job.run.view.descendant(memory.helper_run).name == name
    )
    if not was_begun and memory.spending.ran_out:
        return refusal(f"Not made: there are no {memory.spending.ran_out} left for a helper.")
    if not was_begun and (refused := rules.screen(job, request)):
        return refused
    outer = job.setup.inherited.tries if job.setup.inherited else {}
    tries = {key: memory.spending.tries(key) for key in outer | memory.spending.spent.tries}
    inherited = Inheritance(budget=memory.spending.left, tries=tries)
    with ending.child_of(job.run, name) as run:
        yield from nested(run.ensure_open)()
        tools = job.tools if helper.tools is None else helper.tools
        child = Job(helper, run, tools, job.policy)
        sources = memory.requirements.origins(tries)
        set_up(child, task, memory.plan, memory.in_force(), inherited, sources)
        child.answer, child.path = job.answer, f"{job.path}{memory.next_number}."
        result = yield from work(child)
    memory.catch_up()
    if result.status in (Ending.WAITING, Ending.BLOCKED):
        return Pause(result.reason or "", result.status == Ending.WAITING, result.question)

    watched = [each.until for each in memory.in_force() if each.until]
    watched += memory.plan._conditions() if memory.plan else []
    answer = result.answer or ""
    effects = ending.effects_of(run.view.family(), "all")
    trace = {
        "said": answer,
        "child": name,
        "changed": any(not each.status.is_void for each in effects),
        "met": [each._key for each in watched if child.memory.meets(each)],
    }
    text = " ".join(filter(None, [result.reason, answer]))
    outcome: StepOutcome = "success" if result.status == Ending.DONE else "partial"
    draft = StepDraft(text, outcome, result.reason, trace=trace)
    draft = acting.assess(job, request, draft, answer)
    draft.cost += memory.spent_by_helper()
    if last := child.memory.branch.finish or child.memory.spending.exhausted_step:
        draft.sources = [(run.view.id, child.memory.step_events[last.number].offset)]
    return draft
