"""Drafting a fork's adoption: its events are logged again in its parent, as they were.

An effect keeps its id, keys and history, and is `adopted` in the fork from then on. One that acted
on a private copy is queued in the parent instead, to be repeated there like any delivery.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ledger.engine.calls import guard
from ledger.log import contents as c
from ledger.log import rewrites
from ledger.log.events import Entry, is_an_applications
from ledger.log.index import ByTarget
from ledger.log.lifecycle import IN_THE_WAY, UNSENT, VOID, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store.journal import Batch, Journal


class Private(NamedTuple):
    """What becomes of an effect on a private copy. Its `destination` is the parent's."""

    is_carried: bool
    destination: str | None


@dataclass
class Adoption:
    """`members` are the fork, read in full, and the subagents that are on its branch."""

    members: list[Journal]
    private: Mapping[str, Private]
    copied: list[tuple[int, int, int]] = field(default_factory=list)
    """For each event: its run, its offset there, and its offset in the parent."""

    def __post_init__(self) -> None:
        self.fork = self.members[0].replay
        self._landed: dict[int, int] = {}
        """For each of the fork's events, the offset that the parent had got to."""
        self.moving = {
            record.id: record
            for record in on_branch(self.members)
            if record.id not in self.private or self.private[record.id].is_carried
        }

    def conflicts(self, batch: Batch) -> list[str]:
        """Where the parent has done something since that the fork's work cannot be put after."""
        parent, found = batch.replay, []
        since = parent.tree.landmarks_only_on(parent.head, self.fork.profile.fork_at or 0)
        own = self.fork.tree.landmarks_only_on(self.fork.head, 0)
        theirs, ours = _values_set(parent, since), _values_set(self.fork, own)
        for key in (each for each in theirs if ours.get(each, theirs[each]) != theirs[each]):
            found.append(f"The parent has set the value {key!r} too.")

        made = ByTarget()
        for each in (parent.effects.by_id[entry.effect] for entry in since if entry.effect):
            made.add(each)
        for record in self.moving.values():
            what = f"effect {record.id} ({record.call.tool})"
            if record.erased or record.call_erased or record.unreadable:
                found.append(f"The log no longer has all of {what}.")
            elif record.status in VOID or record.id in self.private:
                continue
            elif record.call.once and guard.claim_in_run(batch, record):
                found.append(f"The parent has also made the one call that {what} is allowed.")
            elif any(came_after(each, record) for each in made.over(record)):
                found.append(f"The parent has written to the target of {what} after it.")
        return found

    def copy_into(self, batch: Batch) -> None:
        since = batch.replay.tree.only_on(batch.replay.head, self.fork.profile.fork_at or 0)
        said_by, log = batch.replay.message_log.logged_by, self.fork.message_log
        has_moved = any(each.kind == c.Rewritten.kind or said_by(each) for each in since)
        path = {each.offset for each in self.fork.tree.only_on(self.fork.head, 0)}
        carried: tuple[str, ...] = ()
        for journal, entry in heapq.merge(*map(_entries, self.members), key=lambda e: e[1].at):
            first = batch.next_offset
            if journal.run == self.fork.run:
                self._landed[entry.offset] = first
            if entry.effect in self.private and entry.effect in self.moving:
                if entry.kind == c.Called.kind:
                    carried = self._queue(batch, journal, self.moving[entry.effect], carried)
            elif entry.effect in self.moving:
                self._copy_of_effect(batch, journal, entry)
            elif journal.run == self.fork.run and entry.offset in path:
                self._copy_of_state(batch, log.standing_for(entry), has_moved=has_moved)
            if batch.next_offset != first:
                self.copied.append((journal.run, entry.offset, first))

    def _call(self, record: Record) -> c.Called:
        """A call id names a call on the fork's branch, and might pass for one of the parent's."""
        call = record.call
        after = tuple(each for each in call.after if each in self.moving)
        redoes = call.redoes if call.redoes in self.moving else None
        return call.but(call_id=None, asked=None, after=after, redoes=redoes, origin=None)

    def _queue(
        self, batch: Batch, journal: Journal, record: Record, after: tuple[str, ...]
    ) -> tuple[str, ...]:
        call = self._call(record).but(destination=self.private[record.id].destination)
        call = call.but(is_private=bool(batch.replay.profile.forks))
        if record.status in UNSENT:
            batch.add_to(record.id, call)
            return after
        new_key = journal.store.new_key
        call = call.but(first=None, blobs=(), key=new_key(), undo_key=new_key(), redoes=None)
        call = call.but(origin=journal.run, order="named", after=after, heard=False)
        in_part = record.status == Status.PARTIAL
        batch.add_to(record.id, call.but(outbox=False, approval=False, in_part=in_part))
        return (record.id,)

    def _copy_of_effect(self, batch: Batch, journal: Journal, entry: Entry) -> None:
        assert entry.effect is not None
        content = c.decode(entry)
        assert isinstance(content, c.EffectContent)
        if isinstance(content, c.Called):
            content = self._call(self.moving[entry.effect])
        elif isinstance(content, c.Kept):
            content = c.Kept()
        blobs = {each: journal.store.blob(journal.run, each) for each in content.blobs}
        batch.add_blobs({digest: data for digest, data in blobs.items() if data is not None})
        with batch.repeating(entry):
            batch.add_to(entry.effect, content, entry.attempt)

    def _copy_of_state(self, batch: Batch, entry: Entry, *, has_moved: bool) -> None:
        if entry.content is None:
            if (key := self.fork.unset.get(entry.offset)) is not None:
                batch.add(c.ValueUnset(key=key, sources=((self.fork.run, 0),)))
            return
        content = c.decode(entry)
        with batch.repeating(entry):
            if entry.kind == c.APPENDED or is_an_applications(entry):
                batch.add_text(entry.kind, entry.version, entry.content, on_branch=True)
            elif isinstance(content, c.Notified):
                told = {id: each for id, each in content.effects.items() if batch.has(id)}
                batch.add(content.but(effects=told, backtracks=()))
            elif isinstance(content, c.ValueSet):
                batch.add(content)
            # A rewrite would drop what the parent has said meanwhile.
            elif isinstance(content, c.Rewritten) and not has_moved:
                batch.add(rewrites.moved(content, self._place_in_parent))

    def _place_in_parent(self, place: rewrites.Place) -> rewrites.Place:
        offset, index = place
        is_copied = self.fork.message_log.standing_for(self.fork.entries[offset]).content
        return self._landed[offset], index if is_copied else 0


