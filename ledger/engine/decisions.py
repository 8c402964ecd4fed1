"""A person's decisions. Each only records: a writer or a worker acts on it afterwards."""

import getpass
from collections.abc import Callable
from typing import Any

from ledger.engine import writer
from ledger.engine.attempts import recovery
from ledger.engine.attempts.blocking import block_let_down, revive
from ledger.engine.attempts.verdicts import conclude, verdict_of_check
from ledger.engine.calls import guard
from ledger.engine.destinations import find_tool
from ledger.engine.session import Services, Session
from ledger.errors import EffectMovedOn, InvalidValue, NotAllowed, UnknownEffect
from ledger.flow import Flow
from ledger.log import codec, lifecycle
from ledger.log import contents as c
from ledger.log.effect import Effect, EffectResources
from ledger.log.lifecycle import Evidence, Status
from ledger.log.records import Record
from ledger.store import audit
from ledger.store.journal import Batch, Journal
from ledger.tool.arguments import BadArguments

Decision = Callable[[Batch, Record, str], object]
Found = tuple[c.Happened, EffectResources]
"""What a check has found, with the blobs that it stored."""


def actor(by: str | None) -> str:
    if by in (writer.ACTOR, recovery.WORKER):
        raise InvalidValue(f"by={by!r} is the ledger's own name for its work. Name who decided.")
    if by is not None:
        return codec.check_name(by, "by=")
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):  # The user may have no name, and Windows no `pwd`.
        return "person"


def session_of(services: Services, effect: Effect, actor: str) -> tuple[Session, Record]:
    if not isinstance(effect, Effect):
        raise InvalidValue(
            f"That needs the Effect that it is based on, not {type(effect).__name__}. "
            "Read it with ledger.effect(id) or ledger.effects(), or use outcome.effect."
        )
    journal = Journal.loaded(services.store, audit.run_id(services.store, effect.run))
    if effect.id not in journal.replay.effects.by_id:
        raise UnknownEffect(f"Run {effect.run!r} in this store has no effect {effect.id}.")
    return services.session(journal, actor), journal.replay.effects.by_id[effect.id]


def decide(
    services: Services, effect: Effect, decision: Decision, evidence: str, by: str | None, tell: str
) -> Effect:
    return decide_all(services, [effect], decision, evidence, by, tell)[0]


def decide_all(
    services: Services,
    effects: list[Effect],
    decision: Decision,
    evidence: str,
    by: str | None,
    tell: str,
) -> list[Effect]:
    """One decision on several effects of one run. All of it is logged, or none."""
    codec.check_text(evidence, "evidence")
    codec.check_text(tell, "tell")
    services.store.database.check_writable()
    if not effects:
        return []
    session, _ = session_of(services, effects[0], actor(by))
    if not all(isinstance(e, Effect) and e.id in session.replay.effects.by_id for e in effects):
        raise InvalidValue("One decision takes the effects of one run. Decide run by run.")
    session.doubt_orphans()

    def write(batch: Batch, effect: Effect) -> Record:
        record = batch.record(effect.id)
        since = {change.kind for change in record.history[len(effect.history) :]}
        # Neither logging a doubt that was shown already, nor a stall, changes the question.
        if record.status != effect.status or since - {c.Doubted.kind, c.Stalled.kind}:
            raise EffectMovedOn(
                f"Effect {record.id} ({record.call.tool}) has changed since it was read, and is "
                f"now {record.status}. Read it again, and decide on that."
            )
        if tell or record.tell:  # What came with an earlier decision no longer holds.
            record = batch.add_to(record.id, c.Relayed(reason=tell))
        decision(batch, record, evidence)
        return batch.record(effect.id)

    records = session.write(lambda batch: [write(batch, each) for each in effects])
    block_let_down(session)
    revive(session)
    return [session.journal.effect(each) for each in records]


def _require(allowed: bool, record: Record, rule: str) -> None:
    if not allowed:
        state = f"{record.status} and abandoned" if record.abandoned else record.status
        raise NotAllowed(f"Effect {record.id} ({record.call.tool}) is {state}. {rule}")


