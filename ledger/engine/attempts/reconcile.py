"""Asking the tools' checks whether the world still agrees with the log. It logs nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ledger.engine.attempts.verdicts import verdict_of_check
from ledger.engine.destinations import NoTool, find_tool
from ledger.engine.session import Services, Session
from ledger.errors import UndoConflict
from ledger.flow import Flow, Returned
from ledger.log import contents as c
from ledger.log import lifecycle
from ledger.log.effect import Effect
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.log.targets import meet
from ledger.store import audit
from ledger.store.journal import Journal
from ledger.tool.arguments import BadArguments

Verdict = Literal["agrees", "drifted", "overtaken", "unknown", "unchecked"]


@dataclass(frozen=True)
class Finding:
    """What the world says of one effect.

    Attributes:
        verdict: It `agrees` with the log, or has `drifted` from it. `overtaken`: its target has
            changed, and a later effect accounts for that. `unknown`: the check could not tell.
            `unchecked`: there is no check to ask.
    """

    effect: Effect
    verdict: Verdict
    detail: str = ""


class Reconciler:
    def __init__(self, services: Services) -> None:
        self._services = services

    def ask_all(self, runs: Iterable[int], report: Callable[[Finding], object]) -> Flow[None]:
        for run in runs:
            session = self._services.session(Journal(self._services.store, run), "reconcile")
            for record in session.journal.read(lambda replay: list(replay.effects.by_id.values())):
                if _is_a_claim(record):
                    verdict, detail = yield from self._ask(session, record)
                    if verdict == "drifted" and _moved_on(session, record):
                        verdict, detail = "unknown", "The run changed it while it was checked."
                    report(Finding(session.journal.effect(record), verdict, detail))

    def _ask(self, session: Session, record: Record) -> Flow[tuple[Verdict, str]]:
        role = "check_undo" if record.status == Status.UNDONE else "check"
        if session.replay.profile.on_hold:
            return "unchecked", "Its run is on hold."
        if record.incomplete:
            return "unchecked", record.incomplete
        try:
            tool, _ = yield from find_tool(session, record)
        except NoTool as error:
            return "unknown", str(error)
        if role not in tool._hooks:
            return "unchecked", f"The tool {tool.name!r} has no {role}."
        yield from session.load_deps()
        try:
            step, resources = session.bind(tool, tool._hooks[role], record)
        except BadArguments as error:
            return "unknown", f"Its arguments no longer fit the tool: {error}"
        returned: Returned = yield step

        if isinstance(found := verdict_of_check(returned, resources), c.Doubted):
            return "unknown", found.error or ""
        is_there = isinstance(found, c.Happened)
        if record.status in lifecycle.WRITTEN_OFF:
            return ("drifted", "It has happened after all.") if is_there else ("agrees", "")
        if isinstance(found, c.PartlyHappened) and record.status in lifecycle.DONE_IN_FULL:
            return "drifted", "Only part of it is there."
        if is_there:
            return "agrees", ""
        if isinstance(returned.error, UndoConflict) and (later := self._overtaker(record)):
            return "overtaken", f"Effect {later} changed the same target later."
        return "drifted", found.error or "Its check did not find it."

    def _overtaker(self, record: Record) -> str | None:
        since, here = record.attempts[-1].at, (record.call.destination, record.targets)
        later = (e for e in self._landed if e.attempts[-1].at >= since and e.id != record.id)
        return next((e.id for e in later if meet(*here, e.call.destination, e.targets)), None)

    @cached_property
    def _landed(self) -> list[Record]:
        every = audit.all_records(self._services.store)
        return [
            record
            for record in every
            if record.targets and record.status in lifecycle.MAY_HAVE_LANDED
        ]


def _is_a_claim(record: Record) -> bool:
    """The log says that it stands or was undone, or has written off a request that was lost."""
    if record.status in lifecycle.WRITTEN_OFF:
        return record.was_doubted
    return record.status in lifecycle.NOT_UNDONE or record.status == Status.UNDONE


def _moved_on(session: Session, record: Record) -> bool:
    return session.journal.read(lambda now: now.effects.by_id[record.id].status != record.status)
