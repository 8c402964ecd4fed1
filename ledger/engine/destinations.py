"""Where a tool acts, and the one way of finding the tool that may act on an effect."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ledger.engine.attempts.verdicts import describe
from ledger.engine.session import NoDeps, Session
from ledger.errors import InvalidTool, NotAllowed
from ledger.flow import Flow, Invoke, Returned, is_async
from ledger.log.lifecycle import Evidence
from ledger.log.records import Record
from ledger.tool.declare import Tool
from ledger.tool.options import check_destination


class NoTool(NotAllowed):
    """No tool of this process may act on the effect. The text says why."""


class LocatedTool(NamedTuple):
    tool: Tool
    destination: str | None
    """Where it acts for this run."""


def locate(session: Session, tool: Tool) -> Flow[LocatedTool]:
    """Ask the tool where it acts for this run."""
    if not callable(ask := tool.destination):
        return LocatedTool(tool, ask)
    deps = yield from session.load_deps()
    named = {"run": session.replay.name} if _takes_run(ask) else {}
    returned: Returned = yield Invoke(partial(ask, deps, **named), is_async(ask))
    if returned.error is not None:
        said = describe(returned.error, session.journal.resources())
        raise NoTool(f"The tool {tool.name!r} could not tell its destination: {said}")
    try:
        return LocatedTool(tool, check_destination(returned.value, tool.name))
    except InvalidTool as error:
        raise NoTool(str(error)) from None


def _takes_run(function: Callable[..., Any]) -> bool:
    try:
        return "run" in list(inspect.signature(function).parameters)[1:]
    except ValueError:  # A built-in, such as `str`.
        return False


def find_tool(session: Session, record: Record) -> Flow[LocatedTool]:
    """The tool with the effect's name and destination. An effect with none matches by name."""
    name, wanted = record.call.tool, record.destination
    if (tool := session.tool(name)) is None:
        raise NoTool(f"The tool {name!r} is not registered. Pass it to Ledger(tools=...).")
    if lacks_saved(tool, record):
        raise NoTool(
            "What its prepare saved was lost in a restore, so its check and undo cannot run. "
            "Look at its target yourself."
        )
    try:
        session.check_deps()
    except NoDeps as error:
        raise NoTool(str(error)) from None
    located = yield from locate(session, tool)
    if wanted not in (None, located.destination):
        here = "names no destination" if tool.destination is None else None
        raise NoTool(
            f"It belongs to {wanted!r}, but here the tool {name!r} "
            f"{here or f'acts on {located.destination!r}'}. Use a process whose tool acts there. "
            "If that system has moved, give the tool its old name as destination=."
        )
    return located


def lacks_saved(tool: Tool, record: Record) -> bool:
    """Whether a restore took what its `.prepare` may have saved."""
    sent = record.sent if "prepare" in tool._hooks else None
    return sent is not None and sent.presumed and sent.evidence != Evidence.NOTHING


def is_undoable(session: Session, record: Record) -> bool:
    """By today's tool, or by the tool as it was if today's may be another."""
    if record.incomplete or record.expired:
        return False
    if (tool := session.tool(record.call.tool)) is None:
        return record.call.undoable
    may_differ = record.destination not in (None, tool.destination)
    return tool.undoable or (may_differ and record.call.undoable)


def is_too_late(session: Session, record: Record) -> bool:
    """Whether the time for its undo is over."""
    return (until := record.undo_until) is not None and session.store.now() >= until
