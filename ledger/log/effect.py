"""Effects and outcomes as users see them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any

from ledger.errors import BlobMissing, CallFailed, InvalidValue, NotAllowed, StoreError
from ledger.log import codec
from ledger.log.changes import ACTIONS, Action, UndoChange
from ledger.log.contents import Stored
from ledger.log.events import to_datetime
from ledger.log.lifecycle import LANDED, MEANINGS, Status
from ledger.log.records import Change, Record
from ledger.log.redaction import Redactor

MAX_BLOB_BYTES = 512 * 2**20
INLINE_BYTES = 16 * 2**10


@dataclass(eq=False, repr=False)
class EffectResources:
    """What an `Effect` can reach beside its record, and what a hook adds to it as it runs."""

    read_blob: Callable[[str], bytes | None]
    store_file: str | None
    name_run: Callable[[int], str | None]
    deps: Any = None
    in_hook: bool = False
    redactor: Redactor | None = None
    verbatim: bool = False
    """Results are not redacted, because an undo works from them."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    targets: list[str] = field(default_factory=list)
    changes: list[UndoChange] = field(default_factory=list)
    resaved: Stored | None = None
    scratch: dict[Any, Any] = field(default_factory=dict)
    original: Callable[[], "Effect | None"] | None = None
    since: Callable[[str | int], list["Effect"]] | None = None

    def put_blob(self, data: bytes) -> str:
        if len(data) > MAX_BLOB_BYTES:
            raise InvalidValue(f"A blob holds at most {MAX_BLOB_BYTES >> 20} MiB. Split the data.")
        digest = sha256(data).hexdigest()
        self.blobs[digest] = bytes(data)
        return digest

    def get_blob(self, digest: str) -> bytes:
        data = self.blobs[digest] if digest in self.blobs else self.read_blob(digest)
        if data is None:
            raise BlobMissing(f"The run has no blob {digest}. It may have been erased.")
        return data

    def store(self, value: Any, name: str, *, exact: bool = False) -> Stored | None:
        """Turn a hook's return value into what the log keeps."""
        if value is None:
            return None
        text = (codec.encode if exact else codec.encode_loosely)(value, name)
        if self.redactor and not (exact or self.verbatim):
            text = self.redactor.json(text)
        if len(text) > INLINE_BYTES:
            return Stored(blob=self.put_blob(text.encode()))
        return Stored(value=codec.loads(text))

    def load(self, stored: Stored | None) -> Any:
        if stored is None or stored.blob is None:
            return stored and codec.clone(stored.value)
        try:
            return json.loads(self.get_blob(stored.blob))
        except BlobMissing:  # The effect must stay in the audit. verify() reports the blob.
            return None


@dataclass(frozen=True)
class Effect:
    """One write to the world, as the log had it when this record was read.

    Attributes:
        id: Names the effect to people and commands.
        run: The name of its run.
        offset: Where in that run it was called.
        destination: The system that its tool acted on, if the tool names one.
        key: Send this with the request, so that the destination can spot a resend or be asked.
        undo_key: The same, for the undo.
        result: What the tool, its check or a person reported, as JSON data.
        saved: What `.prepare` returned, which must be JSON data.
        flagged: It is abandoned and stands or may stand, is partly undone, landed twice, or
            was erased while it was needed.
        undoable: Its tool had an undo when it was called, the log has what that needs, and it has
            not fallen due too late.
        undo_until: When the tool's `undo_within` ends.
        tell: What a person who decided on it has for the model.
        overtaken: Its undo is due, and another run's effect on its target has stopped it.
        erased: Its arguments, result or saved value were erased, so no hook runs for it any more.
        redoes: The id of the effect that this one makes again.
        undo_changes: What its undo changed or left, if the undo says.
        kept_files: What a person has asked its undo to leave as it is.
        only_unknown: It is flagged only because nobody can know what else it did. A run's effects
            of this sort are shown as one group.
        history: Every change, with its time and actor.
    """

    id: str
    run: str
    offset: int
    tool: str
    destination: str | None
    args: dict[str, Any]
    call_id: str | None
    targets: tuple[str, ...]
    key: str
    undo_key: str
    status: Status
    result: Any
    error: str | None
    saved: Any = field(repr=False)
    abandoned: bool
    flagged: bool
    acknowledged: bool
    undoable: bool
    overtaken: bool
    erased: bool
    history: tuple[Change, ...] = field(repr=False)
    redoes: str | None = None
    undo_until: datetime | None = field(default=None, repr=False)
    tell: str | None = field(default=None, repr=False)
    undo_changes: tuple[UndoChange, ...] = field(default=(), repr=False)
    kept_files: tuple[str, ...] = field(default=(), repr=False)
    only_unknown: bool = field(default=False, repr=False)

    def __hash__(self) -> int:
        return hash((self.id, self.status))

    def __getstate__(self) -> dict[str, Any]:
        # A copy or a pickle must not carry credentials or a connection away with it.
        return {name: value for name, value in vars(self).items() if name != "_resources"}

    @property
    def deps(self) -> Any:
        """In a tool or hook: what the ledger's `deps` function built for this run."""
        return self._hook_resources("deps").deps

    @property
    def store_file(self) -> str | None:
        """The SQLite file that holds this effect, if one does. A tool must keep away from it."""
        return self._own_resources().store_file

    def put_blob(self, data: bytes) -> str:
        """In a tool or hook: keep bytes with the event that logs its return, and name them."""
        return self._hook_resources("put_blob()").put_blob(data)

    def get_blob(self, digest: str) -> bytes:
        """The bytes that `put_blob` gave this name to. Raises `BlobMissing` if they are gone."""
        return self._own_resources().get_blob(digest)

    def add_target(self, target: str) -> None:
        """In a tool or check: name something that turned out to be touched."""
        self._hook_resources("add_target()").targets.append(codec.check_text(target, "A target"))

    def add_change(self, name: str, action: Action, why: str = "") -> None:
        """In an undo, its check or its preview: say what becomes of a file, a row or the like."""
        if action not in ACTIONS:
            raise InvalidValue(f"{action!r} is not an action. Use one of {', '.join(ACTIONS)}.")
        name, why = codec.check_text(name, "A change's name"), codec.check_text(why, "why=")
        self._hook_resources("add_change()").changes.append(UndoChange(name, action, why))

    @property
    def scratch(self) -> dict[Any, Any]:
        """In a `.preview_undo`: a dict in which one preview's hooks tell the next what they would
        have changed. When the preview ends, each value that has a `close()` is closed."""
        return self._hook_resources("scratch").scratch

    @property
    def original(self) -> "Effect | None":
        """In a tool or hook: the effect that this one redoes, or repeats from a fork's copy."""
        find = self._hook_resources("original").original
        return find() if find else None

    def since(self, checkpoint: str | int) -> list["Effect"]:
        """In a tool or hook: the effects of the run's branch since a checkpoint, oldest first."""
        since = self._hook_resources("since()").since
        return since(checkpoint) if since else []

    def _own_resources(self) -> EffectResources:
        if not isinstance(resources := vars(self).get("_resources"), EffectResources):
            raise StoreError("A copy of an effect cannot reach the store. Use the original.")
        return resources

    def _hook_resources(self, what: str) -> EffectResources:
        resources = vars(self).get("_resources")
        if not (isinstance(resources, EffectResources) and resources.in_hook):
            raise NotAllowed(f"effect.{what} is only there for the effect given to a tool or hook.")
        return resources


