"""An event as it is stored, the hash chain over it, and an event as readers see it."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple

from ledger.errors import InvalidValue, StoreError, UnknownEvent

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
MICROS = 1_000_000


class Entry(NamedTuple):
    """The header and content of one event: all that a replay needs."""

    offset: int
    parent: int | None
    kind: str
    version: int
    on_branch: bool
    """Whether the event extends the branch. Others hang off it, and count for the whole run."""
    at: int
    """Microseconds since the epoch, on the database's clock."""
    actor: str
    effect: str | None
    attempt: int | None
    status: str | None
    """The effect's status after this event."""
    content: str | None
    """JSON text, or None once erased."""


class Seal(NamedTuple):
    """What ties an entry into its run's hash chain.

    Erasure swaps the salt for the digest. The chain still checks out, and without the salt
    nobody can test guesses at the content.
    """

    id: bytes
    """Chosen by the writer, so that it can recognise its event if a commit's reply is lost."""
    salt: bytes | None
    digest: bytes | None
    hash: bytes


def digest_of(salt: bytes, content: str) -> bytes:
    return sha256(salt + content.encode()).digest()


def hash_of(previous: bytes, run: int, entry: Entry, id: bytes, digest: bytes) -> bytes:
    offset, parent, kind, version, on_branch, at, actor, effect, attempt, status, _ = entry
    header = (  # A field to a line, which is unambiguous because none can hold a line break.
        f"{run}\n{offset}\n{'' if parent is None else parent}\n{kind}\n{version}\n{on_branch:d}\n"
        f"{at}\n{actor}\n{effect or ''}\n{attempt or ''}\n{status or ''}\n{id.hex()}\n"
    )
    return sha256(previous + header.encode() + digest).digest()


def seal_of(previous: bytes, run: int, entry: Entry, random: Callable[[int], bytes]) -> Seal:
    noise = random(23)
    id, salt = noise[:7], noise[7:]
    digest = digest_of(salt, entry.content or "")
    return Seal(id, salt, None, hash_of(previous, run, entry, id, digest))


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def to_micros(moment: datetime) -> int:
    return (moment.astimezone(UTC) - _EPOCH) // _MICROSECOND


def unknown(entry: "Entry | Event") -> UnknownEvent:
    return UnknownEvent(
        f"The event at offset {entry.offset} ({entry.kind!r}, version {entry.version}) was "
        "written by newer code, and this replay needs it. Upgrade, then try again."
    )


def damaged(where: str) -> StoreError:
    return StoreError(
        f"The log is damaged {where}. Ledger.verify() lists what is wrong; restore a backup."
    )


@dataclass(frozen=True)
class Event:
    """One step in a run's log. `content` is plain JSON data, and None if `erased`."""

    offset: int
    parent: int | None
    kind: str
    version: int
    on_branch: bool
    at: datetime
    actor: str
    effect: str | None
    attempt: int | None
    status: str | None
    content: Any
    erased: bool
    hash: str

    def walk_back(self, log: Sequence["Event"]) -> Iterator["Event"]:
        """This event, then each `parent` back to the start. `log` is its run's whole log."""
        yield (event := self)
        while (parent := event.parent) is not None:
            if parent >= len(log) or (event := log[parent]).offset != parent:
                raise InvalidValue(
                    f"The log lacks event {parent}, or starts late. walk_back needs all of a run's "
                    "events, as ledger.events(name) returns them."
                )
            yield event

    @classmethod
    def _of(cls, entry: Entry, seal: Seal | None = None) -> "Event":
        try:
            content = json.loads(entry.content or "null")
        except ValueError:
            raise damaged(f"at offset {entry.offset}") from None
        hash = seal.hash.hex() if seal else ""
        header: tuple[Any, ...] = (*entry[:4], bool(entry.on_branch), to_datetime(entry.at))
        rest: tuple[Any, ...] = (*entry[6:-1], content, entry.content is None, hash)
        return cls(*header, *rest)


def is_an_applications(entry: Entry) -> bool:
    return "." in entry.kind and not entry.kind.startswith("ledger.")
