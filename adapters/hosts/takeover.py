"""The calls that a killed server left open, as the log has them."""

import time
from collections.abc import Callable

from ledger import Effect, Ledger, NotApplied, Status
from ledger.adapters.hosts.calls import OpenCall, open_call
from ledger.adapters.hosts.conversations import Conversation
from ledger.adapters.hosts.events import HostEvent
from ledger.adapters.hosts.hosts import HOSTS, Host
from ledger.adapters.hosts.tools import LATER_CHANGES, HostTools
from ledger.adapters.hosts.writes import NO_RESULT
from ledger.adapters.views.commands import HOST_TAG
from ledger.tools.files.root import Root
from ledger.tools.shell.reach.findings import Reach


def left_open(
    ledger: Ledger, root: Root, tools: HostTools, resume: Callable[[Host, str], Conversation]
) -> list[OpenCall]:
    """Oldest first. Resuming a conversation finishes a redo of it that was killed."""
    doubts = [
        each
        for each in ledger.iter_effects(status=[Status.IN_DOUBT, Status.RUNNING])
        if each.error != NO_RESULT and not (each.acknowledged or each.abandoned or each.erased)
    ]
    calls = []
    for doubt in sorted(doubts, key=lambda each: each.history[0].at):
        conversation = resume(HOSTS[ledger.runs(doubt.run)[0].tags[HOST_TAG]], doubt.run)
        finish = tools.take_over(conversation.run, doubt)
        if doubt.redoes:
            continue
        if doubt.tool == LATER_CHANGES:  # The baseline has not moved on, so they are found again.
            finish(_not_logged)
        else:
            calls.append(call := _call_of(root, conversation, doubt))
            call.finish = finish
    return calls


def _call_of(root: Root, conversation: Conversation, doubt: Effect) -> OpenCall:
    said = {"tool_name": doubt.tool, "tool_input": doubt.args, **doubt.saved["event"]}
    event = HostEvent(hook_event_name="PreToolUse", session_id=doubt.run, **said)
    call = open_call(root, conversation, event) or OpenCall(conversation, event, None, Reach())
    if call.edit:
        call.edit.restore(doubt.saved["before"], doubt)
    waited = time.time() - doubt.history[0].at.timestamp()
    call.began_ns -= int(waited * 10**9)
    call.began_at_age -= waited
    asked = conversation.run.view.events(doubt.offset, kinds=["ledger.host.asked"])
    if any(each.content == {"call": event.tool_use_id} for each in asked):
        call.asked_at_age = call.began_at_age
    call.was_watched = False
    return call


def _not_logged(effect: Effect) -> None:
    raise NotApplied("It was cut short, and is logged again.")