def ask_check(services: Services, effect: Effect) -> Flow[Found]:
    """What the tool's check finds of an effect in doubt, or else `NotAllowed` says why nothing."""
    session, record = session_of(services, effect, "reader")
    record = audit.as_it_stands(record, services.leases)
    _require(record.status == Status.IN_DOUBT, record, "Only a call in doubt has a result to find.")
    if session.replay.profile.on_hold:
        raise NotAllowed("Its run is on hold, so its check is not asked.")
    if record.incomplete:
        raise NotAllowed(f"{record.incomplete} So its check cannot be asked.")
    tool, _ = yield from find_tool(session, record)
    if "check" not in tool._hooks:
        raise NotAllowed(f"The tool {tool.name!r} has no check to ask.")
    yield from session.load_deps()
    try:
        invoke, resources = session.bind(tool, tool._hooks["check"], record)
    except BadArguments as error:
        raise NotAllowed(f"Its arguments no longer fit the tool: {error}") from None
    verdict = verdict_of_check((yield invoke), resources)
    if type(verdict) is c.Happened:
        return verdict, resources
    said = {c.Doubted: "could not tell", c.PartlyHappened: "found only a part of it"}
    words = said.get(type(verdict), "did not find it")
    raise NotAllowed(f"Its check {words}{f' ({verdict.error})' if verdict.error else ''}.")


def resolve(
    batch: Batch,
    record: Record,
    evidence: str,
    *,
    applied: bool,
    result: Any,
    found: Found | None = None,
) -> None:
    _require(record.status in lifecycle.DOUBTFUL, record, "Only a doubt can be resolved.")
    _require(not record.unreadable, record, "A newer release wrote it. Upgrade first.")
    if not evidence.strip():
        raise InvalidValue("A verdict needs evidence. Say what you looked at, and what it showed.")
    if not isinstance(applied, bool) or (result is not None and not applied):
        raise InvalidValue("Give applied=True, with a result if there is one, or applied=False.")
    resources = batch.journal.resources()
    resources.redactor, resources.verbatim = batch.journal.store.redactor, record.call.undoable
    verdict: c.Verdict
    if found:
        verdict, resources = found[0].but(source="person", evidence=evidence), found[1]
    elif applied:
        stored = resources.store(result, "result")
        blobs = tuple(resources.blobs)
        verdict = c.Happened(source="person", evidence=evidence, result=stored, blobs=blobs)
    else:
        error = "A person found that it did not happen."
        verdict = c.NothingHappened(source="person", evidence=evidence, error=error)
    doubt = next(each for each in reversed(record.attempts) if each.evidence == Evidence.UNKNOWN)
    conclude(batch, record.id, doubt.number, verdict, resources)


def approve(batch: Batch, record: Record, evidence: str) -> None:
    waiting = record.status in lifecycle.UNSENT and record.needs_approval
    _require(waiting, record, "It is not waiting for approval.")
    batch.add_to(record.id, c.Approved(reason=evidence))


def reject(batch: Batch, record: Record, evidence: str) -> None:
    rule = "Only one that awaits approval can be rejected. An unsent one can be discarded."
    _require(record.status == Status.AWAITING_APPROVAL, record, rule)
    batch.add_to(record.id, c.Rejected(reason=evidence))


def retry(batch: Batch, record: Record, evidence: str) -> None:
    _require(not record.incomplete, record, f"{record.incomplete} So it cannot be sent again.")
    _require(not record.rejected, record, "A rejection is final. The agent can ask again.")
    _require(not record.expired, record, "The time in which it could be undone is over.")
    if record.status == Status.FAILED and not record.abandoned:
        if objection := guard.redone_already(batch, record) or guard.claim(batch, record):
            raise NotAllowed(f"Effect {record.id} cannot be retried. {objection.reason}")
    else:
        rule = "Only what failed, on the current branch or in its undo, can be retried."
        if record.status in lifecycle.DOUBTFUL:
            rule = "Sending it again could repeat it. Resolve it first."
        _require(record.status in lifecycle.CAN_BE_RETRIED_NOW, record, rule)
    batch.add_to(record.id, c.Retried(reason=evidence))


def discard(batch: Batch, record: Record, evidence: str) -> None:
    rule = "Only what is unsent or failed can be discarded. Resolve, undo or acknowledge this one."
    _require(record.status in lifecycle.CAN_BE_DISCARDED, record, rule)
    batch.add_to(record.id, c.Discarded(reason=evidence))


def acknowledge(batch: Batch, record: Record, evidence: str) -> None:
    _require(not record.live, record, "Wait for its attempt to end.")
    _require(
        record.status not in lifecycle.UNSENT, record, "Approve, deliver or discard it instead."
    )
    _require(record.unresolved, record, "Nothing about it needs acknowledging.")
    batch.add_to(record.id, c.Acknowledged(reason=evidence))


def set_hold(services: Services, name: str, content: c.Held | c.Released, by: str | None) -> None:
    journal = Journal.loaded(services.store, audit.run_id(services.store, name))

    def write(batch: Batch) -> None:
        if batch.replay.profile.on_hold != isinstance(content, c.Held):
            batch.add(content)

    journal.write(actor(by), write)
