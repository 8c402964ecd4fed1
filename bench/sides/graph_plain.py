"""LangGraph's own savers with a plain list, which every step stores whole.

10,000 steps would write 50 GB. So each turn adds most of its messages in one step that is not
timed, and the rest in a step each. Its size on disk would then mean nothing, and is not shown.
"""

import operator
from collections.abc import Sequence
from typing import Annotated, TypedDict

from bench.measure import Message
from bench.sides import graph_delta


class State(TypedDict):
    messages: Annotated[list[Message], operator.add]


class Store(graph_delta.Store):
    state = State

    def append(self, messages: Sequence[Message]) -> float:
        self.step(messages[:-1])
        return super().append(messages[-1:])
