"""A LangGraph thread's messages and state, read from its log alone. LangGraph need not be here."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ledger import Event
from ledger.adapters.views.packed import Values

PREFIX = "ledger.langgraph."
VALUE, ITEMS, SAVED, WROTE = (PREFIX + each for each in ("value", "items", "saved", "wrote"))

_REMOVE_ALL = "__remove_all__"
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_ROLES |= {"AIMessageChunk": "assistant", "function": "tool", "chat": "user"}
_WIRING = ("branch:", "start:", "join:", "__pregel", "__no_writes__", "__interrupt__")
"""The channels that only say which node runs next."""


class Message(NamedTuple):
    """`data` is a chat message. It is None if it was erased, and then it may have no `offset`."""

    offset: int | None
    id: str | None
    data: Any


class Update(NamedTuple):
    """What a node wrote to the state, apart from messages."""

    node: str
    values: dict[str, Any]


@dataclass
class _Thread:
    """Deleting a thread starts another in the same run."""

    start: int
    values: Values = field(default_factory=Values)
    steps: list[Event] = field(default_factory=list)
    """Its checkpoints and writes."""
    saved: dict[str, Event] = field(default_factory=dict)
    writes: defaultdict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))

    @cached_property
    def channel(self) -> str:
        """The one that holds the conversation."""
        pairs = (each for step in self.steps[::-1] for each in _refs(step))
        firsts = {name: ref for name, ref in pairs if ref not in (None, [])}
        for name in () if "messages" in firsts else firsts:
            if not name.startswith((*_WIRING, "__start__")):
                match self.values.load(self.values.members(firsts[name])[:1]):
                    case [dict(first)] | [[dict(first), *_]] if _is_langchains(first):
                        return name
        return "messages"

    def messages(self, numbers: Iterable[int]) -> Iterator[Message]:
        for number in numbers:
            offset, value = self.values.offset_of(number), self.values.load(number)
            if offset is None:
                yield Message(None, None, None)
                continue
            if isinstance(value, dict) and "__overwrite__" in value:
                yield Message(offset, _REMOVE_ALL, {"remove": True})
                value = value["__overwrite__"]
            is_several = isinstance(value, list) and not all(isinstance(e, str) for e in value[:1])
            yield from (_message(offset, each) for each in (value if is_several else [value]))

    def history(self, saved: Event, channel: str) -> list[Any]:
        """A channel's last stored value, then its writes since. A `DeltaChannel` has many."""
        refs: list[Any] = []
        while channel not in saved.content["channels"]:
            if (parent := self.saved.get(saved.content["parent"])) is None:
                return refs[::-1]
            refs += self.written(saved := parent, channel)[::-1]
        return [saved.content["channels"][channel], *refs[::-1]]

    def written(self, saved: Event, channel: str, until: float = float("inf")) -> list[Any]:
        writes = (each for each in self.writes[saved.content["id"]] if each.offset <= until)
        in_order = sorted(writes, key=lambda each: each.content["path"])
        return [ref for each in in_order for name, ref in _refs(each) if name == channel]

    def conversation(self, saved: Event, until: int) -> list[Message]:
        """As `add_messages` would leave it, with the writes that wait for the next checkpoint."""
        found: dict[object, Message] = {}
        refs = [*self.history(saved, self.channel), *self.written(saved, self.channel, until)]
        for each in self.messages(n for e in refs if e is not None for n in self.values.members(e)):
            if each.id == _REMOVE_ALL:
                found.clear()
            elif _is_removal(each):
                found.pop(each.id, None)
            else:
                found[each.id or object()] = each
        return list(found.values())


