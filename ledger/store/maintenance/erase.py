"""Erasing contents, and every copy of them, while the chain and the statuses survive."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import sqlalchemy as sa

from ledger.errors import InvalidValue, NotAllowed, RunBusy
from ledger.log import codec, restate
from ledger.log import contents as c
from ledger.log.events import Entry, digest_of
from ledger.log.lifecycle import MAY_STAND
from ledger.log.records import Record
from ledger.log.remains import EventId, Remains
from ledger.log.search import Search, has_text, is_sources, texts_of
from ledger.store import audit, claims, schema
from ledger.store.inserts import Changes
from ledger.store.journal import Batch, Journal
from ledger.store.leases import Leases
from ledger.store.maintenance import overtaking
from ledger.store.maintenance.families import Families
from ledger.store.store import Store

_CHAINED = ("ledger.agent.step", 1)
"""Events of this kind and version hold a digest of all earlier writes, so later ones go too."""

_LINKS = ('"sources"', '"origins"', '"blobs"')

_events, _blobs, _run = schema.events.c, schema.blobs.c, sa.bindparam("of", type_=sa.BigInteger)
_BLANK = (
    schema.events.update()
    .where(_events.run == _run, _events.offset == sa.bindparam("number"))
    .values(content=None, salt=None, digest=sa.bindparam("kept"))
)
_DROP = schema.blobs.delete().where(_blobs.run == _run, _blobs.digest == sa.bindparam("name"))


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
    if not dry_run:
        store.database.check_writable()
    runs, families = audit.choose(store, request.run, request.tags), Families(store)
    chosen = set(families.with_descendants(runs) if request.offset is None else runs)

    # Look at everything first, so that a refusal leaves everything as it was.
    erasure, affected = Erasure(), []
    for family in families.of(runs):
        if (plan := _Plan(store, family, chosen, request, erasure)).drafts:
            affected.append(family)
            if not dry_run:
                plan.check(leases)
    spent = _spent_on(store, request)
    erasure.claimed += dict.fromkeys(each.effect for each in spent)
    if dry_run:
        return erasure
    _check_claims(erasure.claimed, request)
    for family in affected:
        while not _Plan(store, family, chosen, request, Erasure()).carry_out(leases):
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
        self.journal, self._search = Journal.loaded(store, run, lean=False, whole=True), search
        self.replay = self.journal.replay
        self.to_erase: set[int] = set()
        self.stand_ins: list[tuple[int, c.Content]] = []
        """What is logged again of events that go, each after the offset of its event."""
        self.sources: dict[int, list[list[int]]] = {}
        self.blobs: dict[int, list[str]] = {}
        for entry in self.replay.entries:  # From the JSON, so that unknown kinds count too.
            text = entry.content or ""
            if text.startswith("{") and any(field in text for field in _LINKS):
                content = json.loads(text)
                if is_sources(sources := content.get("sources")):
                    self.sources[entry.offset] = sources
                if entry.kind in (c.Rewritten.kind, c.RewriteRemains.kind):
                    self.sources.setdefault(entry.offset, []).extend(content.get("origins", []))
                if entry.kind != c.APPENDED and "." not in entry.kind:
                    self.blobs[entry.offset] = content.get("blobs", [])

    @property
    def copied(self) -> Iterator[tuple[int, int, int]]:
        lists = (c.decode(each) for each in self.replay.entries if each.kind == c.Copied.kind)
        return (one for each in lists if isinstance(each, c.Copied) for one in each.events)

    def add(self, offset: int) -> Iterator[int]:
        """Add an event and those that go with it, such as a call's result. Yields the new ones."""
        remains = self.replay.message_log.remains
        if (offset := remains.get(offset, offset)) in self.to_erase:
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
                yield self.cited_as(each)

    def cited_as(self, offset: int) -> int:
        """The remains of a rewrite go by that rewrite's offset."""
        entry = self.replay.entries[offset]
        return (entry.parent or 0) if entry.kind == c.RewriteRemains.kind else offset

    def _is_sought(self, entry: Entry) -> bool:
        return self._search is not None and self._search.is_in_event(entry)

    @property
    def blobs_to_erase(self) -> set[str]:
        kept = {d for at, some in self.blobs.items() if at not in self.to_erase for d in some}
        return {d for at in self.to_erase for d in self.blobs.get(at, ())} - kept

    @property
    def touched(self) -> list[Record]:
        ids = {self.replay.entries[offset].effect for offset in self.to_erase}
        return [each for each in self.replay.effects.by_id.values() if each.id in ids]

    def draft(self, request: ErasureRequest, spares: restate.Sparing, keep_claims: bool) -> Batch:
        """The events that log the erasure. The batch's replay is the log as it will then read."""
        before, offsets = self.replay, self.to_erase
        journal = Journal(self.journal.store, before.run)
        journal.replay.load(
            each._replace(content=None) if each.offset in offsets else each
            for each in before.entries
        )
        batch = Batch(journal, request.actor)
        for record in self.touched:
            blank, keeps_claim = batch.record(record.id), keep_claims and claims.holds(record)
            batch.add_to(record.id, restate.of_effect(before, blank, offsets, spares, keeps_claim))
        if tagged := restate.of_run(before.profile, batch.replay.profile, spares):
            batch.add(tagged)
        for offset, stand_in in self.stand_ins:
            batch.add(stand_in, parent=offset, aside=True)
        total = sum(each.content is None for each in batch.replay.entries)
        unset = restate.of_values(before, offsets)
        batch.add(c.Erased(total=total, unset=unset, reason=request.reason))
        journal.fold(batch.drafts)
        return batch


