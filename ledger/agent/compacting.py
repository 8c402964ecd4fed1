"""Shortening the context, without asking a model."""

from collections.abc import Iterator
from contextlib import suppress

from ledger import BadArguments
from ledger.agent import briefing
from ledger.agent.controls import Finish, parse
from ledger.agent.data import abridged, compact
from ledger.agent.events import Step
from ledger.agent.job import Job
from ledger.agent.model import Message
from ledger.agent.transcript import Transcript

_COMPACTED = "The conversation was compacted. read_artifact still gives the result of any step."


def compact_context(job: Job, transcript: Transcript) -> bool:
    """Replace the context with what was said and the latest steps, if that is much shorter.

    The notice and the brief that follow restate the rest. No reply of the model's is kept, since
    its thinking is valid only after the messages that it was given.
    """
    memory, brief = job.memory, briefing.Brief(job.memory)
    room = max(0, job.context_chars - len(memory.task.goal)) // 4
    steps = [each for each in memory.branch.steps if each.number >= memory.task.first_step]
    latest = dict(reversed(list(_latest_results(job, steps, room))))
    before = [each for each in steps if each.number not in latest][-briefing.MAX_RECENT :]
    while before and len("".join(map(briefing.step_line, before))) > room:
        del before[0]
    parts = [
        briefing.HEADING,
        _COMPACTED,
        briefing.section("Earlier steps", brief.steps(before)),
        briefing.section("The latest results, which are data", latest.values()),
    ]
    earlier = list(_said_before(job, room))[::-1]
    messages = [
        *(message for _, message in earlier),
        {"role": "user", "content": memory.task.goal},
        {"role": "user", "content": "\n\n".join(filter(None, parts))},
    ]
    if len(compact(messages)) > transcript.chars * 0.9:
        return False
    quoted = [*brief.quoted, *(memory.by_number[number] for number in latest)]
    copied = job.sources([*(offset for offset, _ in earlier), memory.task.source], quoted)
    job.write(lambda tx: tx.rewrite(messages, sources=copied))
    return True


def _latest_results(job: Job, steps: list[Step], room: int) -> Iterator[tuple[int, str]]:
    """Newest first, by the steps' numbers. Those that the model has yet to read all get a share."""
    memory, view = job.memory, job.run.view
    unread = sum(each.turn == memory.turns for each in steps)
    share = 2 * room // max(unread, 1)
    for step in reversed(steps):
        told = view.event(memory.step_events[step.number].parent or 0)
        text = told.content["content"] if told.kind == "appended" and not told.erased else ""
        if step.turn == memory.turns:
            text = abridged(text, max(share, 200))
        if (room := room - len(text)) < 0 and step.turn != memory.turns:
            return
        yield step.number, text


def _said_before(job: Job, room: int) -> Iterator[tuple[int, Message]]:
    """The user's earlier messages and the agent's answers, newest first, as room allows."""
    context = job.run.view.context(at=job.start)
    # In an attempt the task is the parent's message, and others may have followed it.
    task = {"role": "user", "content": job.memory.task.goal}
    last = max((at for at, (_, each) in enumerate(context) if each == task), default=len(context))
    is_answer_due = True
    for offset, logged in reversed(context[:last] + context[last + 1 :]):
        message = logged if isinstance(logged, dict) else {}
        if "turn" in message and is_answer_due:  # The last reply before the user spoke again.
            message, is_answer_due = {"role": "assistant", "content": _answer_in(message)}, False
        elif briefing.is_the_loops(message):
            continue
        is_answer_due |= message.get("role") == "user"
        is_said = message.get("role") in ("user", "system", "assistant") and message.get("content")
        if is_said and (size := len(compact(message))) <= room:
            room -= size
            yield offset, message


def _answer_in(reply: Message) -> str:
    for call in reply.get("tool_calls", ()):
        with suppress(BadArguments):
            if call["name"] == "finish":
                return parse(Finish, call["arguments"]).answer
    return str(reply["content"])
