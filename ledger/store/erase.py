"""Erasing contents, and every copy of them, while the chain and the statuses survive."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from ledger.errors import InvalidValue, NotAllowed, RunBusy
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.events import Entry, digest_of
from ledger.log.lifecycle import DOUBTFUL, MAY_STAND, UNSENT, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store import audit, schema
from ledger.store.families import Families
from ledger.store.journal import Batch, Journal
from ledger.store.leases import Leases
from ledger.store.store import Changes, Store, lock_unchanged

_BOOKKEEPING = frozenset(
    each.kind
    for each in (
        *(c.ChildStarted, c.ChildDropped, c.Dropped, c.Tied, c.Closed),
        *(c.Duplicated, c.EffectErased, c.Told, c.Missed, c.Abandoned),
    )
)
"""These hold only the ledger's own ids and words, and statuses depend on them."""


@dataclass
class Erasure:
    """What `Ledger.erase()` took, or in a dry run would take.

    Attributes:
        events: The offsets, copies included, under each run's name as it was.
        blobs: How many blobs went with them.
        needed: The ids of effects whose delivery, check or undo is still to come and needs what is
            erased. Unless it is forced they stop the erasure, and if it is they are flagged.
        irreversible: The ids of other effects that stand, and that can then no longer be undone.
    """

    events: dict[str, list[int]] = field(default_factory=dict)
    blobs: int = 0
    needed: list[str] = field(default_factory=list)
    irreversible: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    run: str | None
    offset: int | None
    tags: Mapping[str, str] | None
    containing: str | None
    force: bool
    actor: str
    reason: str

    def __post_init__(self) -> None:
        text, reason = self.containing, codec.check_text(self.reason, "A reason")
        if self.offset is not None and (self.run is None or self.tags or text is not None):
            raise InvalidValue("An offset goes with a run's name, and with no tags or text.")
        if self.run is None and not self.tags and text is None:
            raise InvalidValue("Say what to erase: a run, tags, or a text that it contains.")
        if text is not None and not codec.check_text(text, "containing=").strip():
            raise InvalidValue("The text to erase is empty, and everything would match it.")
        if text and text in reason:
            raise InvalidValue("The reason holds the text to erase, and is logged. Reword it.")


def erase(store: Store, leases: Leases, request: Request, *, dry_run: bool) -> Erasure:
    runs, families = audit.choose(store, request.run, request.tags), Families(store)
    chosen = set(families.with_descendants(runs) if request.offset is None else runs)

    def plan(family: list[int]) -> _Plan:
        return _Plan(store, family, chosen, request)

    # Look at everything first, so that a refusal leaves everything as it was.
    erasure, affected = Erasure(), []
    for family in families.of(runs):
        if (foreseen := plan(family)).members_to_change:
            foreseen.add_to(erasure)
            affected.append(family)
            if not dry_run:
                foreseen.check(leases)
    for family in () if dry_run else affected:
        while not plan(family).carry_out(leases):
            pass  # The family moved on meanwhile.
    return erasure


class _Member:
    """One run of a family, and the offsets that it is to lose."""

    def __init__(self, store: Store, run: int) -> None:
        self.journal = Journal(store, run, lean=False)
        self.replay = self.journal.read(lambda replay: replay)
        self.length = len(self.replay.entries)
        self.doomed: set[int] = set()
        self.sources: dict[int, list[Any]] = {}
        self.blobs: dict[int, list[str]] = {}
        for entry in self.replay.entries:  # From the JSON, so that unknown kinds count too.
            if entry.content and ('"sources"' in entry.content or '"blobs"' in entry.content):
                content = json.loads(entry.content)
                self.sources[entry.offset] = _list_in(content, "sources")
                if entry.kind != c.APPENDED and "." not in entry.kind:
                    self.blobs[entry.offset] = _list_in(content, "blobs")

    def doom(self, offset: int) -> Iterator[int]:
        """Mark an event, and yield what is new. A call takes all that came of it along."""
        entry = self.replay.entries[offset]
        offsets = [offset]
        if entry.kind == c.Called.kind and entry.effect:
            offsets = [each.offset for each in self.replay.effects.by_id[entry.effect].history]
        for each in offsets:
            if each not in self.doomed and _has_text(self.replay.entries[each]):
                self.doomed.add(each)
                yield each

    @property
    def doomed_blobs(self) -> set[str]:
        kept = {d for offset, some in self.blobs.items() if offset not in self.doomed for d in some}
        return {d for offset in self.doomed for d in self.blobs.get(offset, ())} - kept

    @property
    def touched(self) -> list[Record]:
        ids = {self.replay.entries[offset].effect for offset in self.doomed}
        return [each for each in self.replay.effects.by_id.values() if each.id in ids]

    def cripples(self, record: Record) -> bool:
        """Whether the effect loses something that its hooks work from, or its status rests on."""
        lost = (self.replay.entries[e.offset] for e in record.history if e.offset in self.doomed)
        vital = (c.Called.kind, c.Attempted.kind, c.UndoAttempted.kind)
        results = (c.Happened.kind, c.PartlyHappened.kind)
        return not record.erased and any(each.kind in vital + results for each in lost)


def _list_in(content: Any, name: str) -> list[Any]:
    found = content.get(name) if isinstance(content, dict) else None
    return found if isinstance(found, list) else []


def _has_text(entry: Entry) -> bool:
    if entry.kind in (c.Opened.kind, c.Erased.kind):
        return '"reason"' in (entry.content or "")
    return entry.kind not in _BOOKKEEPING and entry.content not in (None, "{}")


def _is_needed(record: Record) -> bool:
    if record.status in UNSENT or (record.status == Status.FAILED and record.in_outbox):
        return True
    doubtful = record.live or (record.status in DOUBTFUL and not record.acknowledged)
    return doubtful or (record.to_undo and record.call.undoable)


