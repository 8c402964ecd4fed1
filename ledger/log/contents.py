"""The content of each kind of event that the ledger itself logs. This is the stored format.

Fields at their default are left out of the JSON, so a default is part of the format too.
Every field has one, which lets an erased event be read as an empty event of its kind.

Each kind has its own version. A released version is never edited: to change a kind, raise its
`version`, and convert older data in `upcast` unless the new fields' defaults are right for it.
"""

import json
from dataclasses import field
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ledger.log.codec import loads
from ledger.log.events import Entry, damaged
from ledger.log.fields import StoredModel, erased, public, redacted, revealing

if TYPE_CHECKING:
    from pydantic import TypeAdapter

APPENDED, APPENDED_VERSION = "appended", 1
"""The kind of a message. Its content is the message itself, so it needs no model."""

_MODELS: dict[str, type["Content"]] = {}


class Stored(StoredModel):
    """A result or saved value: in place if it is short, in a blob of JSON if it is long."""

    value: Any = erased(default=None)
    blob: str | None = revealing(default=None)


class Content(StoredModel):
    kind: ClassVar[str]
    version: ClassVar[int]
    on_branch: ClassVar[bool]

    sources: tuple[tuple[int, int], ...] = ()
    """The (run, offset) of each event this one copies from, for erasure to follow."""
    blobs: tuple[str, ...] = revealing(default=())
    """The blobs that were stored with this event."""

    def __init_subclass__(
        cls, kind: str | None = None, version: int = 1, on_branch: bool = False
    ) -> None:
        super().__init_subclass__()
        if kind:
            cls.kind, cls.version, cls.on_branch = kind, version, on_branch
            _MODELS[kind] = cls

    @classmethod
    def upcast(cls, version: int, data: dict[str, Any]) -> dict[str, Any]:
        """Turn the data of `version` into that of the next. It is called once for each step."""
        return data

    def encode(self) -> str:
        return _dumps(self.given())


_dumps = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, check_circular=False, default=StoredModel.given
).encode


@cache
def _validator(kind: str) -> "TypeAdapter[Content]":
    from pydantic import TypeAdapter

    return TypeAdapter(_MODELS[kind])


def decode(entry: Entry) -> Content | None:
    """The entry's content, or None for a message and for what this release does not know."""
    if (model := _MODELS.get(entry.kind)) is None or entry.version > model.version:
        return None
    try:
        data = loads(entry.content or "{}")
        for version in range(entry.version, model.version):
            data = model.upcast(version, data)
        return _validator(entry.kind).validate_python(data)
    except (ValueError, TypeError):
        raise damaged(f"at offset {entry.offset}") from None


# The run and its writers.


class Started(Content, kind="started", on_branch=True):
    name: str | None = erased(default=None)
    tags: dict[str, str] = erased(default={})


class Tagged(Content, kind="tagged", version=2):
    name: str | None = erased(default=None)
    """Said again, after an erasure of something else took the event that held it."""
    tags: dict[str, str] = erased(default={})
    lost: tuple[str, ...] = erased(default=())
    """The tags whose values were erased. No older value takes their place."""
    stripped: bool = False
    """The run has lost its name, or a tag that cannot even be named."""


class Opened(Content, kind="opened"):
    """A new writer takes the run. From here on, the one before it is fenced."""

    holder: str = ""
    takeover: bool = False
    reason: str = redacted(default="")
    """Why a person took the role."""


class Closed(Content, kind="closed"):
    exception: str | None = None


class Held(Content, kind="held"):
    reason: str = redacted(default="")


class Released(Content, kind="released"):
    reason: str = redacted(default="")


class Erased(Content, kind="erased", version=2):
    """The contents of earlier events were erased. Whoever has read them reads again."""

    total: int = 0
    """How many of the run's events are erased by now."""
    unset: tuple[tuple[int, int], ...] = ()
    """The offset of each erased value so far that replaced another, with one that has its key."""
    reason: str = redacted(default="")


class Questioned(Content, kind="questioned"):
    """The run waits for a person's answer, until the question is closed or the run backtracks."""

    text: str = redacted(default="")
    id: str | None = None
    """What an answer names it by, if its asker has such a thing."""


