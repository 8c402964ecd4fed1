"""The proxy on this process's standard input and output."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

import anyio
from mcp import stdio_server

from ledger import Ledger
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.proxy import Proxy
from ledger.adapters.mcp.wire import Peer


class _Input(anyio.AsyncFile[str]):
    """Lines that can be given up on. The SDK's reader would keep a failed proxy from exiting
    until the host next spoke."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._lines, self._loop = asyncio.Queue[str](), asyncio.get_running_loop()
        threading.Thread(target=self._pump, name="ledger-stdin", daemon=True).start()

    def _pump(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            try:
                for line in self.wrapped:
                    self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
            finally:
                self._loop.call_soon_threadsafe(self.end)

    def end(self) -> None:
        self._lines.put_nowait("")

    async def readline(self) -> str:
        return await self._lines.get()


async def serve(
    db: str,
    run: str,
    policy: ServerPolicy,
    command: list[str],
    redact: Callable[[str], str] | None,
    destination: str | None,
) -> None:
    # A file of its own: Python cannot exit while a thread is reading sys.stdin.
    stdin = _Input(open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
    with suppress(asyncio.CancelledError):  # A signal to stop is no failure.
        async with Ledger(db, redact=redact) as ledger:
            try:
                async with stdio_server(stdin) as (source, sink):
                    proxy = Proxy(ledger, run, policy, command, Peer(source, sink), destination)
                    serving = asyncio.create_task(proxy.serve())
                    _cancel_on_signals(serving)
                    await asyncio.wait([serving])
                    stdin.end()
                    await sink.aclose()
                    async for _ in source:
                        pass
            except* BrokenPipeError:
                pass  # The host has died. The calls under way may still finish, and be logged.
            await serving  # Inside the transport, its error would come out wrapped in a group.


def _cancel_on_signals(task: asyncio.Task[None]) -> None:
    with suppress(NotImplementedError):  # Windows has no such handlers.
        for each in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(each, task.cancel)
