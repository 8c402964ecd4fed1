"""The destination of a framework's tool that an MCP server serves.

Its declaration is registered before any agent exists, so it learns the server when an agent turns
out to have the tool. Until then it has no destination, and the server's effects wait.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cachetools import LRUCache

from ledger import Tool
from ledger.adapters.bridge.declared import Declared

MAX_RUNS = 10_000

_CALLING = ContextVar[tuple[Tool, str | None] | None]("ledger_calling", default=None)


class _Servers:
    """A tool's destination function. Agents of one process may each have a server of their own."""

    def __init__(self, tool: Declared) -> None:
        self._tool = tool
        self._of_run = LRUCache[str, str](MAX_RUNS)
        self._lock = threading.Lock()
        self._latest = ""

    def note(self, run: str, server: str) -> None:
        with self._lock:
            self._of_run[run] = self._latest = server

    def __call__(self, deps: object, run: str) -> str:
        if (call := _CALLING.get()) and call[0] is self._tool and call[1]:
            return call[1]
        with self._lock:
            return self._of_run.get(run, self._latest)


def note_server(tool: Declared, run: str, server: str | None) -> None:
    """Record which server gives the run's agent this tool, unless it declares a `destination=`."""
    if server is not None and tool.destination is None:
        tool.destination = _Servers(tool)
    if server is not None and isinstance(tool.destination, _Servers):
        tool.destination.note(run, server)


@contextmanager
def calling(tool: Tool, server: str | None) -> Iterator[None]:
    """Surrounds a call that goes to this server."""
    token = _CALLING.set((tool, server))
    try:
        yield
    finally:
        _CALLING.reset(token)
