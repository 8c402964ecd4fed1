"""The content of each kind of event that the ledger itself logs. This is the stored format.

Fields at their default are left out of the JSON, so a default is part of the format too.
Every field has one, which lets an erased event be read as an empty event of its kind.
"""

import json
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Literal, Self, dataclass_transform

from pydantic import TypeAdapter

from ledger.log.codec import loads
from ledger.log.events import Entry, damaged

VERSION = 1
APPENDED = "appended"
"""The kind of a message. Its content is the message itself, so it needs no model."""

_MODELS: dict[str, type["Content"]] = {}


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Model:
    """A dataclass that pydantic validates when it is read from the store.

    The ledger builds these from values that it has checked already, on the path of every call,
    so they are not validated again on the way in.
    """

    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        declared: Any = dataclass(kw_only=True)(cls)
        cls._defaults = {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(declared)
        }

    def but(self, **changes: Any) -> Self:
        """`dataclasses.replace`, without its cost."""
        changed = object.__new__(type(self))
        changed.__dict__ = {**self.__dict__, **changes}
        return changed

    def given(self) -> dict[str, Any]:
        defaults = self._defaults
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


class Stored(Model):
    """A result or saved value: in place if it is short, in a blob of JSON if it is long."""

    value: Any = None
    blob: str | None = None


class Content(Model):
    kind: ClassVar[str]
    on_branch: ClassVar[bool]

    sources: tuple[tuple[int, int], ...] = ()
    """The (run, offset) of each event this one copies from, for erasure to follow."""
    blobs: tuple[str, ...] = ()
    """The blobs that were stored with this event."""

    def __init_subclass__(cls, kind: str | None = None, on_branch: bool = False) -> None:
        super().__init_subclass__()
        if kind:
            cls.kind, cls.on_branch = kind, on_branch
            _MODELS[kind] = cls

    def encode(self) -> str:
        return _dumps(self.given())


_dumps = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, check_circular=False, default=Model.given
).encode


@cache
def _validator(kind: str) -> TypeAdapter[Content]:
    return TypeAdapter(_MODELS[kind])


def decode(entry: Entry) -> Content | None:
    """The entry's content, or None for a message and for what this release does not know."""
    if entry.version != VERSION or entry.kind not in _MODELS:
        return None
    try:
        return _validator(entry.kind).validate_python(loads(entry.content or "{}"))
    except ValueError:
        raise damaged(f"at offset {entry.offset}") from None


# The run and its writers.


class Started(Content, kind="started", on_branch=True):
    name: str | None = None
    tags: dict[str, str] = field(default_factory=dict)


class Tagged(Content, kind="tagged"):
    name: str | None = None
    """Said again, after an erasure of something else took the event that held it."""
    tags: dict[str, str] = field(default_factory=dict)


class Opened(Content, kind="opened"):
    """A new writer. It fences the one before."""

    holder: str = ""
    takeover: bool = False
    reason: str = ""
    """Why a person took the role."""


class Closed(Content, kind="closed"):
    exception: str | None = None


class Held(Content, kind="held"):
    reason: str = ""


class Released(Content, kind="released"):
    reason: str = ""


class Erased(Content, kind="erased"):
    """The contents of earlier events were erased. Whoever has read them reads again."""

    total: int = 0
    """How many of the run's events are erased by now."""
    reason: str = ""


class Noted(Content, kind="noted"):
    text: str = ""


# The branch.


class ValueSet(Content, kind="value_set", on_branch=True):
    key: str | None = None
    value: Any = None


class Checkpointed(Content, kind="checkpointed", on_branch=True):
    label: str | None = None


class BarrierSet(Checkpointed, kind="barrier_set", on_branch=True):
    """A kind of its own, so that the barrier outlives the erasure of its label."""


class Rewritten(Content, kind="rewritten", on_branch=True):
    messages: list[Any] = field(default_factory=list)


class Backtracked(Content, kind="backtracked", on_branch=True):
    """Its parent is the target, and `left` is the head that it abandoned."""

    left: int | None = None
    label: str | None = None
    reason: str = ""


class Notified(Content, kind="notified", on_branch=True):
    """A notice for the model, with what it told: each effect's (status, flagged)."""

    text: str = ""
    effects: dict[str, tuple[str, bool]] = field(default_factory=dict)
    backtracks: tuple[int, ...] = ()


class Answered(Content, kind="answered", on_branch=True):
    """A call that made no effect: a read, a refusal, or one that could not be made."""

    tool: str = ""
    args: Any = None
    call_id: str | None = None
    asked: str | None = None
    status: str = "failed"
    result: Stored | None = None
    error: str | None = None
    transient: bool = False
    earlier: tuple[int, str] | None = None
    """The (run, effect) that caused a refusal."""