class QuestionAlerted(Content, kind="question_alerted"):
    pass


class QuestionClosed(Content, kind="question_closed"):
    pass


class Noted(Content, kind="noted"):
    text: str = redacted(default="")


# The branch.


class ValueSet(Content, kind="value_set", on_branch=True):
    key: str | None = erased(default=None)
    value: Any = redacted(default=None)


class ValueUnset(ValueSet, kind="value_unset", on_branch=True):
    """A fork's value was erased, and no older one may take its place.

    Off the branch, it stands in for that value's event, which is its parent. An adoption logs it
    on the branch.
    """


class Checkpointed(Content, kind="checkpointed", on_branch=True):
    label: str | None = erased(default=None)


class BarrierSet(Checkpointed, kind="barrier_set", on_branch=True):
    """A kind of its own, so that the barrier outlives the erasure of its label."""


class Rewritten(Content, kind="rewritten", version=2, on_branch=True):
    messages: list[Any] = redacted(default=[])
    """Those that the context did not have before."""
    spans: tuple[tuple[tuple[int, int], tuple[int, int]], ...] | None = None
    """The new context, as `rewrites.py` explains. Without them, it is just `messages`."""
    kept: int = 0
    """How many earlier messages they name."""
    lost: tuple[int, ...] = ()
    """The indexes that `messages` pass over, since an erasure took what was there."""
    origins: tuple[tuple[int, int], ...] = ()
    """The (run, offset) of each event that one of its `messages` is a copy of."""


class RewriteRemains(Rewritten, kind="rewrite_remains", version=2):
    """What an erasure has left of the rewrite that is its parent. It has that kind's versions."""

    messages: list[Any] = erased(default=[])
    """They have been redacted once."""


class Backtracked(Content, kind="backtracked", on_branch=True):
    """Its parent is the target, and `left` is the head that it abandoned."""

    left: int | None = None
    label: str | None = erased(default=None)
    reason: str = redacted(default="")


class Notified(Content, kind="notified", on_branch=True):
    """A notice for the model, with what it told: each effect's (status, flagged)."""

    text: str = redacted(default="")
    effects: dict[str, tuple[str, bool]] = field(default_factory=dict)
    backtracks: tuple[int, ...] = ()


class Answered(Content, kind="answered", on_branch=True):
    """A call that made no effect: a read, a refusal, or one that could not be made."""

    tool: str = erased(default="")
    args: Any = erased(default=None)
    call_id: str | None = erased(default=None)
    asked: str | None = revealing(default=None)
    status: str = "failed"
    result: Stored | None = erased(default=None)
    error: str | None = redacted(default=None)
    transient: bool = False
    earlier: tuple[int, str] | None = None
    """The (run, effect) that caused a refusal."""


# Child runs. These hold nothing but ids, so they never need erasing.


class ChildStarted(Content, kind="child_started", on_branch=True):
    run: int = 0


class ChildAbandoned(Content, kind="child_abandoned"):
    """A backtrack here abandoned that run, a child or a later descendant."""

    run: int = 0


class AbandonedByParent(Content, kind="run_abandoned"):
    """Logged in a child run when its parent backtracks past its start."""


class Tied(Content, kind="tied", version=2):
    """This run is a child at that (run, offset). If abandoned, it is tied again to start over."""

    parent: tuple[int, int] | None = None
    root: int | None = None
    """The eldest run of the family."""
    rootless: bool = False
    """It was logged by version 1, which does not name the root."""
    forks: tuple[tuple[int, int], ...] = ()
    """The forks that it is or lies within, outermost first: each one's run and offset of tying."""
    fork_at: int | None = None
    """If it is a fork: the offset of the parent's state that it starts with."""
    is_from_earlier: bool = False
    """That was not the parent's head."""

    @classmethod
    def upcast(cls, version: int, data: dict[str, Any]) -> dict[str, Any]:
        return {**data, "rootless": True}


class Copied(Content, kind="copied"):
    """For erasure to follow: each copied event's run, its offset there, and its offset here."""

    events: tuple[tuple[int, int, int], ...] = ()


