"""What to do at each of a host's events, and as time passes."""

import json
import logging
import time
from contextlib import suppress

from cachetools import LRUCache

from ledger import Ledger, NotAllowed, Status, UndoChange, UnknownRun
from ledger.adapters.hosts import processes
from ledger.adapters.hosts.calls import Ending, OpenCall, Stage, look_for_processes, open_call
from ledger.adapters.hosts.conversations import Asked, Conversation, TurnNumbers
from ledger.adapters.hosts.events import HostEvent
from ledger.adapters.hosts.formatting import Formatting
from ledger.adapters.hosts.homes import Home
from ledger.adapters.hosts.hosts import Host
from ledger.adapters.hosts.takeover import left_open
from ledger.adapters.hosts.tools import HostTools
from ledger.adapters.hosts.writes import Writes
from ledger.adapters.views.commands import HOST_TAG, WORKSPACE_TAG
from ledger.tools.files.patch import Patch
from ledger.tools.files.root import Root, StoreFiles
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.reach.findings import Reach

logger = logging.getLogger("ledger")

DEADLINE_SECONDS = 3600
"""For a call with no result and no process. One that waits for permission gets a day."""
PARALLEL_SECONDS = 2
"""A command that still runs when its agent makes a call this much later is in the background."""

_ENDS = {
    "Stop": Ending.UNANSWERED,
    "StopFailure": Ending.UNANSWERED,
    "SubagentStop": Ending.UNANSWERED,
    "Interrupt": Ending.INTERRUPTED,
    "SessionEnd": Ending.OVERDUE,
    "SessionStart": Ending.OVERDUE,
}


