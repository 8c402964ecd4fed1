"""Between turns: bring the model up to date, ask it, and log its reply before acting on it."""

from collections.abc import Sequence

from ledger import Transaction
from ledger.agent import briefing
from ledger.agent.events import Briefed, ModelReplied
from ledger.agent.job import Job
from ledger.agent.model import Message, Prompt, ask
from ledger.agent.policy import Spent
from ledger.agent.transcript import CHARS_PER_TOKEN, Transcript, message_of, tokens_of
from ledger.flow import Flow


def take_turn(job: Job, transcript: Transcript) -> Flow[None]:
    memory = job.memory
    _update(job, transcript)
    has_spoken = any(each["role"] == "assistant" for each in transcript.messages)
    if transcript.chars > job.policy.context_tokens * CHARS_PER_TOKEN and has_spoken:
        _compact(job, transcript.messages)
        _update(job, transcript)

    turn = memory.turns + 1
    prompt = Prompt(job.system, tuple(transcript.messages), job.specs, turn)
    reply = yield from ask(job.config.model, prompt)
    message = message_of(reply, turn, memory.call_ids | transcript.call_ids)
    calls = message.get("tool_calls", ())
    label = _checkpoint_for(job, [each["name"] for each in calls], turn)
    cost = Spent(turns=1, tokens=tokens_of(reply, transcript.chars + job.preamble_chars))
    replied = ModelReplied(
        ids=[each["id"] for each in calls],
        stop=reply.stop,
        checkpoint=label,
        cost=cost + job.elapsed(),
    )

    def write(tx: Transaction) -> None:
        if label:
            tx.checkpoint(label)
        tx.append(message)
        tx.log(replied)

    job.write(write)


def _update(job: Job, transcript: Transcript) -> None:
    memory = job.memory
    job.run.take_notice()
    memory.catch_up()
    ran_out = memory.exceeded_cap or memory.ran_out
    if memory.needs_brief or ran_out != memory.must_answer:
        brief = briefing.Brief(memory)
        checkpoints = job.checkpoints() if "backtrack" in job.controls else None
        dropped = job.dropped_checkpoints() if checkpoints is not None else []
        text = brief.text(checkpoints, dropped, plan_due=job.needs_plan, ran_out=ran_out)
        text += f"\n\n{briefing.rivals(*job.rivalry)}" if job.rivalry else ""
        sources = job.sources(memory.sources, brief.quoted)
        message = {"role": "user", "content": text, "sources": sources}
        job.write(lambda tx: (tx.append(message), tx.log(Briefed(ran_out=ran_out))))
    transcript.follow(memory.backtracks, memory.thinking_from)


def _checkpoint_for(job: Job, names: Sequence[str], turn: int) -> str | None:
    """The label of the checkpoint that these calls need, if any.

    It is logged before the reply, so that going back to it leaves no call unanswered.
    """
    rule = job.policy.checkpoint_before
    for name in names if rule != "nothing" and not job.memory.must_answer else ():
        tool = job.tools.get(name)
        is_due = tool and (tool.decision or (rule == "writes" and not tool.read_only))
        if (is_due or name in job.config.helpers) and job.has_room_for_checkpoint():
            return f"before-{name}-{turn}"
    return None


def _compact(job: Job, messages: Sequence[Message]) -> None:
    """Replace the context with the task and the latest steps, without asking a model.

    The notice and the brief that follow restate the rest. No reply of the model's is kept, since
    its thinking is valid only after the messages that it was given.
    """
    memory, brief = job.memory, briefing.Brief(job.memory)
    room = job.policy.context_tokens * CHARS_PER_TOKEN // 4
    latest: list[str] = []
    is_unread = True
    for each in reversed(messages):
        is_unread &= each["role"] != "assistant"
        if each["role"] == "tool":
            if (room := room - len(each["content"])) < 0 and not is_unread:
                break
            latest.insert(0, each["content"])
    steps = memory.branch.steps
    parts = [
        briefing.HEADING,
        "The conversation was compacted. read_artifact still gives the result of any step.",
        briefing.section("Recent steps", brief.steps(steps[-briefing.MAX_RECENT :])),
        briefing.section("The latest results, which are data", latest),
    ]
    summary = {"role": "user", "content": "\n\n".join(filter(None, parts))}
    task = {"role": "user", "content": job.setup.goal}
    preface, origins = _preface(job)
    quoted = [*brief.quoted, *steps[len(steps) - len(latest) :]]
    copied = job.sources([*origins, memory.set_up_at], quoted)
    job.write(lambda tx: tx.rewrite([*preface, task, summary], sources=copied))


def _preface(job: Job) -> tuple[list[Message], list[int]]:
    """What the user had logged before the task, as far back as there is room, and its offsets."""
    context = job.run.view.context(at=job.start)
    room = job.policy.context_tokens * CHARS_PER_TOKEN // 4
    kept: list[Message] = []
    # In an attempt the task is the parent's message, and others may have followed it.
    task = {"role": "user", "content": job.setup.goal}
    messages = [each for _, each in context]
    for each in reversed([e for e in messages if e != task] if job.rivalry else messages[:-1]):
        is_users = isinstance(each, dict) and each.get("role") in ("user", "system")
        if is_users and (room := room - len(str(each))) >= 0:
            kept.insert(0, each)
    return kept, [offset for offset, each in context if each in kept]