class Graph:
    """It takes a run's events in order, and is asked only after the last."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._threads = [_Thread(0)]
        self._value_offsets: set[int] = set()
        self._backtracks: list[tuple[int, int]] = []
        self._last = 0
        for each in events:
            self.add(each)

    def __bool__(self) -> bool:
        return any(each.steps for each in self._threads)

    def add(self, event: Event) -> None:
        thread, self._last = self._threads[-1], event.offset
        if event.kind == PREFIX + "cleared":
            self._threads.append(_Thread(event.offset))
        elif event.kind == "backtracked":
            self._backtracks.append((event.offset, event.parent or 0))
        elif event.erased:
            pass
        elif event.kind in (VALUE, ITEMS):
            thread.values.add(event)
            self._value_offsets.add(event.offset)
        elif event.kind == SAVED:
            thread.steps.append(event)
            thread.saved[event.content["id"]] = event
        elif event.kind == WROTE:
            thread.steps.append(event)
            thread.writes[event.content["id"]].append(event)

    def messages(self, offset: int) -> list[Message]:
        """The graph's at that offset. If a subgraph is at work, its new messages follow."""
        thread, points, until = self._locate(offset)
        found: list[Message] = []
        for saved in points:
            known = {each.id or each.offset for each in found}
            found += [
                e for e in thread.conversation(saved, until) if (e.id or e.offset) not in known
            ]
        return found

    def values(self, offset: int) -> dict[str, Any]:
        """The rest of the state. A subgraph's names start with its own."""
        (thread, points, _), found = self._locate(offset), {}
        for saved in points:
            space = "".join(f"{e.partition(':')[0]}/" for e in saved.content["ns"].split("|") if e)
            for name, ref in _refs(saved):
                if name != thread.channel and not name.startswith(_WIRING):
                    found[space + name] = thread.values.load(ref)
            for name in saved.content["metadata"].get("counters_since_delta_snapshot") or ():
                if name != thread.channel and name not in saved.content["channels"]:
                    changes = [*map(thread.values.load, thread.history(saved, name))]
                    found |= {f"{space}{name} (its writes, in order)": changes} if changes else {}
        return found

    def interrupts(self) -> dict[str, Any]:
        """What the graph waits at, by id. Those of a subgraph are repeated by its node."""
        thread = self._threads[-1]
        last = max((e.content["id"] for e in thread.steps if not e.content["ns"]), default="")
        by_task: dict[str, Any] = {}
        for event in thread.writes.get(last, ()):
            by_task[event.content["task"]] = dict(_refs(event)).get("__interrupt__")
        raised = (thread.values.load(ref) for ref in by_task.values())
        each_one = (e for one in raised for e in (one if isinstance(one, list) else [one]))
        return {e["id"]: e.get("value") for e in each_one if isinstance(e, dict) and "id" in e}

    def value_of(self, event: Event) -> Any:
        """What a `VALUE` event holds."""
        return self._thread_at(event.offset).values.load(event.content["number"])

    def new_messages(self) -> Iterator[tuple[Message, bool]]:
        """Each message once, though it is stored in several forms, and if it was abandoned.

        They come in the graph's order. LangGraph saves in the background, so the log's may differ.
        """
        for thread, following in zip(self._threads, [*self._threads[1:], None], strict=True):
            final = self.messages(following.start - 1 if following else self._last)
            kept = {key for each in final for key in (each.id, repr(each.data))}
            numbers, said, unnamed = set[int](), set[object](), list[str]()
            steps = sorted(thread.steps, key=lambda e: (e.content["id"], e.kind == WROTE))
            refs = (r for step in steps for n, r in _refs(step) if n == thread.channel)
            new = (n for e in refs if e is not None for n in thread.values.new_members(e, numbers))
            for each in thread.messages(new):
                if each.offset is None or _is_removal(each) or (each.id, repr(each.data)) in said:
                    continue
                said.add((each.id, text := repr(each.data)))
                if each.id and text in unnamed:  # It has been given an id since it was written.
                    unnamed.remove(text)
                    continue
                unnamed += [] if each.id else [text]
                is_gone = (each.id or text) not in kept
                yield each, is_gone and self._is_behind_a_backtrack(each.offset)

    def updates(self) -> Iterator[tuple[int, Update]]:
        for thread in self._threads:
            for event in (each for each in thread.steps if each.kind == WROTE):
                own = (e for e in _refs(event) if not e[0].startswith(_WIRING))
                values = {name: thread.values.load(r) for name, r in own if name != thread.channel}
                if values:
                    yield event.offset, Update(_node_of(event), values)

    def _is_behind_a_backtrack(self, offset: int) -> bool:
        return any(target < offset < at for at, target in self._backtracks)

    def _thread_at(self, offset: int) -> _Thread:
        return self._threads[bisect_right(self._threads, offset, key=lambda each: each.start) - 1]

    def _locate(self, offset: int) -> tuple[_Thread, list[Event], int]:
        """The checkpoints that hold there, outermost first, and the offset of the last write."""
        thread = self._thread_at(offset)
        # The end of the log stands for now, even if its last event is an earlier step's late write.
        offset += offset == self._last
        index = bisect_left(thread.steps, offset, key=lambda each: each.offset)
        here = next(iter(thread.steps[index : index + 1]), None)
        # A value is logged just before the step that it is for.
        if here and (here.offset == offset or offset in self._value_offsets):
            id, offset = here.content["id"], here.offset
            if here.kind == WROTE:  # Only the next checkpoint has what the reducers made of it.
                after = [e for e in thread.saved.values() if e.content["parent"] == id]
                after = [e for e in after if e.content["metadata"].get("source") == "loop"]
                if next_one := min(after, key=lambda e: abs(e.offset - offset), default=None):
                    id, offset = next_one.content["id"], -1
        else:  # Ids rise with time, while a checkpoint may be saved after the writes under it.
            ids = (each.content["id"] for each in thread.steps[:index])
            id = max((each for each in ids if each in thread.saved), default=None)
        if (saved := thread.saved.get(id)) is None:
            return thread, [], offset
        parents = saved.content["metadata"].get("parents") or {}
        outer = (thread.saved.get(parents[ns]) for ns in sorted(parents, key=len))
        return thread, [*filter(None, outer), saved], offset