class Adopted(Content, kind="adopted", on_branch=True):
    """The events before this one came from that fork, or from its subagents."""

    run: int = 0
    effects: tuple[str, ...] = ()
    displaced: tuple[str, ...] = ()
    """The effects that are undone and redone, so that a loser's under them can be undone."""


class Dropped(Content, kind="dropped", on_branch=True):
    """That fork lost, and was abandoned."""

    run: int = 0


# How far an alternative of `explore` has got, in its fork.


class Began(Content, kind="began"):
    pass


class Finished(Content, kind="finished"):
    value: Stored | None = erased(default=None)


class Judged(Content, kind="judged"):
    score: float | None = None
    error: str | None = redacted(default=None)
    """Why it is ruled out."""


# Effects. The header names the effect, the attempt and the resulting status.


class EffectContent(Content):
    heard: bool = False
    """Logged by the call itself, whose caller gets the news as its outcome."""

    @property
    def detail(self) -> str | None:
        """A line for the effect's history."""
        return None


class Attempted(EffectContent, kind="attempted", version=2):
    """Logged before the tool is entered, with the terms that it runs under."""

    holder: str = ""
    key: str = revealing(default="")
    lag: float = 0
    keyed: bool = False
    key_seconds: float | None = None
    saved: Stored | None = erased(default=None)
    turn: int = 0
    """Orders it among other runs' attempts on its targets: its time, or just after the last."""
    destination: str | None = public(default=None)
    """Where its tool acted, if the call does not say."""


class UndoAttempted(Attempted, kind="undo_attempted", version=2):
    pass


class Called(EffectContent, kind="called", version=2, on_branch=True):
    tool: str = ""
    destination: str | None = public(default=None)
    args: dict[str, Any] = erased(default={})
    call_id: str | None = erased(default=None)
    asked: str | None = revealing(default=None)
    """With a call id: a digest of the arguments as given, if validation changed them."""
    key: str = revealing(default="")
    undo_key: str = revealing(default="")
    targets: tuple[str, ...] = erased(default=())
    blurred: tuple[str, ...] = erased(default=())
    """Those of the targets that redaction has changed."""
    scope: str | None = revealing(default=None)
    """What the repeat guard takes as the target of a tool that declares none."""
    locks: tuple[str, ...] = erased(default=())
    outbox: bool = False
    approval: bool = False
    undoable: bool = False
    once: bool | Literal["ledger"] = False
    again: bool = False
    redacted: bool = False
    """The tool got other arguments than these."""
    redoes: str | None = None
    """The undone or discarded effect that this one makes again."""
    origin: int | None = None
    """The run that has the effect which it redoes. With no `redoes`, that is the fork in whose copy
    this very effect was first made."""
    in_part: bool = False
    """In the fork that it is carried from, only part of it happened."""
    forked_in: int | None = None
    """If it was made in a fork: the run at the top of the family."""
    apart: str | None = revealing(default=None)
    """In a fork: what its undo tells it from a sibling's by."""
    is_private: bool = False
    """It acts on a fork's own copy."""
    order: Literal["unknown", "named", "line"] = "unknown"
    """What it waits for as a delivery: `after` and all that was unsettled, or `after` alone.

    In version 1, which has no `after`, it also waits in line behind every earlier delivery.
    """
    after: tuple[str, ...] = ()
    inside: tuple[str, ...] = ()
    """The effects whose tools made this call. It does not wait for those."""
    undo_seconds: float | None = None
    first: Attempted | None = None
    """A call that is sent at once logs its first attempt in the same event."""

    @classmethod
    def upcast(cls, version: int, data: dict[str, Any]) -> dict[str, Any]:
        return {**data, "order": "line"}


class Verdict(EffectContent):
    """Evidence about one attempt, be it of the effect or of its undo."""

    source: Literal["tool", "check", "person", "takeover"] = "tool"
    error: str | None = redacted(default=None)
    evidence: str | None = redacted(default=None)
    targets: tuple[str, ...] = erased(default=())
    after: float = 0
    """Seconds for which the destination asked to be left alone."""

    @property
    def detail(self) -> str | None:
        said = self.evidence or self.error
        return said if self.source == "tool" else ": ".join(filter(None, [self.source, said]))


