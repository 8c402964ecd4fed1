"""Erasing contents, and every copy of them, while the chain and the statuses survive."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import sqlalchemy as sa

from ledger.errors import InvalidValue, NotAllowed, RunBusy
from ledger.log import codec, restate
from ledger.log import contents as c
from ledger.log.events import Entry, digest_of
from ledger.log.lifecycle import MAY_STAND
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.search import Search, has_text, is_sources, texts_of
from ledger.store import audit, claims, schema
from ledger.store.journal import Batch, Journal
from ledger.store.leases import Leases
from ledger.store.maintenance import overtaking
from ledger.store.maintenance.families import Families
from ledger.store.store import Changes, Store, lock_unchanged

_CHAINED = ("ledger.agent.step", 1)
"""Each of these holds a digest of all the writes before it."""


@dataclass
class Erasure:
    """What `Ledger.erase()` took, or in a dry run would take.

    Attributes:
        events: The offsets, copies included, under each run's name as it was.
        blobs: How many blobs went with them.
        renamed: What each run that loses its name is called afterwards.
        needed: The ids of effects whose delivery, check or undo is still to come and needs what is
            erased. Unless it is forced they stop the erasure, and if it is they are flagged.
        irreversible: The ids of other effects that stand, and that can then no longer be undone.
        claimed: The ids of `once="ledger"` effects whose targets are part of what is erased. They
            stop the erasure, until `once=` says whether to "keep" those targets or "forget" them.
    """

    events: dict[str, list[int]] = field(default_factory=dict)
    blobs: int = 0
    renamed: dict[str, str] = field(default_factory=dict)
    needed: list[str] = field(default_factory=list)
    irreversible: list[str] = field(default_factory=list)
    claimed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ErasureRequest:
    run: str | None
    offset: int | None
    tags: Mapping[str, str] | None
    containing: str | None
    force: bool
    once: claims.Once
    actor: str
    reason: str

    def __post_init__(self) -> None:
        text, reason = self.containing, codec.check_text(self.reason, "A reason")
        claims.check_choice(self.once)
        if self.offset is not None and (self.run is None or self.tags or text is not None):
            raise InvalidValue("An offset goes with a run's name, and with no tags or text.")
        if self.run is None and not self.tags and text is None:
            raise InvalidValue("Say what to erase: a run, tags, or a text that it contains.")
        if text is not None and not codec.check_text(text, "containing=").strip():
            raise InvalidValue("The text to erase is empty, and everything would match it.")
        if self.search and self.search.is_in(reason):
            raise InvalidValue("The reason holds the text to erase, and is logged. Reword it.")

    @cached_property
    def search(self) -> Search | None:
        return None if self.containing is None else Search(self.containing)


def erase(store: Store, leases: Leases, request: ErasureRequest, *, dry_run: bool) -> Erasure:
    runs, families = audit.choose(store, request.run, request.tags), Families(store)
    chosen = set(families.with_descendants(runs) if request.offset is None else runs)

    # Look at everything first, so that a refusal leaves everything as it was.
    erasure, affected = Erasure(), []
    for family in families.of(runs):
        if (plan := _Plan(store, family, chosen, request)).changing:
            plan.add_to(erasure)
            affected.append(family)
            if not dry_run:
                plan.check(leases)
    spent = _spent_on(store, request)
    erasure.claimed += dict.fromkeys(each.effect for each in spent)
    if dry_run:
        return erasure
    _check_claims(erasure.claimed, request)
    for family in affected:
        while not _Plan(store, family, chosen, request).carry_out(leases):
            pass  # A run of the family grew meanwhile, so plan again.
    if spent and request.once == "forget":
        store.database.write(lambda connection: claims.forget(connection, spent))
    return erasure


def _spent_on(store: Store, request: ErasureRequest) -> list[claims.PurgedClaim]:
    """What purged runs have left of the text. They no longer have a name or tags to narrow by."""
    if (search := request.search) is None or request.run is not None or request.tags:
        return []
    spent = claims.all_spent(store)
    return [e for e in spent if any(map(search.is_in, (e.destination or "", e.target, e.args)))]


def _check_claims(claimed: Sequence[str], request: ErasureRequest) -> None:
    if claimed and request.once is None:
        raise NotAllowed(
            f"Effect {', '.join(claimed)} may happen only once in this store, and its target is "
            'part of what is to be erased. Pass once="keep" (--once keep) to '
            'erase all but that target, or once="forget" to erase it too and let it happen again.'
        )


class _RunErasure:
    """One run of a family, and the offsets that it is to lose."""

    def __init__(self, store: Store, run: int, search: Search | None) -> None:
        self.journal, self._search = Journal(store, run, lean=False), search
        self.replay = self.journal.read(lambda replay: replay)
        self.to_erase: set[int] = set()
        self.sources: dict[int, list[list[int]]] = {}
        self.blobs: dict[int, list[str]] = {}
        for entry in self.replay.entries:  # From the JSON, so that unknown kinds count too.
            text = entry.content or ""
            if text.startswith("{") and ('"sources"' in text or '"blobs"' in text):
                content = json.loads(text)
                if is_sources(sources := content.get("sources")):
                    self.sources[entry.offset] = sources
                if entry.kind != c.APPENDED and "." not in entry.kind:
                    self.blobs[entry.offset] = content.get("blobs", [])

    def add(self, offset: int) -> Iterator[int]:
        """Add an event and those that go with it, such as a call's result. Yields the new ones."""
        if offset in self.to_erase:
            return
        entry, offsets = self.replay.entries[offset], [offset]
        if entry.kind == c.Called.kind and entry.effect:
            offsets = [each.offset for each in self.replay.effects.by_id[entry.effect].history]
        elif label := _label_of(entry):  # Or the label would name an older checkpoint.
            offsets = [each.offset for each in self.replay.entries if _label_of(each) == label]
        elif (entry.kind, entry.version) == _CHAINED:
            later = self.replay.entries[offset:]
            offsets = [each.offset for each in later if (each.kind, each.version) == _CHAINED]
        for each in offsets:
            entry = self.replay.entries[each]
            if each not in self.to_erase and (has_text(entry) or self._is_sought(entry)):
                self.to_erase.add(each)
                yield each

    def _is_sought(self, entry: Entry) -> bool:
        return self._search is not None and self._search.is_in_event(entry)

    @property
    def blobs_to_erase(self) -> set[str]:
        kept = {
            d for offset, some in self.blobs.items() if offset not in self.to_erase for d in some
        }
        return {d for offset in self.to_erase for d in self.blobs.get(offset, ())} - kept

    @property
    def touched(self) -> list[Record]:
        ids = {self.replay.entries[offset].effect for offset in self.to_erase}
        return [each for each in self.replay.effects.by_id.values() if each.id in ids]

    def blanked(self) -> Journal:
        """The log as it will read."""
        journal = Journal(self.journal.store, self.replay.run)
        journal.replay.load(
            each._replace(content=None) if each.offset in self.to_erase else each
            for each in self.replay.entries
        )
        return journal

    def digests(self) -> list[dict[str, Any]]:
        run = self.replay.run
        return [
            {"of": run, "number": entry.offset, "kept": digest_of(seal.salt, entry.content)}
            for entry, seal in self.journal.store.sealed(run)
            if entry.offset in self.to_erase and entry.content and seal.salt
        ]


