"""Drafting the effect that a call of a write tool will make, with its destination and targets."""

from __future__ import annotations  # Or each call would evaluate its inner functions' types.

from collections.abc import Callable
from dataclasses import dataclass

from ledger.engine.calls.caller import Caller
from ledger.engine.calls.validate import Call
from ledger.engine.destinations import LocatedTool, NoTool, locate
from ledger.engine.session import Session
from ledger.errors import InvalidValue
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.effect import Effect, Outcome
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.tool.arguments import BadArguments
from ledger.tool.declare import Tool


@dataclass(frozen=True)
class Write:
    """An effect that a call wants to send: a new one, or a failed one that it retries."""

    located: LocatedTool
    record: Record
    is_retry: bool = False
    aliases: tuple[str, ...] = ()
    """Its targets in every spelling that an earlier effect may have: redacted and not."""

    @property
    def is_requeue(self) -> bool:
        """A failed delivery is retried by putting it back in the outbox. It takes no turn here."""
        return self.is_retry and self.record.delivery


def new_write(session: Session, call: Call, tool: Tool, caller: Caller) -> Flow[Write | Outcome]:
    """The new effect, which is not logged yet, or the failure that says why there is none."""
    store = session.store
    try:
        located = yield from locate(session, tool)
        yield from session.load_deps()
        effect = provisional_effect(session, call, located.destination)
        targets = tool._targets(call.args, effect)
        approval = tool._needs_approval(call.args, effect)
    except BadArguments as error:
        return caller.answer(Status.FAILED, f"Bad arguments for {call.name}. {error}")
    except NoTool as error:
        return caller.answer(Status.FAILED, str(error), transient=True)

    if call.after and not (tool.outbox or tool._approval or session.replay.profile.forks):
        raise InvalidValue(
            f"{call.name} is sent at once, so it cannot wait for after=. Give it outbox=True."
        )

    # A fork must be able to vanish, and should trouble nobody for an approval before it has won.
    in_fork = bool(session.replay.profile.forks)
    is_held = in_fork and (approval or not (tool.undoable or tool.copies))
    if is_held and "call" not in tool._hooks:
        why = f"{call.name} must be held in a fork, and has no handler to send it later."
        return caller.answer(Status.FAILED, why)

    masked = tuple(dict.fromkeys(map(store.redactor.text, targets))) if store.redactor else ()
    redacted = call.logged is not call.args and call.logged != call.args
    hidden = redacted and not tool.once  # `once` must tell one target from another for good.
    called = c.Called(
        tool=call.name,
        destination=located.destination,
        args=call.logged,
        redacted=redacted,
        sources=call.sources,
        call_id=call.call_id,
        asked=call.asked,
        key=store.new_key(),
        undo_key=store.new_key(),
        targets=masked if hidden else targets,
        blurred=tuple(each for each in masked if each not in targets) if hidden else (),
        scope=None if targets else tool._scope(call.logged if hidden else call.args),
        locks=(tool.lock,) if tool.lock else (),
        outbox=tool.outbox or is_held,
        origin=call.origin,
        forked_in=session.replay.profile.root if in_fork else None,
        apart=tool._undone_by(call.args, store.new_id(6)) if in_fork else None,
        is_private=in_fork and tool.copies is not None,
        approval=approval,
        undoable=tool.undoable,
        once=tool.once,
        again=call.again,
        redoes=call.redoes,
        undo_seconds=tool.undo_within.total_seconds() if tool.undo_within else None,
        heard=True,
    )
    record = new_record(session, called)
    caller.awaits(record.id)
    return Write(located, record, aliases=masked and targets + masked)


def provisional_effect(
    session: Session, call: Call, destination: str | None
) -> Callable[[], Effect]:
    """Builds the `Effect` for a target or approval function, if that asks for one."""

    def build() -> Effect:
        called = c.Called(
            tool=call.name, destination=destination, args=call.args, call_id=call.call_id
        )
        return session.draft(new_record(session, called))

    return build


def new_record(session: Session, called: c.Called) -> Record:
    while (id := session.store.new_id(6)) in session.replay.effects.by_id:
        pass
    record = Record(id, len(session.replay.entries), called, targets=called.targets)
    record.key, record.undo_key = called.key, called.undo_key
    return record
