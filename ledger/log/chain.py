"""Checking one run's events in order, while keeping none of their text: a run may be huge."""

from ledger.errors import StoreError
from ledger.log import contents as c
from ledger.log.events import Entry, Seal, digest_of, hash_of
from ledger.log.evolve import evolve
from ledger.log.lifecycle import is_legal
from ledger.log.profile import Profile
from ledger.log.records import Record


class Chain:
    """What the events so far amount to, as far as the derived tables are concerned."""

    def __init__(self, run: int) -> None:
        self.run = run
        self.length = 0
        self.hash = b""
        self.head = 0
        self._erased = self._erasures_logged = 0
        self.profile = Profile()
        self.records: dict[str, Record] = {}
        self.blobs: dict[str, int] = {}
        """The offset of an event that names each blob."""

    def extend(self, entry: Entry, seal: Seal) -> str | None:
        """Take the next event, and say what is wrong with it, if anything."""
        if entry.offset != self.length:
            return f"the event at offset {self.length} is missing"
        if problem := self._check_seal(entry, seal) or self._fold(entry):
            return f"the event at offset {entry.offset} {problem}"
        self.length, self.hash = self.length + 1, seal.hash
        return None

    def finish(self) -> str | None:
        """Say what is wrong with the events as a whole, if anything."""
        if unlogged := self._erased - self._erasures_logged:
            return f"its erasures account for all but {unlogged} of its erased events"
        return None

    def _check_seal(self, entry: Entry, seal: Seal) -> str | None:
        try:
            erased = entry.content is None
            digest = seal.digest if erased else digest_of(seal.salt or b"", entry.content or "")
            intact = hash_of(self.hash, self.run, entry, seal.id, digest or b"") == seal.hash
        except (TypeError, ValueError, AttributeError):  # A SQLite column can hold any type.
            intact = False
        return None if intact else "does not match its hash"

    def _fold(self, entry: Entry) -> str | None:
        if entry.offset and not (entry.parent is not None and 0 <= entry.parent < entry.offset):
            return "has no parent before it"
        self.head = entry.offset if entry.on_branch else self.head
        try:
            content = c.decode(entry)
        except StoreError:
            return "cannot be read"
        self._erased += entry.content is None
        if isinstance(content, c.Erased):
            self._erasures_logged = content.total
        if content is not None:
            self.profile = self.profile.after(entry, content)
            self.blobs.update(dict.fromkeys(content.blobs, entry.offset))
        if entry.effect is None:
            return None

        before = self.records.get(entry.effect)
        if entry.status is None:
            return "gives its effect no status"
        record = self.records[entry.effect] = evolve(before, entry, content)
        record.known_digest = record.digest if record.call.scope or record.call.blurred else None
        record.call.args, record.result, record.saved = {}, None, None
        record.history = record.history[-1:]
        old = before.status if before else None
        if content is not None and not is_legal(entry.kind, old, record.status):
            return f"takes effect {entry.effect} from {old} to {record.status}, which cannot happen"
        return None