def remarks(effect: Effect) -> list[str]:
    """What a model should know of an effect, beside its status and result."""
    said = [f"A person says: {codec.quote(effect.tell, None)}"] if effect.tell else []
    if effect.undo_until and effect.undoable and effect.status in LANDED:
        said.append(f"It can be undone until {effect.undo_until:%Y-%m-%d %H:%M:%S} UTC.")
    return said


def snapshot(record: Record, run: str, resources: EffectResources) -> Effect:
    """The record as an `Effect` that shares nothing mutable with it."""
    error = record.error
    if error and record.in_the_way and (other := resources.name_run(record.in_the_way)):
        error += f" That run is {other!r}."
    effect = Effect(
        id=record.id,
        run=run,
        offset=record.offset,
        tool=record.call.tool,
        destination=record.call.destination,
        args=codec.clone(record.call.args),
        call_id=record.call.call_id,
        targets=record.targets,
        key=record.key,
        undo_key=record.undo_key,
        status=record.status,
        result=resources.load(record.result),
        error=error,
        saved=resources.load(record.saved),
        abandoned=record.abandoned,
        flagged=record.flagged,
        acknowledged=record.acknowledged,
        undoable=record.undoable,
        undo_until=None if (until := record.undo_until) is None else to_datetime(until),
        tell=record.tell,
        overtaken=record.to_undo and (record.overtaken or record.in_the_way is not None),
        erased=record.erased,
        history=record.history,
        redoes=record.call.redoes,
        undo_changes=record.undo_changes,
        kept_files=record.kept_files,
        only_unknown=record.is_only_unknown,
    )
    vars(effect)["_resources"] = resources
    return effect


@dataclass(frozen=True)
class Outcome:
    """What came of a call. `str()` gives it in words for the model.

    `effect` is the effect that the call made, or for a refusal the earlier one that caused
    it. Reads and calls that could not be made have none. A `transient` failure may not recur.
    """

    status: Status
    result: Any = None
    error: str | None = None
    effect: Effect | None = None
    transient: bool = False
    _text: str | None = field(default=None, repr=False, compare=False)

    def unwrap(self) -> Any:
        """Return the result if the call was applied, and raise `CallFailed` if not."""
        if self.status != Status.APPLIED:
            raise CallFailed(self)
        return self.result

    def __str__(self) -> str:
        own = self.effect if self.status != Status.REFUSED else None
        return "\n".join([self._words(), *(remarks(own) if own else ())])

    def _words(self) -> str:
        if self._text is not None:
            return self._text
        if self.status == Status.APPLIED and self.result is not None and self.error is None:
            return self.result if isinstance(self.result, str) else codec.quote(self.result, None)
        parts = [f"{self.status}: {MEANINGS[self.status]}", self.error]
        if self.result is not None:
            parts.append(f"Result: {codec.quote(self.result, None)}")
        elif self.status == Status.REFUSED and self.effect and self.effect.result is not None:
            parts.append(f"The earlier result: {codec.quote(self.effect.result)}")
        return " ".join(filter(None, parts))
