"""What a backtrack would do, worked out on a copy of the log.

Each undo's place is taken by its tool's `.preview_undo`, which ends as the undo would and writes
nothing. Its verdict goes into the copy, so the order of undos, the flags and the notice all come
from the code that makes the real ones.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from ledger.engine.attempts.settle import stall
from ledger.engine.attempts.verdicts import conclude, verdict_of
from ledger.engine.branches.backtrack import Report, Rewind, Route, report_of, rewind
from ledger.engine.branches.order import in_undo_order, overtaken
from ledger.engine.branches.undo import UndoRequest, request_undo
from ledger.engine.destinations import NoTool, find_tool, is_too_late, is_undoable
from ledger.engine.session import Session
from ledger.errors import InvalidValue, NotApplied, PartlyApplied
from ledger.flow import Flow, Returned
from ledger.log import contents as c
from ledger.log.changes import UndoChange
from ledger.log.effect import EffectResources
from ledger.log.lifecycle import LANDED, Status
from ledger.log.records import Record
from ledger.store.journal import Batch, PreviewJournal
from ledger.tool.arguments import BadArguments
from ledger.tool.declare import Tool


def preview(session: Session, route: Route) -> Flow[Report]:
    report = yield from _preview(session, partial(rewind, route))
    _check_kept_files(report, route.keep_files)
    return report


def check_undo_request(session: Session, request: UndoRequest) -> Flow[None]:
    """Raise unless the undo would come across each file that it is to keep."""

    def start(batch: Batch) -> Rewind:
        return Rewind(batch.head, [(batch.journal, request_undo(session, request, batch))])

    _check_kept_files((yield from _preview(session, start, request.effect)), request.keep_files)


def _preview(
    session: Session, start: Callable[[Batch], Rewind], only: str | None = None
) -> Flow[Report]:
    """`start` drafts what makes the effects unwanted. With `only`, just that one is undone."""
    session = replace(session, journal=PreviewJournal(session.services.store, session.journal.run))
    session.journal.refresh()
    session.doubt_orphans()
    rewound = session.write(start)
    with _Previewer({record.id for _, record in rewound.abandoned}) as previewer:
        for member, record, held in in_undo_order(session):
            on_hold = session.replay.profile.on_hold or member.replay.profile.on_hold
            if only not in (None, record.id) or on_hold or not is_undoable(member, record):
                continue
            if record.status in LANDED and held:
                stall(member, record.id, held)
            elif _would_be_tried(record) and not held:
                yield from previewer.undo(member, record)
    report = report_of(session, rewound)
    return replace(report, assumed=[e for e in report.undone if e.id in previewer.assumed])


def _check_kept_files(foreseen: Report, names: Sequence[str]) -> None:
    """A mistyped name must not cost someone the file that they meant."""
    kept = [f"{each.name}/" for each in foreseen.changes if each.action == "kept"]
    for name in names:
        if not any(each.startswith(f"{name}/") for each in kept):
            files = (each.name for each in foreseen.changes if each.action != "unknown")
            known = ", ".join(map(repr, sorted(files)[:20])) or "none"
            raise InvalidValue(
                f"There is nothing to keep at {name!r}, so nothing was undone. Name a file or "
                f"folder as the preview does, from the workspace's root. It has: {known}."
            )


def _would_be_tried(record: Record) -> bool:
    return record.status in LANDED or (record.status == Status.UNDO_FAILED and record.transient)


class _Previewer(ExitStack):
    def __init__(self, abandoned: set[str]) -> None:
        super().__init__()
        self.assumed: set[str] = set()
        self._abandoned = abandoned
        """The store does not have these as abandoned, as it would by then."""
        self._scratch: dict[Any, Any] = {}
        self.callback(self._close_scratch)

    def undo(self, session: Session, record: Record) -> Flow[None]:
        tool, destination = None, record.call.destination
        if record.call.tool in session.services.tools:  # A reader needs no tools.
            try:
                tool, destination = yield from find_tool(session, record)
            except NoTool as error:
                return stall(session, record.id, str(error))
        if is_too_late(session, record):
            session.write_evidence(lambda batch: batch.add_to(record.id, c.UndoExpired()))
            return None
        if objection := overtaken(session, record, destination, ignoring=self._abandoned):
            return stall(session, record.id, objection)
        try:
            returned, resources = yield from self._ask(session, record, tool)
        except BadArguments as error:
            return stall(session, record.id, f"Its arguments no longer fit the tool: {error}")
        session.write_evidence(partial(_pretend, record, returned, resources))
        return None

    def _ask(
        self, session: Session, record: Record, tool: Tool | None
    ) -> Flow[tuple[Returned, EffectResources]]:
        if tool is None or "preview_undo" not in tool._hooks:
            self.assumed.add(record.id)
            return Returned(), session.journal.resources()
        yield from session.load_deps()
        invoke, resources = session.bind(tool, tool._hooks["preview_undo"], record)
        resources.scratch = self._scratch
        returned: Returned = yield invoke
        if isinstance(returned.value, str):
            resources.changes.append(UndoChange(returned.value, "restored"))
        if returned.error and not isinstance(returned.error, NotApplied | PartlyApplied):
            what = f"The preview of {tool.name} raised, so its undo is assumed to succeed."
            session.services.log_failure(logging.WARNING, what, returned.error)
            return (yield from self._ask(session, record, None))
        return returned, resources

    def _close_scratch(self) -> None:
        for each in self._scratch.values():
            if hasattr(each, "close"):
                each.close()


def _pretend(record: Record, returned: Returned, resources: EffectResources, batch: Batch) -> None:
    number = len(record.attempts) + 1
    batch.add_to(record.id, c.UndoAttempted(key=record.undo_key), number)
    conclude(batch, record.id, number, verdict_of(returned, resources), resources)
