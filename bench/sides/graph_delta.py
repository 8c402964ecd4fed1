"""LangGraph's own savers with a `DeltaChannel`. An append is a step, so it includes the runtime.

The graph streams without a break and is never loaded between steps. It is given plain dicts, which
this channel turns into message objects. A fork is `update_state` at an old checkpoint, and then
`get_state`.
"""

from collections import deque
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from bench.measure import Message
from bench.sides import Side, each

THREAD: Any = {"configurable": {"thread_id": "bench"}, "recursion_limit": 10**6}


def extend(messages: list[Message], writes: Sequence[list[Message]]) -> list[Message]:
    return messages + [message for write in writes for message in write]


class State(TypedDict):
    messages: Annotated[list[Message], DeltaChannel(extend)]


class Store(Side):
    state: Any = State

    def open(self) -> None:
        kind: Any = SqliteSaver if self.file else PostgresSaver
        self.saver = self.closing.enter_context(kind.from_conn_string(self.file or self.url))
        graph = StateGraph(self.state)
        graph.add_node("talk", lambda _: {"messages": self.coming.popleft()})
        graph.add_edge(START, "talk")
        graph.add_conditional_edges("talk", lambda _: END if self.ending else "talk")
        self.graph = graph.compile(self.saver)

    def create(self) -> None:
        self.saver.setup()
        self.coming = deque[Sequence[Message]]()
        self.ending, self.length = False, 0
        self.checkpoints: dict[int, Any] = {}
        # Each checkpoint is streamed once it is saved, and before the next step begins.
        self.steps = self.graph.stream(
            {"messages": []}, THREAD, durability="sync", stream_mode="checkpoints"
        )
        for _ in ("input", "start"):
            next(self.steps)
        self.closing.callback(self.finish)

    def finish(self) -> None:
        self.ending = True
        self.step([])
        assert not list(self.steps)

    def step(self, messages: Sequence[Message]) -> None:
        self.coming.append(messages)
        self.length += len(messages)
        self.checkpoints[self.length] = next(self.steps)["config"]

    def append(self, messages: Sequence[Message]) -> float:
        return each(lambda message: self.step([message]), messages)

    def read(self, config: Any = None) -> list[Any]:
        messages: list[Any] = self.graph.get_state(config or THREAD).values["messages"]
        return messages

    def fork(self, keep: int) -> list[Any]:
        return self.read(self.graph.update_state(self.checkpoints[keep], {"messages": []}, "talk"))