def _values_set(replay: Replay, path: list[Entry]) -> dict[str, str | None]:
    """An erased value counts, since adopting it would unset its key."""
    return {key: each.content for each in path if (key := replay.key_at(each)) is not None}


def with_subagents(fork: Journal) -> Iterator[Journal]:
    """Its own forks are left out: what they did counts only once it has adopted them."""
    yield fork
    for run in fork.read(lambda replay: list(replay.branch.children)):
        profile = (child := fork.relative(run)).replay.profile
        if profile.fork_at is None and not profile.abandoned:
            yield from with_subagents(child)


def on_branch(members: list[Journal]) -> list[Record]:
    """Those that a branch counts on in vain are among them, since its parent will do so too."""

    def of(replay: Replay) -> list[Record]:
        records = (replay.effects.by_id[id] for id in replay.branch.effects)
        own = (each for each in records if each.status != Status.ADOPTED)
        return [each for each in own if not (each.abandoned and each.call.is_private)]

    return list(heapq.merge(*(of(e.replay) for e in members), key=lambda e: e.history[0].at))


def came_after(this: Record, that: Record) -> bool:
    both = all(each.status in IN_THE_WAY and each.landings for each in (this, that))
    return both and max(this.landings) > min(that.landings)


def _entries(journal: Journal) -> Iterator[tuple[Journal, Entry]]:
    return ((journal, entry) for entry in journal.replay.entries)