def _label_of(entry: Entry) -> str | None:
    content = c.decode(entry) if entry.kind in (c.Checkpointed.kind, c.BarrierSet.kind) else None
    return content.label if isinstance(content, c.Checkpointed) else None


def _place(record: Record) -> object:
    return record.destination, {*record.targets}


_Links = defaultdict[EventId, list[EventId]]


class _Plan:
    """The erasure of one family, which is one transaction. What it takes is added to `report`."""

    def __init__(
        self,
        store: Store,
        family: list[int],
        chosen: Collection[int],
        request: ErasureRequest,
        report: Erasure,
    ) -> None:
        self.store, self.request, self.report = store, request, report
        self.members = {run: _RunErasure(store, run, request.search) for run in family}
        self._spares = restate.Sparing(request.search, said=None)
        picked = [(run, offset) for run in family if run in chosen for offset in self._picked(run)]
        twins, copies = self._links()
        todo = picked.copy()
        while todo:
            run, offset = todo.pop()
            for each in self.members[run].add(offset):
                todo += copies[run, each] + twins[run, each]
        if any(each.to_erase for each in self.members.values()):
            self._find_stand_ins([] if request.search else picked, twins)
        self.drafts = {each: self._draft(each) for each in self.members.values() if each.to_erase}

    def _links(self) -> tuple[_Links, _Links]:
        """For each event: what an adoption has made its twin, and what else copies from it."""
        twins, copies = _Links(list), _Links(list)
        for run, member in self.members.items():
            for offset, sources in member.sources.items():
                for source_run, source in sources:
                    copies[source_run, source].append((run, offset))
            for fork, there, here in member.copied:  # Either may be the one that was asked for.
                twins[fork, there].append((run, here))
                twins[run, here] += [(fork, there)] * (fork in self.members)
        return twins, copies

    def _find_stand_ins(self, picked: Sequence[EventId], twins: _Links) -> None:
        """A rewrite that was `picked` for its own sake has no remains."""
        members = self.members
        going = {(run, e.cited_as(at)) for run, e in members.items() for at in e.to_erase}
        wholly = {(run, members[run].cited_as(offset)) for run, offset in picked}
        asked, todo = set(wholly), list(wholly)
        while todo:
            todo += (found := {*twins[todo.pop()]} - asked)
            asked |= found
        logs = {run: each.replay.message_log for run, each in members.items()}
        remains = Remains(logs, going, asked, self.request.search)
        for run, member in members.items():
            member.stand_ins += (e for e in remains.of_run(run) if (run, e[0]) not in wholly)
            member.stand_ins += restate.of_inherited_values(member.replay, going)

    def _picked(self, run: int) -> list[int]:
        member, offset, search = self.members[run], self.request.offset, self.request.search
        entries: Sequence[Entry] = member.replay.entries
        if offset is not None:
            if type(offset) is not int or not 0 <= offset < len(entries):
                raise InvalidValue(
                    f"Run {member.replay.name!r} has no event {offset!r}. Its offsets go from 0 "
                    f"to {len(entries) - 1}."
                )
            self._spares = restate.Sparing(search, said={*texts_of(entries[offset])})
            return [offset]
        # What unsets an inherited value goes with that value, whose key it only repeats.
        entries = [each for each in entries if each.on_branch or each.kind != c.ValueUnset.kind]
        if search is None:  # The record of an earlier erasure stays, unless it is asked for.
            return [each.offset for each in entries if each.kind != c.Erased.kind]
        digests = {digest for some in member.blobs.values() for digest in some}
        blobs = {each for each in digests if search.is_in_blob(self.store.blob(run, each) or b"")}
        return [
            each.offset
            for each in entries
            if search.is_in_event(each) or blobs & {*member.blobs.get(each.offset, ())}
        ]

    def _draft(self, member: _RunErasure) -> Batch:
        """Draft one run's erasure, and report what it takes."""
        report, name = self.report, member.replay.name
        batch = member.draft(self.request, self._spares, keep_claims=False)
        for record in member.touched:
            left = batch.record(record.id).guarded_targets
            if claims.holds(record) and not {*record.guarded_targets} <= {*left}:
                report.claimed.append(record.id)
            if restate.loses_hook_input(record, member.to_erase):
                if restate.is_needed(record):
                    report.needed.append(record.id)
                elif record.call.undoable and record.status in MAY_STAND:
                    report.irreversible.append(record.id)
        report.events[name] = sorted(member.to_erase)
        report.blobs += len(member.blobs_to_erase)
        if batch.replay.name != name:
            report.renamed[name] = batch.replay.name
        if self.request.once == "keep":
            return member.draft(self.request, self._spares, keep_claims=True)
        return batch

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
        if (needed := self.report.needed) and not self.request.force:
            raise NotAllowed(
                f"That is still needed to deliver, check or undo effect {', '.join(needed)}. "
                "Settle that first. Or force the erasure, which flags it for a person."
            )

    def carry_out(self, leases: Leases) -> bool:
        """Returns False if a run has grown since it was read, and so must be planned again."""
        self.check(leases)
        if orphaned := [e for e in self.drafts if any(record.live for record in e.touched)]:
            for member in orphaned:  # Afterwards nobody could tell whose attempt it was.
                member.journal.write(self.request.actor, partial(audit.doubt_orphans, leases))
            return False
        _check_claims(self.report.claimed, self.request)

        changes, blanks, drops = Changes(), [], []
        for member, batch in self.drafts.items():
            going = [e for e in member.touched if _place(e) != _place(batch.record(e.id))]
            overtaking.mark_those_under(self.store, member.replay, going, self.request.actor)
            batch.seal(changes, member.journal.last_hash())
            run = member.replay.run
            drops += [{"of": run, "name": name} for name in member.blobs_to_erase]
            blanks += [
                {"of": run, "number": entry.offset, "kept": digest_of(seal.salt, entry.content)}
                for entry, seal in self.store.sealed(run)
                if entry.offset in member.to_erase and entry.content and seal.salt
            ]

        def write(connection: sa.Connection) -> None:
            for statement, rows in ((_BLANK, blanks), (_DROP, drops)):
                if rows:
                    connection.execute(statement, rows)
            self.store.put(connection, {schema.events.name: changes.events})
            for batch in self.drafts.values():
                self.store.derive(connection, batch.replay)

        return self.store.write_if_unchanged([e.replay for e in self.members.values()], write)
