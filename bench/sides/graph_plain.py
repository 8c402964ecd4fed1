"""LangGraph's own savers with a plain list, which every step stores whole.

10,000 steps would write 50 GB. So it is sampled: messages are saved up and added in one step that
is not timed, and then one more in a step that is. Its size on disk would mean nothing, and is not
shown.
"""

import operator
from collections.abc import Sequence
from typing import Annotated, TypedDict

from bench.measure import Message
from bench.sides import graph_delta

SAMPLE_EVERY = 500


class State(TypedDict):
    messages: Annotated[list[Message], operator.add]


class Store(graph_delta.Store):
    state = State

    def create(self) -> None:
        super().create()
        self.saved_up: list[Message] = []

    def append(self, messages: Sequence[Message]) -> float:
        self.saved_up += messages
        if not self.length or (self.length + len(self.saved_up)) % SAMPLE_EVERY == 0:
            *earlier, last = self.saved_up
            self.step(earlier)
            self.saved_up, self.seconds = [], super().append([last])
        return self.seconds