# Child runs. These hold nothing but ids, so they never need erasing.


class ChildStarted(Content, kind="child_started", on_branch=True):
    run: int = 0


class ChildAbandoned(Content, kind="child_abandoned"):
    """A backtrack here abandoned that run, a child or a later descendant."""

    run: int = 0


class RunAbandoned(Content, kind="run_abandoned"):
    """The same, seen from the child's own log."""


class Tied(Content, kind="tied"):
    """This run is a child at that (run, offset). If abandoned, it is tied again to start over."""

    parent: tuple[int, int] | None = None


# Effects. The header names the effect, the attempt and the resulting status.


class EffectContent(Content):
    heard: bool = False
    """Logged by the call itself, whose caller gets the news as its outcome."""

    @property
    def detail(self) -> str | None:
        """A line for the effect's history."""
        return None


class Attempted(EffectContent, kind="attempted"):
    """Logged before the tool is entered, with the terms that it runs under."""

    holder: str = ""
    key: str = ""
    lag: float = 0
    keyed: bool = False
    key_seconds: float | None = None
    saved: Stored | None = None


class UndoAttempted(Attempted, kind="undo_attempted"):
    pass


class Called(EffectContent, kind="called", on_branch=True):
    tool: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    call_id: str | None = None
    asked: str | None = None
    """With a call id: a digest of the arguments as given, if validation changed them."""
    key: str = ""
    undo_key: str = ""
    targets: tuple[str, ...] = ()
    scope: str | None = None
    """What the repeat guard takes as the target of a tool that declares none."""
    locks: tuple[str, ...] = ()
    outbox: bool = False
    approval: bool = False
    undoable: bool = False
    once: bool | Literal["ledger"] = False
    again: bool = False
    redacted: bool = False
    """The tool got other arguments than these."""
    first: Attempted | None = None
    """A call that is sent at once logs its first attempt in the same event."""


class Verdict(EffectContent):
    """Evidence about one attempt, be it of the effect or of its undo."""

    source: Literal["tool", "check", "person", "takeover"] = "tool"
    error: str | None = None
    evidence: str | None = None
    targets: tuple[str, ...] = ()
    after: float = 0
    """Seconds for which the destination asked to be left alone."""

    @property
    def detail(self) -> str | None:
        said = self.evidence or self.error
        return said if self.source == "tool" else ": ".join(filter(None, [self.source, said]))


class Happened(Verdict, kind="happened"):
    result: Stored | None = None


class PartlyHappened(Happened, kind="partly_happened"):
    pass


class NothingHappened(Verdict, kind="nothing_happened"):
    retry: bool = False
    final: bool = False


class Doubted(Verdict, kind="doubted"):
    lingering: bool = False
    """The call was cancelled, but its thread runs on and will report."""


class Explained(EffectContent):
    reason: str = ""

    @property
    def detail(self) -> str | None:
        return self.reason or None


class Committed(Explained, kind="committed"):
    pass


class PrepareFailed(Explained, kind="prepare_failed"):
    pass


class Stalled(Explained, kind="stalled"):
    """There is work to do on the effect, and this process lacks the means."""


class Duplicated(Explained, kind="duplicated"):
    twin: str | None = None
    """The effect that repeated this one, or None if two of its own attempts landed."""


class EffectErased(EffectContent, kind="effect_erased"):
    """Some of its events were erased. This restates what decisions about it rest on.

    The fields are those of its `Record`.
    """

    call: Called | None = None
    """The outline of the call, if that was erased."""
    targets: tuple[str, ...] = ()
    anywhere: bool = False
    erased: bool = False
    stranded: bool = False
    acknowledged: bool = False
    delivery: bool = False
    transient: bool = False
    not_before: int = 0
    key_spent: bool = False
    unheard: bool = False
    doubts: tuple[int, ...] = ()
    """The attempts of which nothing is known."""
    closed: tuple[int, ...] = ()
    """The attempts that a final refusal covers."""


class Abandoned(EffectContent, kind="abandoned"):
    pass


class Kept(EffectContent, kind="kept", on_branch=True):
    """The effect joins this branch, and brings its call id."""

    call_id: str | None = None


class UndoRequested(Explained, kind="undo_requested"):
    pass


class Approved(Explained, kind="approved"):
    pass


class Rejected(Explained, kind="rejected"):
    pass


class Retried(Explained, kind="retried"):
    pass


class Discarded(Explained, kind="discarded"):
    pass


class Acknowledged(Explained, kind="acknowledged"):
    pass


class Told(EffectContent, kind="told"):
    """The caller now knows of the effect: by a replay, a refusal or an adapter's hand-over."""


class Missed(EffectContent, kind="missed"):
    """The call was interrupted, so its caller never got the outcome."""
