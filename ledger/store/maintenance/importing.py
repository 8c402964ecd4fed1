"""Reading an export. Nothing in it is trusted: it must pass all that `verify` would ask of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, TextIO

import sqlalchemy as sa
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from ledger.errors import InvalidValue, NewerStore, NotAllowed
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.chain import Chain
from ledger.log.effect import MAX_BLOB_BYTES
from ledger.log.events import Entry, Seal, seal_of
from ledger.log.replay import name_of
from ledger.store import claims, derived, schema
from ledger.store.database import Conflict
from ledger.store.maintenance.exporting import BLOB_PIECE_BYTES, VERSION
from ledger.store.maintenance.verify import PROGRESS_STEP, Progress
from ledger.store.store import Store

MAX_LINE_CHARS = 3 * codec.MAX_BYTES
"""The largest event, with every character of it escaped once more, and room to spare."""

_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=codec.MAX_NAME_CHARS)]
_Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$", max_length=64)]


class _Line(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Header(_Line, extra="ignore"):
    type: Literal["header"]
    format: Literal["ghostless-ledger"]
    version: int


class _Run(_Line):
    type: Literal["run"]
    id: Annotated[int, Field(gt=0, lt=2**53)]


class _Event(_Line):
    type: Literal["event"]
    offset: _Count
    parent: _Count | None
    kind: _Word
    version: Annotated[int, Field(gt=0, lt=2**15)]
    on_branch: bool
    at: Annotated[int, Field(ge=0, lt=2**57)]
    actor: _Word
    effect: _Word | None
    attempt: _Count | None
    status: _Word | None
    content: str | None
    id: _Hex
    salt: _Hex | None
    digest: _Hex | None
    hash: _Hex


class _Blob(_Line):
    type: Literal["blob"]
    digest: _Hex
    data: Base64Bytes


class _Spent(_Line):
    type: Literal["spent"]
    effect: _Word
    tool: _Word
    place: str


class _End(_Line):
    type: Literal["end"]
    runs: int
    events: int


_AnyLine = _Header | _Run | _Event | _Blob | _Spent | _End
_LINE: TypeAdapter[_AnyLine] = TypeAdapter(Annotated[_AnyLine, Field(discriminator="type")])


class _Unfit(Exception):
    """What is wrong with the line that was read last."""


def import_runs(store: Store, path: Path, actor: str, reason: str, progress: Progress) -> list[str]:
    def write(connection: sa.Connection) -> list[str]:
        store.database.exclude(connection, "import")
        return _Import(store, connection, actor, reason, progress).read(path)

    try:
        return store.database.write(write)
    except Conflict as conflict:
        raise NotAllowed(
            "Another process made a run of the same name meanwhile. Nothing was imported."
        ) from conflict


class _Import:
    def __init__(
        self, store: Store, connection: sa.Connection, actor: str, reason: str, progress: Progress
    ) -> None:
        self.store, self.connection, self.progress = store, connection, progress
        self.actor = actor
        self.held = c.Held(reason=store.redactor.text(reason) if store.redactor else reason)
        self.number = self.events = 0
        self.names: list[str] = []

    def read(self, path: Path) -> list[str]:
        try:
            with path.open(encoding="utf-8-sig") as file:
                self._take_all(self._lines(file))
        except _Unfit as unfit:
            advice = "Export it again, and copy it unchanged. Nothing was imported."
            raise InvalidValue(f"{path}, line {self.number}: {unfit}. {advice}") from None
        except UnicodeError:
            raise InvalidValue(
                f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8. Nothing was imported."
            ) from None
        except OSError as error:
            raise InvalidValue(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        return self.names

    def _lines(self, file: TextIO) -> Iterator[_AnyLine]:
        while text := file.readline(MAX_LINE_CHARS + 1):
            self.number += 1
            if len(text) > MAX_LINE_CHARS:
                raise _Unfit(f"it is over the limit of {MAX_LINE_CHARS >> 20} MiB")
            if not text.isspace():
                yield _parse(text)

    def _take_all(self, lines: Iterator[_AnyLine]) -> None:
        if not isinstance(header := next(lines, None), _Header):
            raise _Unfit("it does not start with the header of an export")
        if header.version > VERSION:
            raise NewerStore("A newer release wrote this export. Upgrade ghostless-ledger.")
        line = next(lines, None)
        while isinstance(line, _Run):
            line = self._take_run(Chain(line.id), lines)
        while isinstance(line, _Spent):
            claims.keep(self.store, self.connection, [_spent(line)])
            line = _next(lines)
        if not isinstance(line, _End):
            raise _Unfit("it is out of place")
        if (line.runs, line.events) != (len(self.names), self.events):
            raise _Unfit(
                f"it counts {line.runs} runs and {line.events} events, but the file has "
                f"{len(self.names)} and {self.events}"
            )
        if next(lines, None) is not None:
            raise _Unfit("it comes after the end. Import one export at a time")

    def _take_run(self, chain: Chain, lines: Iterator[_AnyLine]) -> _AnyLine:
        """Store a run, and return the line that follows it."""
        self._check_free(schema.runs.c.id == chain.run)
        self._put(schema.runs, [derived.run_row(chain.run, chain.profile)])

        line, rows, size = _next(lines), [], 0
        while isinstance(line, _Event):
            rows.append(_row(chain, *_unpack(line)))
            size += len(line.content or "")
            if len(rows) == PROGRESS_STEP or size > BLOB_PIECE_BYTES:
                self._put(schema.events, rows)
                self.progress(len(rows))
                rows, size = [], 0
            line = _next(lines)
        self.progress(len(rows))
        self.events += chain.length
        if not chain.length:
            raise _Unfit("the run before it has no events")
        if problem := chain.finish():
            raise _Unfit(f"in the run before it, {problem}")

        missing = set(chain.blobs)
        while isinstance(line, _Blob):
            digest, data = line.digest, bytearray()
            while isinstance(line, _Blob) and line.digest == digest and len(data) <= MAX_BLOB_BYTES:
                data += line.data
                line = _next(lines)
            if digest not in missing or sha256(data).hexdigest() != digest:
                raise _Unfit("the blob before it is damaged, or belongs to no event")
            missing.remove(digest)
            self._put(schema.blobs, [(chain.run, digest, bytes(data))])
        if missing:
            raise _Unfit(f"the run before it lacks blob {min(missing)}")
        self._finish(chain, rows)
        return line

    def _finish(self, chain: Chain, rows: list[derived.Row]) -> None:
        """Store the rest of the run and put it on hold, since its original may still be acting."""
        name = chain.profile.name
        try:
            for text in (name, *chain.profile.tags, *chain.profile.tags.values()):
                codec.check_name(text or "-", "A name or tag of the run before it")
        except InvalidValue as error:
            raise _Unfit(str(error).rstrip(".")) from None
        if name:
            self._check_free(schema.runs.c.name == name)
        header = (chain.length, chain.head, c.Held.kind, c.Held.version, False, self.store.stamp())
        entry = Entry(*header, self.actor, None, None, None, self.held.encode())
        seal = seal_of(chain.hash, chain.run, entry, self.store.settings.random)
        self._put(schema.events, [*rows, _row(chain, entry, seal)])
        self.store.put(self.connection, derived.rows_of(chain.run, chain.profile, chain.records))
        self.names.append(name_of(chain.run, name))

    def _check_free(self, which: sa.ColumnElement[bool]) -> None:
        if run := self.connection.execute(schema.runs.select().where(which)).first():
            raise NotAllowed(
                f"This store has a run {name_of(run.id, run.name)!r} already. Nothing was "
                "imported. Leave that run out of the export, or import into another store."
            )

    def _put(self, table: sa.Table, rows: list[derived.Row]) -> None:
        self.store.put(self.connection, {table.name: rows})


def _parse(text: str) -> _AnyLine:
    try:
        return _LINE.validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = "".join(f"{part}: " for part in first["loc"][1:])
        raise _Unfit(f"it is not a line of an export ({where}{first['msg'][:200]})") from None


def _next(lines: Iterator[_AnyLine]) -> _AnyLine:
    if (line := next(lines, None)) is None:
        raise _Unfit("the file stops here, before its end mark, so it was cut short")
    return line


def _unpack(line: _Event) -> tuple[Entry, Seal]:
    entry = Entry._make(getattr(line, name) for name in Entry._fields)
    texts = (getattr(line, name) for name in Seal._fields)
    seal = Seal._make(text and bytes.fromhex(text) for text in texts)
    if (entry.content is None) != (seal.salt is None):
        raise _Unfit("an event has both its content and its salt, or neither")
    try:
        json.loads((entry.content or "{}").encode("ascii"))
    except (ValueError, RecursionError):
        raise _Unfit("its content is not JSON in ASCII") from None
    return entry, seal


def _spent(line: _Spent) -> claims.PurgedClaim:
    with suppress(ValueError, RecursionError):
        match json.loads(line.place):
            case [str() | None as destination, str(target), str(args)]:
                return claims.PurgedClaim(line.effect, line.tool, destination, target, args)
    raise _Unfit("its place is not a destination and a target")


def _row(chain: Chain, entry: Entry, seal: Seal) -> derived.Row:
    if problem := chain.extend(entry, seal):
        raise _Unfit(problem)
    return (chain.run, *entry, *seal)