def _refs(step: Event) -> Iterable[tuple[str, Any]]:
    if step.kind == WROTE:
        return [(channel, ref) for _, channel, ref in step.content["writes"]]
    channels: dict[str, Any] = step.content["channels"]
    return channels.items()


def _node_of(wrote: Event) -> str:
    kind, _, name = wrote.content["path"].partition(", ")
    return "task" if "push" in kind else "input" if name in ("", "__start__") else str(name)


def _is_langchains(data: dict[str, Any]) -> bool:
    return "content" in data and str(data.get("type")) in _ROLES


def _is_removal(message: Message) -> bool:
    return bool(message.data == {"remove": True})


def _message(offset: int, data: Any) -> Message:
    match data:
        case {"type": "remove", "id": str(id)}:
            return Message(offset, id, {"remove": True})
        case str(text):
            return Message(offset, None, {"role": "user", "content": text})
        case [str(role), content]:
            return Message(offset, None, {"role": _ROLES.get(role, role), "content": content})
        case {"content": content} if data.get("role") or _is_langchains(data):
            role = str(data.get("role") or data["type"])
            listed = (data.get(each) for each in ("tool_calls", "invalid_tool_calls"))
            calls = [call for each in listed if isinstance(each, list) for call in each]
            if calls and isinstance(content, list):  # Some providers repeat them among the blocks.
                content = [e for e in content if not _is_a_call(e)]
            said = {"role": _ROLES.get(role, role), "content": content}
            said |= {"tool_calls": [*map(_call, calls)]} if calls else {}
            return Message(offset, str(data.get("id") or "") or None, said)
    return Message(offset, None, data)


def _is_a_call(block: Any) -> bool:
    calling = ("tool_use", "tool_call", "function_call")
    return isinstance(block, dict) and block.get("type") in calling


def _call(call: Any) -> Any:
    match call:
        case {"name": name, "args": args}:
            return {"id": call.get("id"), "name": name, "arguments": args}
    return call