class Recorder:
    """Only one thread may use it."""

    def __init__(self, home: Home, ledger: Ledger) -> None:
        self._home, self._ledger = home, ledger
        self._root = Root(home.root, str(home.root))
        self._tools = HostTools(ledger, self._root)
        self._writes = Writes(self._root, StoreFiles(home.db), self._tools)
        self._numbers = TurnNumbers(ledger)
        self._conversations: dict[str, Conversation] = {}
        self._settled = LRUCache[tuple[str, str], bool](10_000)
        """The calls whose result would add nothing, should it still come."""
        self._formatting = Formatting(self._root, self._writes)
        self._writes.take_over(left_open(ledger, self._root, self._tools, self._conversation))
        self._close_idle_runs()

    @property
    def is_busy(self) -> bool:
        return bool(self._writes.open)

    def handle(self, host: Host, event: HostEvent, request: str, pid: int) -> str:
        """Returns what the hook is to print."""
        name, said = event.hook_event_name, ""
        is_known = event.run_name(host) in self._conversations
        if not (
            is_known
            or "ToolUse" in name
            or name == "UserPromptSubmit"
            or event.last_assistant_message
        ):
            return ""
        conversation = self._conversation(host, event.run_name(host))
        if not (conversation.process and processes.is_alive(conversation.process)):
            conversation.process = processes.host_above(pid)
        try:
            if name in ("PreToolUse", "UserPromptSubmit", "Stop", "SubagentStop"):
                self._formatting.went_on(conversation, event.agent_id)
            if name == "UserPromptSubmit" and not event.agent_id:
                said = self._prompt(conversation, event, request)
            elif name == "PreToolUse":
                self._begin(conversation, event)
            elif name == "PermissionRequest":
                self._ask(conversation, event)
            elif name in ("PostToolUse", "PostToolUseFailure", "PermissionDenied"):
                self._answer(conversation, event)
            elif name in _ENDS and event.source != "compact":
                self._end(conversation, event, _ENDS[name])
        finally:
            self._close_idle_runs()
        output = {"hookSpecificOutput": {"hookEventName": name, "additionalContext": said}}
        return json.dumps(output) if said else ""

    def warm_up(self) -> None:
        self._writes.warm_up()

    def tick(self) -> None:
        """Notice what no event reports: a command's end, the host's death and a deadline."""
        endings, now = {}, time.time_ns()
        self._formatting.tick()
        look_for_processes(self._writes.open)
        for call in self._writes.open:
            host = call.conversation.process
            if call.edit:
                call.edit.watch()
            allowed = DEADLINE_SECONDS * (24 if call.was_asked else 1)
            if (
                call.is_running
                and not call.is_overdue
                and (host is None or processes.is_alive(host))
            ):
                continue
            if call.is_overdue and call.seen and not call.is_running:
                endings[call] = Ending.UNANSWERED
            elif host and not processes.is_alive(host) and not call.is_running:
                endings[call] = Ending.INTERRUPTED if call.was_watched else Ending.OVERDUE
            elif now - call.began_ns > allowed * 10**9:
                endings[call] = Ending.OVERDUE
        if endings or any(each.idle_looks == 2 for each in self._writes.open):
            self._end_calls(endings)
        for call in self._writes.open:
            call.idle_looks = call.idle_looks + 1 if call.seen and not call.is_running else 0
        self._writes.pass_over_others_changes()
        for each in self._conversations.values():
            each.is_in_turn &= each.process is None or processes.is_alive(each.process)
        self._close_idle_runs()

    def release(self, *, for_preview: bool = False) -> None:
        """Finish all calls and close all runs, so that a person can act.

        A preview leaves open what waits for permission, since the person may yet give it.
        """
        look_for_processes(self._writes.open)
        for call in self._writes.open:
            if call.is_running and call.conversation.is_in_turn and not call.is_in_background:
                raise NotAllowed(
                    f"{call.conversation.host.title} is still running a command. Let it finish, or "
                    "interrupt it, and then try again."
                )
        self._formatting.went_on(None)
        if over := [e for e in self._writes.open if not (for_preview and e.stage is Stage.WAITING)]:
            self._end_calls(dict.fromkeys(over, Ending.OVERDUE))
        for each in self._conversations.values():
            each.is_in_turn = False
        self._close_idle_runs()

    # Conversations.

    def _conversation(self, host: Host, name: str) -> Conversation:
        if name not in self._conversations:
            tags = {HOST_TAG: host.name, WORKSPACE_TAG: str(self._home.root)}
            with suppress(UnknownRun):  # Opening it finishes an undo or a redo that was killed.
                for effect in self._ledger.iter_effects(name, unresolved=True):
                    self._tools.writer(effect.tool)
            run = self._ledger.run(name, tags=tags, wait=60)  # A person may be undoing.
            self._conversations[name] = Conversation(host, run, self._numbers)
        return self._conversations[name]

    def _close_idle_runs(self) -> None:
        busy = {call.conversation for call in self._writes.open}
        for name, each in list(self._conversations.items()):
            if not (each.is_in_turn or each in busy or self._formatting.waits_in(each)):
                del self._conversations[name]
                each.run.close()

    def _calls_of(self, conversation: Conversation) -> list[OpenCall]:
        return [each for each in self._writes.open if each.conversation is conversation]

    def _prompt(self, conversation: Conversation, event: HostEvent, request: str) -> str:
        """A prompt can also come in the middle of a turn, while a command or a subagent runs."""
        look_for_processes(self._writes.open)
        calls = [each for each in self._calls_of(conversation) if not each.event.agent_id]
        for each in calls:
            each.is_in_background |= each.is_running
            each.is_overdue = True
        self._end_calls({each: Ending.OVERDUE for each in calls if not each.is_running})
        is_a_machines = event.source in ("system", "poll_event")
        return conversation.prompt(request, None if is_a_machines else event.prompt)

    def _end(self, conversation: Conversation, event: HostEvent, ending: Ending) -> None:
        """Subagents may work on after the turn. So may a command that names its files."""
        is_of_all = event.hook_event_name.startswith("Session")
        calls = [
            e
            for e in self._calls_of(conversation)
            if is_of_all or e.event.agent_id == event.agent_id
        ]
        look_for_processes(self._writes.open)
        for each in calls:
            each.is_in_background |= each.is_running and ending is not Ending.INTERRUPTED
        going_on = [
            e for e in calls if e.is_running and e.reach and e.reach.is_local and not e.reach.git
        ]
        self._end_calls({each: ending for each in calls if each not in going_on})
        for each in going_on:
            each.is_overdue = True
        if not event.agent_id:
            conversation.end_turn(event.last_assistant_message)

    # Calls.

    def _find(self, conversation: Conversation, id: str | None) -> OpenCall | None:
        return next((e for e in self._calls_of(conversation) if e.event.tool_use_id == id), None)

    def _begin(self, conversation: Conversation, event: HostEvent) -> None:
        run, key = conversation.run, (conversation.run.name, event.tool_use_id)
        conversation.is_in_turn |= not event.agent_id
        conversation.ensure_turn()
        if earlier := self._find(conversation, event.tool_use_id):
            if (earlier.event.tool, earlier.event.args) == (event.tool, event.args):
                return  # The hook has asked again.
            self._end_calls({earlier: Ending.UNANSWERED})
        if parent := self._find(conversation, event.parent_tool_use_id):  # A command was a patch.
            parent.reach = Reach()
            self._end_calls({parent: Ending.ANSWERED})
        self._settled.pop(key, None)
        self._follow(conversation, event)
        if call := open_call(self._root, conversation, event):
            self._writes.begin(call, f"{event.tool_use_id}@{run.head}")
        else:
            self._settled[key] = True
            run.call(self._tools.reader(event.tool), event.args)

    def _follow(self, conversation: Conversation, event: HostEvent) -> None:
        """The agent has gone on from the calls that it still has open."""
        now = processes.age_of_machine()
        for call in self._calls_of(conversation):
            is_later = now - call.began_at_age > PARALLEL_SECONDS
            if call.event.agent_id == event.agent_id:
                call.is_in_background |= is_later and call.is_running
                call.followed_at_age = now if call.followed_at_age is None else call.followed_at_age

    def _ask(self, conversation: Conversation, event: HostEvent) -> None:
        """This event has no id, and may have a description among its arguments."""
        for call in reversed(self._calls_of(conversation)):
            is_same = (call.event.tool_name, call.event.agent_id) == (
                event.tool_name,
                event.agent_id,
            )
            shared = (call.event.args.keys() & event.args.keys()) - {"description"}
            if (
                is_same
                and not call.was_asked
                and all(call.event.args[e] == event.args[e] for e in shared)
            ):
                call.asked_at_age = processes.age_of_machine()
                conversation.run.log(Asked(call=call.event.tool_use_id))
                return

    def _answer(self, conversation: Conversation, event: HostEvent) -> None:
        is_denied = event.hook_event_name == "PermissionDenied"
        if (call := self._find(conversation, event.tool_use_id)) is None:
            if not (is_denied or event.error):
                self._log_unannounced(conversation, event)
            return
        call.output = "" if call.edit and not event.error else event.output
        if event.goes_on and call.command:
            call.asked_at_age = None
            self._writes.share_out()
            call.is_in_background = True
        elif is_denied or (call.edit and event.error):
            self._end_calls({call: Ending.DENIED if is_denied else Ending.FAILED})
        else:
            self._end_calls({call: Ending.ANSWERED})
            self._formatting.expect(call)

    def _end_calls(self, endings: dict[OpenCall, Ending]) -> None:
        for call, ending in endings.items():
            is_known = call.reach and not call.reach.unknown
            if call.reach and is_known and call.is_running and ending is not Ending.ANSWERED:
                call.reach.unknown["a command that outlived its turn"] = None
        self._writes.end(endings)

    def _log_unannounced(self, conversation: Conversation, event: HostEvent) -> None:
        """A write has happened that was given up on, or that began before the hook was there."""
        run, prefix = conversation.run, f"{event.tool_use_id}@"
        if (run.name, event.tool_use_id) in self._settled or not (
            call := open_call(self._root, conversation, event)
        ):
            return
        earlier = [each for each in run.view.effects() if (each.call_id or "").startswith(prefix)]
        if earlier and earlier[-1].status == Status.IN_DOUBT:
            self._ledger.resolve(earlier[-1], applied=True, evidence="The host gave its result.")
        elif not earlier or earlier[-1].status == Status.FAILED:
            conversation.ensure_turn()
            unseen = UndoChange(
                ".", "left", f"what a call of {event.tool} changed was not captured"
            )
            self._writes.log_apart(call, Capture(Patch(self._root, {}), notes=[unseen]))
