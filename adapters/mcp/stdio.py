"""The proxy on this process's standard input and output."""

import asyncio
import signal
import sys
import threading
from contextlib import suppress
from typing import TextIO

import anyio
from mcp import stdio_server

from ledger import Ledger
from ledger.adapters.mcp.policy import Policy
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


async def serve(db: str, run: str, policy: Policy, command: list[str]) -> None:
    # A file of its own: Python cannot exit while a thread is reading sys.stdin.
    stdin = _Input(open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
    failure = None
    async with Ledger(db) as ledger, stdio_server(stdin) as (source, sink):
        serving = asyncio.create_task(
            Proxy(ledger, run, policy, command, Peer(source, sink)).serve()
        )
        with suppress(NotImplementedError):  # Windows has no such signal.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
        try:
            await serving
        except BaseException as error:
            failure = error  # Raised in here, it would come out wrapped in a group.
        stdin.end()
        await sink.aclose()
        async for _ in source:
            pass
        if failure is not None:
            await ledger.__aexit__(type(failure), failure, None)
    if failure is not None and not isinstance(failure, asyncio.CancelledError):
        raise failure
