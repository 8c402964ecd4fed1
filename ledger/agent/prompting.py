"""Between turns: bring the model up to date, ask it, and log its reply before acting on it."""

from collections.abc import Sequence

from ledger import (
    Transaction,
)
from ledger.agent import briefing
from ledger.agent.desk import Desk
from ledger.agent.events import Briefed, Replied
from ledger.agent.model import Message, Prompt, ask
from ledger.agent.policy import Spent
from ledger.agent.transcript import CHARS_PER_TOKEN, Transcript, message_of, tokens_of
from ledger.flow import Flow


def take_turn(desk: Desk, transcript: Transcript) -> Flow[None]:
    memory = desk.memory
    _update(desk, transcript)
    has_spoken = any(each["role"] == "assistant" for each in transcript.messages)
    if transcript.chars > desk.policy.context_tokens * CHARS_PER_TOKEN and has_spoken:
        _compact(desk, transcript.messages)
        _update(desk, transcript)

    turn = memory.turns + 1
    prompt = Prompt(desk.system, tuple(transcript.messages), desk.specs, turn)
    reply = yield from ask(desk.crew.model, prompt, prefer_async=desk.is_async)
    message = message_of(reply, turn, memory.call_ids)
    calls = message.get("tool_calls", ())
    label = _checkpoint_for(desk, [each["name"] for each in calls], turn)
    cost = Spent(turns=1, tokens=tokens_of(reply, transcript.chars + desk.preamble_chars))
    replied = Replied(
        ids=[each["id"] for each in calls],
        stop=reply.stop,
        checkpoint=label,
        cost=cost + desk.elapsed(),
    )

    def write(tx: Transaction) -> None:
        if label:
            tx.checkpoint(label)
        tx.append(message)
        tx.log(replied)

    desk.write(write)


def _update(desk: Desk, transcript: Transcript) -> None:
    memory = desk.memory
    desk.run.take_notice()
    memory.catch_up()
    ran_out = memory.overdrawn or memory.ran_out
    if memory.needs_brief or ran_out != memory.must_answer:
        brief = briefing.Brief(memory)
        checkpoints = desk.checkpoints() if "backtrack" in desk.controls else None
        text = brief.text(checkpoints, plan_due=desk.needs_plan, ran_out=ran_out)
        sources = desk.sources(memory.sources, brief.quoted)
        message = {"role": "user", "content": text, "sources": sources}
        desk.write(lambda tx: (tx.append(message), tx.log(Briefed(ran_out=ran_out))))
    transcript.follow(memory.backtracks, memory.thinking_from)


def _checkpoint_for(desk: Desk, names: Sequence[str], turn: int) -> str | None:
    """It goes before the reply, so that going back to it leaves no call half answered."""
    rule = desk.policy.checkpoint_before
    for name in names if rule != "nothing" and not desk.memory.must_answer else ():
        tool = desk.tools.get(name)
        is_due = tool and (tool.decision or (rule == "writes" and not tool.read_only))
        if (is_due or name in desk.crew.helpers) and desk.has_room_for_checkpoint():
            return f"before-{name}-{turn}"
    return None


def _compact(desk: Desk, messages: Sequence[Message]) -> None:
    """Needs no model. The notice and the brief that follow a rewrite restate all that must last.

    No reply of the model's is kept, since its thinking is bound to what came before it.
    """
    memory, brief = desk.memory, briefing.Brief(desk.memory)
    room = desk.policy.context_tokens * CHARS_PER_TOKEN // 4
    latest: list[str] = []
    is_unread = True
    for each in reversed(messages):
        is_unread &= each["role"] != "assistant"
        if each["role"] == "tool":
            if (room := room - len(each["content"])) < 0 and not is_unread:
                break
            latest.insert(0, each["content"])
    steps = memory.trail.steps
    parts = [
        briefing.HEADING,
        "The conversation was compacted. read_artifact still gives the result of any step.",
        briefing.section("Recent steps", brief.steps(steps[-briefing.MAX_RECENT :])),
        briefing.section("The latest results, which are data", latest),
    ]
    summary = {"role": "user", "content": "\n\n".join(filter(None, parts))}
    task = {"role": "user", "content": desk.setup.goal}
    preface, origins = _preface(desk)
    quoted = [*brief.quoted, *steps[len(steps) - len(latest) :]]
    copied = desk.sources([*origins, memory.set_up_at], quoted)
    desk.write(lambda tx: tx.rewrite([*preface, task, summary], sources=copied))


def _preface(desk: Desk) -> tuple[list[Message], list[int]]:
    """What the user had logged before the task, as far back as there is room, and its offsets."""
    context = desk.run.view.context(at=desk.start)
    room = desk.policy.context_tokens * CHARS_PER_TOKEN // 4
    kept: list[Message] = []
    for _, each in reversed(context[:-1]):
        is_users = isinstance(each, dict) and each.get("role") in ("user", "system")
        if is_users and (room := room - len(str(each))) >= 0:
            kept.insert(0, each)
    return kept, [offset for offset, each in context if each in kept]
