"""All that this adapter uses of LangGraph beyond its public interface, checked on import."""

import asyncio
import inspect
import re
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from ledger.extras import private_names, require

require("langgraph.graph", "langgraph")
require("langchain.agents", "langgraph")

with private_names("langgraph", oldest="1.3", newest="1.3"):
    from langchain.agents import create_agent
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import ToolCall
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool
    from langgraph._internal import _constants
    from langgraph.prebuilt import ToolNode, ToolRuntime
    from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop

    CONFIG_KEY_CHECKPOINT_MAP = _constants.CONFIG_KEY_CHECKPOINT_MAP
    CONFIG_KEY_DURABILITY = _constants.CONFIG_KEY_DURABILITY
    ERROR = _constants.ERROR
    NO_WRITES = _constants.NO_WRITES
    RESUME = _constants.RESUME
    TASKS = _constants.TASKS
    _CHECKPOINTER = _constants.CONFIG_KEY_CHECKPOINTER
    _RUNTIME = _constants.CONFIG_KEY_RUNTIME
    _inject = ToolNode._inject_tool_args
    _ENTRIES = (SyncPregelLoop.__enter__.__code__, AsyncPregelLoop.__aenter__.__code__)

HOOK = re.compile(r"[^ ,]+\.(before|after)_(agent|model)$")
"""How `create_agent` names the node of a middleware's hook."""

_MAX_WRAPPERS = 10


def leads_to_another_middleware(handler: object) -> bool:
    """The last middleware gets the tool node's own handler. `create_agent` makes the others'."""
    return getattr(handler, "__module__", None) == create_agent.__module__


def with_injected(tool: BaseTool, call: ToolCall, runtime: ToolRuntime[Any, Any]) -> ToolCall:
    """The call, with the state, store and runtime that its tool asks for."""
    return _inject(ToolNode([tool]), call, runtime, tool)


def detached(config: RunnableConfig) -> RunnableConfig:
    """A step's config, without its ties to a loop, a stream and a trace that may have ended.

    A graph that runs under it saves nothing, or it would take the thread's checkpoints for its own.
    """
    given = config.get("configurable", {})
    ties = ("__pregel_", "checkpoint_id", "checkpoint_map", "checkpoint_ns")
    kept = {key: each for key, each in given.items() if not key.startswith(ties)}
    kept |= {"checkpoint_ns": "", _CHECKPOINTER: None}
    if runtime := given.get(_RUNTIME):
        kept[_RUNTIME] = runtime.override(stream_writer=lambda _: None)
    return {**config, "callbacks": [], "configurable": kept}


class Invocation:
    """One `invoke` or `stream` of a graph.

    LangGraph tells a checkpointer neither that one begins, nor that it ends. But its loop reads a
    checkpoint as it is entered, so the loop is then on the stack, and can be asked to tell us.
    """

    def __init__(self, entry: FrameType) -> None:
        self._loop = weakref.ref(entry.f_locals["self"])
        self._stream = entry.f_back
        self._reader = _reader()
        self._last_save: Any = None
        self.ended_at: float | None = None

    @classmethod
    def beginning(cls) -> "Invocation | None":
        """The invocation that is calling the saver as it begins. Other readers get None."""
        frame = inspect.currentframe()
        for _ in range(_MAX_WRAPPERS):
            if (frame := frame and frame.f_back) and frame.f_code in _ENTRIES:
                return cls(frame)
        return None

    def watch(self) -> None:
        loop = self._loop()
        assert loop is not None
        loop.stack.callback(self.end)  # The first in, so it runs after the loop's last save.
        # A loop that raises while it is being entered never unwinds its stack.
        loop.manager.handlers = [*loop.manager.handlers, _OnError(self.end)]

    def end(self) -> None:
        """This takes no lock, since the garbage collector may be closing a stream."""
        if self.ended_at is None:
            self._last_save = getattr(self._loop(), "_put_checkpoint_fut", None)
            self._stream, self.ended_at = None, time.monotonic()

    @property
    def is_over(self) -> bool:
        """A loop that is cancelled twice does not wait for its saves."""
        return self.ended_at is not None and (not self._last_save or self._last_save.done())

    def is_same_as(self, other: "Invocation | None") -> bool:
        return other is not None and other._loop() is self._loop()

    def is_left_unread_for(self, other: "Invocation") -> bool:
        """Whether it is suspended at a chunk, and its own reader has gone on to begin the other."""
        stream = self._stream
        return self._reader == other._reader and stream is not None and stream.f_back is None


def _reader() -> object:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return weakref.ref(task or threading.current_thread())


class _OnError(BaseCallbackHandler):
    run_inline = True

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def on_chain_error(self, error: BaseException, **details: Any) -> None:
        self._then()