class Happened(Verdict, kind="happened"):
    result: Stored | None = erased(default=None)


class PartlyHappened(Happened, kind="partly_happened"):
    pass


class NothingHappened(Verdict, kind="nothing_happened"):
    retry: bool = False
    final: bool = False


class Doubted(Verdict, kind="doubted", version=2):
    lingering: bool = False
    """The call was cancelled, but its thread runs on and will report."""
    accepted: bool = False
    """The destination has queued it, so no `lag` says how late it may land."""


class Explained(EffectContent):
    reason: str = redacted(default="")

    @property
    def detail(self) -> str | None:
        return self.reason or None


class Committed(Explained, kind="committed", version=2):
    in_line: bool = False
    """Version 1 released it to wait for earlier deliveries, and for nothing else."""

    @classmethod
    def upcast(cls, version: int, data: dict[str, Any]) -> dict[str, Any]:
        return {**data, "in_line": True}


class PrepareFailed(Explained, kind="prepare_failed"):
    pass


class Blocked(EffectContent, kind="blocked"):
    """The delivery is not sent, because a write that it waited for fell short."""

    by: str = ""
    reason: str = ""
    """In the ledger's own words."""

    @property
    def detail(self) -> str | None:
        return self.reason or None


class Resaved(EffectContent, kind="resaved"):
    """What its prepare saved, with what the tool left added."""

    saved: Stored | None = erased(default=None)


class UndoExpired(EffectContent, kind="undo_expired"):
    """Its undo fell due too late, and will not be tried."""


class Stalled(Explained, kind="stalled", version=2):
    """There is work to do on the effect, and this process cannot or must not do it now."""

    other: int | None = None
    """The run that is in its way. Its name is that run's to keep or erase, so it is not copied."""


class Overtaken(EffectContent, kind="overtaken"):
    """Another run's later effect stands on its target, and is about to be erased or purged."""


class Restored(EffectContent, kind="restored"):
    """The store was put back to a backup. What was due then may have been attempted since.

    With an attempt's number it stands for those attempts. With none, the effect was open already.
    """

    cancellations: bool = False
    """Some queued delivery was discarded since, and it may have been this one."""


class Duplicated(Explained, kind="duplicated"):
    twin: str | None = None
    """The effect that repeated this one, or None if two of its own attempts landed."""
    reason: str = ""
    """In the ledger's own words, so the flag outlives any erasure."""


class EffectErased(EffectContent, kind="effect_erased", version=2):
    """Some of its events were erased. This restates what decisions about it rest on.

    The fields are those of its `Record`.
    """

    call: Called | None = None
    """The call without its arguments, if those were erased."""
    targets: tuple[str, ...] = erased(default=())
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
    accepted: tuple[int, ...] = ()
    """The attempts that the destination has queued."""
    turns: tuple[int, ...] = ()
    """The turn of each attempt, if any took one."""


class HandedUp(EffectContent, kind="handed_up"):
    """Its fork was adopted, and the effect goes on in the parent's log."""


class Abandoned(EffectContent, kind="abandoned"):
    pass


class Kept(EffectContent, kind="kept", on_branch=True):
    """The effect joins this branch, and brings its call id."""

    call_id: str | None = erased(default=None)


class UndoRequested(Explained, kind="undo_requested", version=2):
    force: bool = False
    """Even from under another run's later effect."""


class FilesKept(EffectContent, kind="files_kept"):
    """Its undo is to leave these files and folders as they are."""

    names: tuple[str, ...] = erased(default=())


class ChangesListed(EffectContent, kind="changes_listed"):
    """Logged with a verdict on an undo: the (name, action, why) of each thing that it names."""

    changes: tuple[tuple[str, str, str], ...] = erased(default=())


class Relayed(Explained, kind="relayed"):
    """What a person has for the model, with the decision that follows. Its reason is private."""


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


class Alerted(EffectContent, kind="alerted"):
    """`on_attention` has been told of it, with the status in the header."""


class Missed(EffectContent, kind="missed"):
    """The call was interrupted, so its caller never got the outcome."""