class _Plan:
    """The erasure of one family, which is one transaction."""

    def __init__(
        self, store: Store, family: list[int], chosen: Collection[int], request: Request
    ) -> None:
        self.store, self.request = store, request
        self.members = {run: _Member(store, run) for run in family}
        copies: dict[tuple[Any, ...], list[tuple[int, int]]] = {}
        for run, member in self.members.items():
            for offset, sources in member.sources.items():
                for source in sources:
                    if isinstance(source, list) and all(type(each) is int for each in source):
                        copies.setdefault(tuple(source), []).append((run, offset))

        todo = [(run, offset) for run in family if run in chosen for offset in self._picked(run)]
        while todo:
            run, offset = todo.pop()
            for each in self.members[run].doom(offset):
                todo += copies.get((run, each), ())
        self.members_to_change = [each for each in self.members.values() if each.doomed]

    def _picked(self, run: int) -> list[int]:
        member, offset, text = self.members[run], self.request.offset, self.request.containing
        if offset is not None:
            if type(offset) is not int or not 0 <= offset < member.length:
                raise InvalidValue(
                    f"Run {member.replay.name!r} has no event {offset!r}. Its offsets go from 0 "
                    f"to {member.length - 1}."
                )
            return [offset]
        if text is None:  # The record of an earlier erasure stays, unless it is asked for.
            return [each.offset for each in member.replay.entries if each.kind != c.Erased.kind]
        holds = _matcher(text)
        digests = {digest for some in member.blobs.values() for digest in some}
        blobs = {each for each in digests if holds(self.store.blob(run, each) or b"")}
        return [
            each.offset
            for each in member.replay.entries
            if holds((each.content or "").encode()) or blobs & {*member.blobs.get(each.offset, ())}
        ]

    def add_to(self, erasure: Erasure) -> None:
        for member in self.members_to_change:
            erasure.events[member.replay.name] = sorted(member.doomed)
            erasure.blobs += len(member.doomed_blobs)
            for record in filter(member.cripples, member.touched):
                if _is_needed(record):
                    erasure.needed.append(record.id)
                elif record.call.undoable and record.status in MAY_STAND:
                    erasure.irreversible.append(record.id)

    def check(self, leases: Leases) -> None:
        for member in self.members.values():
            if leases.has_writer(member.replay):
                raise RunBusy(
                    f"Run {member.replay.name!r} has a live writer, which could log the text again "
                    "from its memory. Close it, then erase."
                )
            for record in member.touched:
                if record.live and not leases.is_orphan(record):
                    raise RunBusy(f"Effect {record.id} is under way. Erase once it has ended.")
        self.add_to(erasure := Erasure())
        if erasure.needed and not self.request.force:
            raise NotAllowed(
                f"That is still needed to deliver, check or undo effect {', '.join(erasure.needed)}"
                ". Settle that first. Or force the erasure, which flags it for a person."
            )

    def carry_out(self, leases: Leases) -> bool:
        self.check(leases)
        changes = Changes()
        after = [self._draft(member, changes) for member in self.members_to_change]
        digests = {each: self._digests(each) for each in self.members_to_change}
        events, blobs = schema.events, schema.blobs
        blank = (
            events.update()
            .where(events.c.run == sa.bindparam("of"), events.c.offset == sa.bindparam("number"))
            .values(content=None, salt=None, digest=sa.bindparam("kept"))
        )
        drop = blobs.delete().where(
            blobs.c.run == sa.bindparam("of"), blobs.c.digest == sa.bindparam("name")
        )

        def write(connection: sa.Connection) -> bool:
            if not lock_unchanged(connection, {run: m.length for run, m in self.members.items()}):
                return False
            for member, rows in digests.items():
                connection.execute(blank, rows)
                if names := member.doomed_blobs:
                    connection.execute(drop, [{"of": member.replay.run, "name": n} for n in names])
            self.store.put(connection, {events.name: changes.events})
            for replay in after:
                self.store.derive(connection, replay)
            return True

        return self.store.database.write(write)

    def _digests(self, member: _Member) -> list[dict[str, Any]]:
        run = member.replay.run
        return [
            {"of": run, "number": entry.offset, "kept": digest_of(seal.salt, entry.content)}
            for entry, seal in self.store.sealed(run)
            if entry.offset in member.doomed and entry.content and seal.salt
        ]

    def _draft(self, member: _Member, changes: Changes) -> Replay:
        """Draft the events that record the erasure, on the log as it will then read."""
        journal = Journal(self.store, member.replay.run)
        journal.replay.load(
            each._replace(content=None) if each.offset in member.doomed else each
            for each in member.replay.entries
        )
        batch = Batch(journal, self.request.actor)
        for record in member.touched:
            if record.live:  # Afterwards nobody could tell whose attempt it was.
                batch.add_to(record.id, c.Doubted(source="takeover"), record.attempts[-1].number)
            if member.cripples(record):
                tool, needed = record.call.tool, _is_needed(record)
                said = c.EffectErased(tool=tool, delivery=record.delivery, needed=needed)
                batch.add_to(record.id, said)
        batch.add(c.Erased(events=len(member.doomed), reason=self.request.reason))
        batch.seal(changes, journal.last_hash())
        journal.fold(batch.drafts)
        return journal.replay


def _matcher(text: str) -> Callable[[bytes], bool]:
    """Finds the text as it is, in JSON, and in JSON that is itself quoted in JSON."""

    def escaped(text: str) -> set[str]:
        return {codec.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}

    forms = {text, *escaped(text), *(twice for once in escaped(text) for twice in escaped(once))}
    needles = [form.encode(errors="surrogatepass") for form in forms]
    return lambda data: any(needle in data for needle in needles)
