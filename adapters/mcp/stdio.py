"""The proxy on this process's standard input and output."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

import anyio.to_thread

from ledger import Ledger
from ledger.adapters.mcp.peer import Peer
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.proxy import GRACE_SECONDS, Proxy


async def serve(
    db: str,
    run: str | None,
    policy: ServerPolicy,
    command: list[str],
    redact: Callable[[str], str] | None,
    destination: str | None,
) -> None:
    output = os.dup(1)
    os.dup2(2, 1)  # Whatever else is printed must not reach the host.
    host = Peer(_read(0), partial(_write, output))
    try:
        with suppress(asyncio.CancelledError):  # A signal to stop is no failure.
            async with Ledger(db, redact=redact) as ledger:
                proxy = Proxy(ledger, run, policy, command, host, destination)
                _cancel_on_signals(serving := asyncio.create_task(proxy.serve()))
                await serving
    finally:
        await host.close(GRACE_SECONDS)


async def _read(file: int) -> AsyncIterator[bytes]:
    chunks, loop = asyncio.Queue[bytes](), asyncio.get_running_loop()

    def pump() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError):
                while chunk := os.read(file, 2**16):
                    loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            loop.call_soon_threadsafe(chunks.put_nowait, b"")

    # A daemon, so that a proxy which has failed can exit before the host next speaks.
    threading.Thread(target=pump, name="ledger-stdin", daemon=True).start()
    while chunk := await chunks.get():
        yield chunk


async def _write(file: int, line: bytes) -> None:
    rest = memoryview(line)
    while rest:
        rest = rest[await anyio.to_thread.run_sync(os.write, file, rest, abandon_on_cancel=True) :]


def _cancel_on_signals(task: asyncio.Task[None]) -> None:
    def cancel() -> None:
        if not task.cancelling():  # A second would cut short the ending of the server.
            task.cancel()

    with suppress(NotImplementedError):  # Windows has no such handlers.
        for each in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(each, cancel)
