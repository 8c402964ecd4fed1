"""A write that a host has announced and not yet finished, and what may be concluded about it."""

import time
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

import psutil

from ledger.adapters.hosts import processes
from ledger.adapters.hosts.conversations import Conversation
from ledger.adapters.hosts.edits import Edit
from ledger.adapters.hosts.events import HostEvent
from ledger.adapters.hosts.tools import Attempt
from ledger.tools.shell.reach.findings import Reach


class Ending(Enum):
    ANSWERED = "The host gave its result."
    DENIED = "The host did not allow it."
    FAILED = "The host says that it failed."
    INTERRUPTED = "It was interrupted."
    UNANSWERED = "The turn ended without its result."
    OVERDUE = "No result came, and someone may have changed files since."


@dataclass(eq=False)
class OpenCall:
    """It has either an `edit`, or the `reach` of a command or the like.

    Attributes:
        number: Its place among all effects, which is the order in which they are undone.
        was_asked: The host has asked for permission to make it.
        was_watched: This server has been there since it began.
        is_overdue: Its turn is over, so a person may be changing files.
        seen: The processes that were found running it.
    """

    conversation: Conversation
    event: HostEvent
    edit: Edit | None
    reach: Reach | None
    number: int = 0
    finish: Attempt | None = None
    began_ns: int = field(default_factory=time.time_ns)
    began_at_age: float = field(default_factory=processes.age_of_machine)
    was_asked: bool = False
    was_watched: bool = True
    is_overdue: bool = False
    is_in_background: bool = False
    has_changed_files: bool = False
    seen: set[psutil.Process] = field(default_factory=set)
    idle_looks: int = 0
    output: str = ""

    @property
    def command(self) -> str | None:
        command = self.event.args.get("command")
        return command if self.reach and isinstance(command, str) and not self.is_served else None

    @property
    def is_served(self) -> bool:
        return self.event.tool_name.startswith("mcp__")

    @property
    def is_running(self) -> bool:
        return any(map(processes.is_alive, self.seen))

    @property
    def is_waiting(self) -> bool:
        """For permission. Once a command has it, either its process shows or its result comes."""
        can_tell = self.was_watched and self.conversation.process is not None and self.command
        return self.was_asked and not self.seen and bool(can_tell)

    @property
    def has_ended(self) -> bool:
        """Its processes have been gone for long enough that its result would have come."""
        return self.idle_looks > 2

    def look_for_processes(self) -> None:
        if self.command and self.conversation.process and not self.is_running:
            self.seen |= processes.running(
                self.conversation.process, self.command, self.began_at_age
            )

    def was_not_made(self, ending: Ending) -> bool:
        """Whether that is certain. It would otherwise have had a result, or a process."""
        if ending is Ending.ANSWERED or self.seen or self.is_in_background:
            return False
        if ending is Ending.DENIED or self.is_waiting:
            return True
        can_tell = self.was_watched and self.conversation.reports_every_end
        is_plain = self.command or self.conversation.host.name == "claude" or self.was_asked
        return can_tell and bool(is_plain) and ending is not Ending.INTERRUPTED

    def claim(self, path: Path | None, ending: Ending | None, *, is_fresh: bool) -> tuple[int, ...]:
        """How likely it is to have changed a path, or with None Git's state. If empty, it did not.

        `ending` is None while it stays open. A fresh change may be that of a quick command whose
        result is on its way.
        """
        assert self.reach is not None
        names = (
            any(not e.only_reads for e in self.reach.git)
            if path is None
            else self.reach.names(path)
        )
        if ending is Ending.ANSWERED:
            return (names, 0 if self.reach.is_local and not names else 3, self.number)
        if (
            ending is Ending.DENIED
            or self.has_ended
            or (self.is_waiting and (ending or not is_fresh))
        ):
            return ()
        is_late = self.is_overdue or ending is Ending.OVERDUE
        if names and not (is_late and self.reach.git):  # Git may write anywhere.
            return (1, 2, self.number)
        if self.reach.is_local or is_late or (ending and self.was_not_made(ending)):
            return ()
        return (0, 2 if self.seen else 1, self.number)
