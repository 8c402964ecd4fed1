"""A write that a host has announced and not yet finished, and what may be concluded about it."""

import os
import time
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

import psutil

from ledger.adapters.hosts import ledger_hook, processes
from ledger.adapters.hosts.conversations import Conversation
from ledger.adapters.hosts.edits import Edit
from ledger.adapters.hosts.events import HostEvent
from ledger.adapters.hosts.tools import Attempt
from ledger.tools.files.root import Root
from ledger.tools.shell.reach.findings import Reach
from ledger.tools.shell.reach.script import reach_of


class Ending(Enum):
    ANSWERED = "The host gave its result."
    DENIED = "The host did not allow it."
    FAILED = "The host says that it failed."
    INTERRUPTED = "It was interrupted."
    UNANSWERED = "The turn ended without its result."
    OVERDUE = "No result came, and someone may have changed files since."


class Stage(Enum):
    UNSEEN = auto()
    """No process shows. It may be very quick, or a rule or another hook may have blocked it."""
    WAITING = auto()
    """For permission."""
    RUNNING = auto()
    BACKGROUND = auto()
    """It runs on while the agent does other things, as a server does."""
    ENDED = auto()
    """Its processes have been gone for long enough that its result would have come."""


@dataclass(eq=False)
class OpenCall:
    """It has either an `edit`, or the `reach` of a command or the like.

    Attributes:
        number: Its place among all effects, which is the order in which they are undone.
        began_at_age: When it began, by the clock of processes. So are the next two.
        asked_at_age: When the host asked for permission to make it.
        followed_at_age: When its agent made another call.
        was_watched: This server has been there since it began.
        is_overdue: Its turn is over, so a person may be changing files.
        seen: The processes that were found running it.
        strays: Those that might be running it, though they do not look like it.
        has_written: Its processes have written to a disk since changes were last shared out.
        passed_over: What changed while it was open, and may as well be a person's work.
    """

    conversation: Conversation
    event: HostEvent
    edit: Edit | None
    reach: Reach | None
    number: int = 0
    finish: Attempt | None = None
    began_ns: int = field(default_factory=time.time_ns)
    began_at_age: float = field(default_factory=processes.age_of_machine)
    asked_at_age: float | None = None
    followed_at_age: float | None = None
    was_watched: bool = True
    is_overdue: bool = False
    is_in_background: bool = False
    has_changed_files: bool = False
    seen: set[psutil.Process] = field(default_factory=set)
    strays: set[psutil.Process] = field(default_factory=set)
    idle_looks: int = 0
    bytes_written: int = 0
    has_written: bool = False
    passed_over: set[str] = field(default_factory=set)
    output: str = ""

    @property
    def command(self) -> str | None:
        command = self.event.args.get("command")
        return command if self.reach and isinstance(command, str) and not self.is_served else None

    @property
    def is_served(self) -> bool:
        return self.event.tool_name.startswith("mcp__")

    @property
    def was_asked(self) -> bool:
        return self.asked_at_age is not None

    @property
    def is_running(self) -> bool:
        return any(map(processes.is_alive, self.seen))

    @property
    def stage(self) -> Stage:
        if self.idle_looks > 2:
            return Stage.ENDED
        if self.is_in_background and (self.is_running or not self.seen):
            return Stage.BACKGROUND
        if self.seen or any(map(processes.is_alive, self.strays)):
            return Stage.RUNNING
        if self.was_asked:
            return Stage.WAITING
        return Stage.UNSEEN if self.command and self.conversation.process else Stage.RUNNING

    def count_writes(self) -> None:
        before, self.bytes_written = self.bytes_written, processes.bytes_written(self.seen)
        self.has_written = self.bytes_written > before

    def names(self, path: Path) -> bool:
        assert self.reach is not None
        if self.command:
            return self.reach.names(path)
        given = (each for each in self.event.args.values() if isinstance(each, str) and each)
        return any(f"{path}/".find(f"/{each.strip('/')}/") >= 0 for each in given)

    def was_not_made(self, ending: Ending) -> bool:
        """Whether that is certain. It would otherwise have had a result, or a process."""
        if ending is Ending.ANSWERED or self.seen or self.strays or self.is_in_background:
            return False
        would_show = self.was_watched and self.command and self.conversation.process
        if ending is Ending.DENIED or (self.was_asked and would_show):
            return True
        can_tell = self.was_watched and self.conversation.reports_every_end
        is_plain = self.command or self.conversation.host.reports_failures or self.was_asked
        return can_tell and bool(is_plain) and ending is not Ending.INTERRUPTED


def open_call(root: Root, conversation: Conversation, event: HostEvent) -> OpenCall | None:
    """None if it only reads."""
    tool, cwd = event.tool_name, Path(os.path.realpath(event.cwd or root.path))
    if tool in ledger_hook.EDITS:
        return OpenCall(conversation, event, Edit(root, tool, event.args, cwd), None)
    if tool in ledger_hook.COMMANDS:
        command = event.args.get("command")
        is_bash = isinstance(command, str) and tool != "PowerShell"
        reach = (
            reach_of(str(command), root.path, os.environ, cwd)
            if is_bash
            else Reach(unknown={tool: None})
        )
        return None if reach.only_reads else OpenCall(conversation, event, None, reach)
    if tool in ledger_hook.OUTWARD or (tool.startswith("mcp__") and not ledger_hook.reads(tool)):
        return OpenCall(conversation, event, None, Reach({event.tool: "acted through a server"}))
    return None


def look_for_processes(calls: list[OpenCall]) -> None:
    """Each process goes to one call. A model repeats what was denied, so the newest comes first."""
    commands = [e for e in reversed(calls) if e.command and e.conversation.process]
    taken = {process for each in commands for process in each.seen}
    for call in (each for each in commands if not each.is_running):
        assert call.command is not None
        assert call.conversation.process is not None
        started = processes.started_by(call.conversation.process, call.began_at_age, taken)
        call.seen |= (found := {e.process for e in started if processes.runs(e.line, call.command)})
        taken |= found
        after = (call.asked_at_age or 0) + processes.MOMENT_SECONDS  # Not a hook that rings a bell.
        lasting = processes.age_of_machine() - processes.MOMENT_SECONDS
        before = min(call.followed_at_age or lasting, lasting)
        others = (e for e in started if not any(each.endswith("ledger") for each in e.line[:2]))
        if call.was_watched and not call.seen:
            call.strays |= {each.process for each in others if after < each.at_age < before}
