"""What another hook, such as a formatter, does to the files of an edit after ours has looked."""

from typing import NamedTuple

from ledger.adapters.hosts import installing, processes
from ledger.adapters.hosts.calls import OpenCall
from ledger.adapters.hosts.conversations import Conversation
from ledger.adapters.hosts.writes import Writes
from ledger.tools.files.root import Root
from ledger.tools.shell.capture import Capture

MOST_SECONDS = 60


class _Edited(NamedTuple):
    call: OpenCall
    answered_at_age: float


class Formatting:
    """A change counts only until those hooks have ended. A later one is a person's."""

    def __init__(self, root: Root, writes: Writes) -> None:
        self._root, self._writes = root, writes
        self._edited: list[_Edited] = []

    def expect(self, call: OpenCall) -> None:
        host, tool = call.conversation.host, call.event.tool_name
        if call.edit and installing.has_other_hooks(self._root.path, host, "PostToolUse", tool):
            call.edit.look()
            self._edited.append(_Edited(call, processes.age_of_machine()))

    def waits_in(self, conversation: Conversation) -> bool:
        return any(each.call.conversation is conversation for each in self._edited)

    def tick(self) -> None:
        self._log([each for each in self._edited if not _has_hooks_running(each)])

    def went_on(self, conversation: Conversation | None, agent: str | None = None) -> None:
        """The host waits for its hooks before it goes on. With no conversation, all have."""
        callers = ((e, (e.call.conversation, e.call.event.agent_id)) for e in self._edited)
        self._log([e for e, by in callers if conversation is None or by == (conversation, agent)])

    def _log(self, over: list[_Edited]) -> None:
        for each in over:
            self._edited.remove(each)
            assert each.call.edit is not None
            if (made := each.call.edit.capture(was_answered=True)).patch.changes:
                self._writes.log_formatting(each.call, Capture(made.patch, blobs=made.blobs))


def _has_hooks_running(edited: _Edited) -> bool:
    at, host = edited.answered_at_age, edited.call.conversation.process
    if (passed := processes.age_of_machine() - at) < 2 * processes.MOMENT_SECONDS:
        return True
    started = processes.started_by(host, at - 2 * processes.MOMENT_SECONDS) if host else []
    return passed < MOST_SECONDS and any(e.at_age < at + processes.MOMENT_SECONDS for e in started)
