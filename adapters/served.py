"""The destination of a framework's tool that an MCP server serves.

Its declaration is registered before any agent exists, so it learns the server when an agent turns
out to have the tool. Until then it has no destination, and the server's effects wait.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ledger.adapters.bridge.declared import Declared
from ledger.adapters.upstream import Upstream, places_among

_CALLING = ContextVar[tuple[Declared, str | None] | None]("ledger_calling", default=None)


def server_at(parameters: Any) -> str | None:
    """The destination for a client's parameters: a `url`, or a `command` with its `args`."""
    given = parameters if isinstance(parameters, Mapping) else getattr(parameters, "__dict__", {})
    if url := given.get("url"):
        return Upstream([str(url)]).destination
    if not (command := given.get("command")):
        return None
    words, env = [command, *(given.get("args") or ())], given.get("env") or {}
    return Upstream(
        [*map(os.fspath, words)], env, located_by=places_among(env), cwd=given.get("cwd")
    ).destination


class _Servers:
    """A tool's destination function. Agents of one process may each have a server of their own."""

    def __init__(self, tool: Declared) -> None:
        self._tool = tool
        self._of_run: dict[str, str] = {}
        self._latest = ""

    def note(self, run: str, server: str) -> None:
        self._of_run[run] = self._latest = server
        for each in [*self._of_run]:
            if each != run and each not in self._tool._senders:
                self._of_run.pop(each, None)

    def __call__(self, deps: object, run: str) -> str:
        if (call := _CALLING.get()) and call[0] is self._tool and call[1]:
            return call[1]
        return self._of_run.get(run, self._latest)


def note_server(tool: Declared, run: str, server: str | None) -> None:
    """The run's agent has the tool from this server. A declared `destination=` overrides that."""
    if server is not None and tool.destination is None:
        tool.destination = _Servers(tool)
    if server is not None and isinstance(tool.destination, _Servers):
        tool.destination.note(run, server)


@contextmanager
def calling(tool: Declared, server: str | None) -> Iterator[None]:
    """Surrounds a call that goes to this server."""
    token = _CALLING.set((tool, server))
    try:
        yield
    finally:
        _CALLING.reset(token)