def _label_of(entry: Entry) -> str | None:
    content = c.decode(entry) if entry.kind in (c.Checkpointed.kind, c.BarrierSet.kind) else None
    return content.label if isinstance(content, c.Checkpointed) else None


def _place(record: Record) -> object:
    return record.destination, {*record.targets}


class _Plan:
    """The erasure of one family, which is one transaction."""

    def __init__(
        self, store: Store, family: list[int], chosen: Collection[int], request: ErasureRequest
    ) -> None:
        self.store, self.request = store, request
        self.members = {run: _RunErasure(store, run, request.search) for run in family}
        self._said: set[str] = set()
        """The texts of the one event that was asked for."""
        copies: dict[tuple[int, ...], list[tuple[int, int]]] = {}
        for run, member in self.members.items():
            for offset, sources in member.sources.items():
                for source in sources:
                    copies.setdefault(tuple(source), []).append((run, offset))

        todo = [(run, offset) for run in family if run in chosen for offset in self._picked(run)]
        while todo:
            run, offset = todo.pop()
            for each in self.members[run].add(offset):
                todo += copies.get((run, each), ())
        self.changing = [each for each in self.members.values() if each.to_erase]

    def _picked(self, run: int) -> list[int]:
        member, offset, search = self.members[run], self.request.offset, self.request.search
        entries = member.replay.entries
        if offset is not None:
            if type(offset) is not int or not 0 <= offset < len(entries):
                raise InvalidValue(
                    f"Run {member.replay.name!r} has no event {offset!r}. Its offsets go from 0 "
                    f"to {len(entries) - 1}."
                )
            self._said.update(texts_of(entries[offset]))
            return [offset]
        if search is None:  # The record of an earlier erasure stays, unless it is asked for.
            return [each.offset for each in entries if each.kind != c.Erased.kind]
        digests = {digest for some in member.blobs.values() for digest in some}
        blobs = {each for each in digests if search.is_in_blob(self.store.blob(run, each) or b"")}
        return [
            each.offset
            for each in entries
            if search.is_in_event(each) or blobs & {*member.blobs.get(each.offset, ())}
        ]

    # What may be logged again: whatever lacks the text to erase, or nothing if a whole run goes.

    def _spares_target(self, target: str) -> bool:
        return self.request.search is not None and not self.request.search.is_in(target)

    def _spares_call_id(self, id: str) -> bool:
        return self.request.offset is not None or self._spares_target(id)

    def _spares_name(self, name: str) -> bool:
        return self._spares_call_id(name) and name not in self._said

    def _spares_destination(self, destination: str) -> bool:
        return self.request.search is None or not self.request.search.is_in(destination)

    def _claimed(self, member: _RunErasure) -> list[str]:
        if not (holders := [record for record in member.touched if claims.holds(record)]):
            return []
        after = self._draft(member, "forget").replay.effects.by_id
        return [
            each.id
            for each in holders
            if not {*each.guarded_targets} <= {*after[each.id].guarded_targets}
        ]

    def _draft(self, member: _RunErasure, once: claims.Once) -> Batch:
        before, batch = member.replay, Batch(member.blanked(), self.request.actor)
        for record in member.touched:
            spares = (self._spares_target, self._spares_call_id, self._spares_destination)
            sparing = restate.Sparing(*spares, claim=once == "keep" and claims.holds(record))
            restated = restate.of_effect(before, batch.record(record.id), member.to_erase, sparing)
            batch.add_to(record.id, restated)
        if tagged := restate.of_run(before.profile, batch.replay.profile, self._spares_name):
            batch.add(tagged)
        rewrites = (before.entries[each].kind == c.Rewritten.kind for each in member.to_erase)
        is_part = self.request.search is not None and any(rewrites)
        if is_part and (rest := restate.of_context(before, member.to_erase, self._spares_target)):
            batch.add(rest)
        total = sum(each.content is None for each in batch.replay.entries)
        unset = restate.of_values(before, member.to_erase)
        batch.add(c.Erased(total=total, unset=unset, reason=self.request.reason))
        batch.journal.fold(batch.drafts)
        return batch

    def add_to(self, erasure: Erasure) -> None:
        for member in self.changing:
            erasure.events[name := member.replay.name] = sorted(member.to_erase)
            erasure.blobs += len(member.blobs_to_erase)
            erasure.claimed += self._claimed(member)
            if (new_name := self._draft(member, self.request.once).replay.name) != name:
                erasure.renamed[name] = new_name
            for record in member.touched:
                if not restate.loses_hook_input(record, member.to_erase):
                    continue
                if restate.is_needed(record):
                    erasure.needed.append(record.id)
                elif record.call.undoable and record.status in MAY_STAND:
                    erasure.irreversible.append(record.id)

    def check(self, leases: Leases) -> None:
        needed = []
        for member in self.members.values():
            if leases.has_writer(member.replay):
                raise RunBusy(
                    f"Run {member.replay.name!r} has a live writer, which could log the text again "
                    "from its memory. Close it, then erase."
                )
            for record in member.touched:
                if record.live and not leases.is_orphan(record):
                    raise RunBusy(f"Effect {record.id} is under way. Erase once it has ended.")
                if restate.loses_hook_input(record, member.to_erase) and restate.is_needed(record):
                    needed.append(record.id)
        if needed and not self.request.force:
            raise NotAllowed(
                f"That is still needed to deliver, check or undo effect {', '.join(needed)}. "
                "Settle that first. Or force the erasure, which flags it for a person."
            )

    def carry_out(self, leases: Leases) -> bool:
        self.check(leases)
        if orphaned := [e for e in self.changing if any(record.live for record in e.touched)]:
            for member in orphaned:  # Afterwards nobody could tell whose attempt it was.
                member.journal.write(self.request.actor, partial(audit.doubt_orphans, leases))
            return False

        _check_claims([id for each in self.changing for id in self._claimed(each)], self.request)

        changes, replays = Changes(), []
        for member in self.changing:
            batch = self._draft(member, self.request.once)
            after = batch.replay.effects.by_id
            going = [each for each in member.touched if _place(each) != _place(after[each.id])]
            overtaking.mark_those_under(self.store, member.replay, going, self.request.actor)
            batch.seal(changes, member.journal.last_hash())
            replays.append(batch.replay)
        digests = {each: each.digests() for each in self.changing}
        lengths = {run: len(each.replay.entries) for run, each in self.members.items()}
        return self.store.database.write(
            lambda connection: (
                lock_unchanged(connection, lengths)
                and self._write(connection, digests, changes, replays)
            )
        )

    def _write(
        self,
        connection: sa.Connection,
        digests: Mapping[_RunErasure, list[dict[str, Any]]],
        changes: Changes,
        replays: list[Replay],
    ) -> bool:
        events, blobs = schema.events, schema.blobs
        of = sa.bindparam("of", type_=sa.BigInteger)
        blank = (
            events.update()
            .where(events.c.run == of, events.c.offset == sa.bindparam("number"))
            .values(content=None, salt=None, digest=sa.bindparam("kept"))
        )
        drop = blobs.delete().where(blobs.c.run == of, blobs.c.digest == sa.bindparam("name"))
        for member, rows in digests.items():
            connection.execute(blank, rows)
            if names := member.blobs_to_erase:
                connection.execute(drop, [{"of": member.replay.run, "name": n} for n in names])
        self.store.put(connection, {events.name: changes.events})
        for replay in replays:
            self.store.derive(connection, replay)
        return True
