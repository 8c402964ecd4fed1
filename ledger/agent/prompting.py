"""Between turns: bring the model up to date, ask it, and log its reply before acting on it."""

from collections.abc import Sequence
from dataclasses import replace

from ledger import ContextOverflow, Transaction
from ledger.agent import briefing
from ledger.agent.compacting import compact_context
from ledger.agent.events import Briefed, ModelReplied
from ledger.agent.job import Job
from ledger.agent.model import Prompt, Reply, ask
from ledger.agent.policy import Spent
from ledger.agent.transcript import Transcript, message_of, tokens_of
from ledger.flow import Flow

_LEAST_CHARS = 500


def take_turn(job: Job, transcript: Transcript) -> Flow[None]:
    memory = job.memory
    _update(job, transcript)
    if transcript.chars > job.context_chars and compact_context(job, transcript):
        _update(job, transcript)

    turn, specs = memory.turns + 1, job.offered()[0]
    reply = yield from _ask(job, transcript, Prompt(job.system, (), specs, turn))
    message = message_of(reply, turn, memory.call_ids | transcript.call_ids)
    is_withheld = job.run.redact(reply.native) != reply.native
    if reply.native is not None:
        message |= {"withheld": True} if is_withheld else {"native": reply.native}
    calls = message.get("tool_calls", ())
    label = _checkpoint_for(job, [each["name"] for each in calls], turn)
    cost = Spent(turns=1, tokens=tokens_of(reply, transcript.chars + job.preamble_chars(specs)))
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
    if is_withheld:
        transcript.withhold(memory.replies[turn], reply.native)


def _ask(job: Job, transcript: Transcript, prompt: Prompt) -> Flow[Reply]:
    """Only the model knows how much it takes, so each overflow lowers the loop's estimate."""
    while True:
        try:
            return (
                yield from ask(job.config.model, replace(prompt, messages=(*transcript.messages,)))
            )
        except ContextOverflow as error:
            too_long = transcript.chars
            while transcript.chars >= too_long and job.context_chars > _LEAST_CHARS:
                job.context_chars = min(job.context_chars, too_long) * 3 // 4
                if compact_context(job, transcript):
                    _update(job, transcript)
            if transcript.chars >= too_long:
                raise ContextOverflow(
                    f"{error} Compacting does not shorten it further. Use a shorter task, fewer "
                    "tools or a model with a larger context."
                ) from error


def _update(job: Job, transcript: Transcript) -> None:
    memory = job.memory
    job.run.take_notice()
    memory.catch_up()
    ran_out = memory.spending.exceeded_cap or memory.spending.ran_out
    thinking_from = max(memory.thinking_from, job.offered()[1])
    if memory.needs_brief or ran_out != memory.spending.must_answer:
        transcript.follow(memory.backtracks, thinking_from)
        brief = briefing.Brief(memory)
        checkpoints = job.checkpoints() if "backtrack" in job.controls else None
        dropped = job.dropped_checkpoints() if checkpoints is not None else []
        text = brief.text(
            transcript, checkpoints, dropped, plan_due=job.needs_plan, ran_out=ran_out
        )
        text += f"\n\n{briefing.rivals(*job.rivalry)}" if job.rivalry else ""
        sources = job.sources([*memory.requirements.sources, memory.task.source], brief.quoted)
        message = {"role": "user", "content": text, "sources": sources}
        job.write(lambda tx: (tx.append(message), tx.log(Briefed(ran_out=ran_out))))
    transcript.follow(memory.backtracks, thinking_from)


def _checkpoint_for(job: Job, names: Sequence[str], turn: int) -> str | None:
    """The label of the checkpoint that these calls need, if any.

    It is logged before the reply, so that going back to it leaves no call unanswered.
    """
    rule = job.policy.checkpoint_before
    for name in names if rule != "nothing" and not job.memory.spending.must_answer else ():
        tool = job.tools.get(name)
        is_due = tool and (tool.decision or (rule == "writes" and not tool.read_only))
        if (is_due or name in job.config.helpers) and job.has_room_for_checkpoint():
            return f"before-{name}-{turn}"
    return None
