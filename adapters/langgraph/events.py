"""What a thread's run holds. None of it rewinds, since LangGraph lists every branch's checkpoints.

Users' data is in `Value` events alone, once each. The others refer to it by number, so erasing a
value takes it out of every checkpoint and breaks none.
"""

from typing import Any

from ledger import Event, TypedEvent

Ref = int | list[int] | None
"""The number of a `Value` or of an `Items`, the numbers in a short list, or None itself."""


class _OfJson(TypedEvent):
    """Its fields are JSON data already, so it is not read back to see that it would be equal."""

    def to_content(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Value(_OfJson, kind="ledger.langgraph.value", rewinds=False):
    """One serialised object, as `packing` has it, and the long texts that it is first to hold."""

    number: int
    type: str
    tree: Any
    texts: list[str]


class Items(_OfJson, kind="ledger.langgraph.items", rewinds=False):
    """A list, or a dict's keys and values by turns. An item is a number, or a slice of `base`."""

    number: int
    is_dict: bool
    base: int | None
    items: list[int | tuple[int, int]]


class Referring(_OfJson):
    """An event that refers to values by their numbers."""

    numbers: int
    """How many value numbers are in use, so that none is given out again after an erasure."""


class Saved(Referring, kind="ledger.langgraph.saved", version=2, rewinds=False):
    """A checkpoint.

    Attributes:
        copies: The checkpoint that this is a copy of. LangGraph gives a copy that one's parent.
        head: The run's head when it was saved, which is where a backtrack to it goes.
        heard: How many of the branch's notices its messages have been given.
        metadata: LangGraph's own. In version 1, the application's too.
        labels: The application's metadata, which LangGraph takes from the config.
    """

    ns: str
    id: str
    parent: str | None
    copies: str | None
    head: int
    heard: int
    channels: dict[str, Ref]
    rest: dict[str, Any]
    metadata: dict[str, Any]
    labels: Ref = None


class Wrote(Referring, kind="ledger.langgraph.wrote", version=2, rewinds=False):
    """A task's writes under a checkpoint: the index, channel and value of each."""

    ns: str
    id: str
    task: str
    path: str
    writes: list[tuple[int, str, Ref]]
    messages: tuple[tuple[int, str], ...] = ()
    """The number and id of each message. One that is erased still hides those that it replaced."""


class ToolReturned(Referring, kind="ledger.langgraph.returned", rewinds=False):
    """A tool's reply that is more than text, such as a `Command`, kept for a replay of its call."""

    key: str
    reply: Ref
    raised: bool


class ModelCheckpoint(Referring, kind="ledger.langgraph.marked", rewinds=False):
    """A model's checkpoint: the offset of its label, and the messages that go with it."""

    scope: str
    label: str
    cause: str
    offset: int
    messages: Ref
    heard: int


class Rewinding(TypedEvent, kind="ledger.langgraph.rewinding", rewinds=False):
    """A backtrack is due. It is logged first, so that whoever opens the run next can finish it.

    Attributes:
        cause: The checkpoint that was saved with this event, or the model's call.
        left: The run's head before. While that is still the head, the backtrack has not begun.
        within: The subgraph that goes back, whose effects alone are abandoned. "" is the graph.
        at: The checkpoint at which each of these namespaces stands afterwards.
    """

    cause: str
    left: int
    target: int | str
    reason: str
    within: str
    at: dict[str, str]


class Rewound(TypedEvent, kind="ledger.langgraph.rewound", rewinds=False):
    head: int


class Hidden(TypedEvent, kind="ledger.langgraph.hidden", rewinds=False):
    """These checkpoints, by namespace and id, were pruned or deleted."""

    checkpoints: list[tuple[str, str]]


class Cleared(TypedEvent, kind="ledger.langgraph.cleared", rewinds=False):
    """The thread was deleted. It starts again from nothing."""


class Gap(TypedEvent):
    """Stands in the fold for an event of this kind that was erased. It is never logged."""

    of: type[TypedEvent]


STATE_EVENTS = (Value, Items, Saved, Wrote, Hidden)
"""These hold the graph's state. The others concern its effects, or the thread as a whole."""
KINDS: dict[str, type[TypedEvent]] = {
    str(each.__kind__): each
    for each in (*STATE_EVENTS, ToolReturned, ModelCheckpoint, Rewinding, Rewound, Cleared)
}


def decode(event: Event) -> TypedEvent:
    return Gap(of=KINDS[event.kind]) if event.erased else KINDS[event.kind].from_event(event)
