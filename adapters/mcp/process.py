"""A server's process, with all that it starts in turn."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import anyio
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.os.win32 import utilities as windows

from ledger.adapters.mcp.peer import Peer

EXIT_SECONDS = 2
"""How long a server has to take its last input, then to exit, and then to heed a signal."""


class ServerProcess:
    def __init__(self, process: Any) -> None:
        self._process = process
        self.peer = Peer(process.stdout, process.stdin.send)

    @classmethod
    async def start(cls, command: Sequence[str], env: dict[str, str]) -> Self:
        if sys.platform == "win32":
            program = windows.get_windows_executable_command(command[0])
            return cls(await windows.create_windows_process(program, [*command[1:]], env))
        return cls(await anyio.open_process(command, env=env, stderr=None, start_new_session=True))

    async def stop(self) -> None:
        """End its input, and then use signals, as the protocol says. It can answer meanwhile."""
        await self.peer.close(EXIT_SECONDS)
        with suppress(OSError, anyio.BrokenResourceError):
            await self._process.stdin.aclose()
        if not await self._exits():
            if sys.platform == "win32":
                await windows.terminate_windows_process_tree(self._process)
            else:
                await terminate_posix_process_tree(self._process, EXIT_SECONDS)
            await self._exits()
        windows.close_process_job(self._process)

    async def close(self) -> None:
        """Let go of its output, which a child that has outlived it may hold open."""
        with suppress(OSError, anyio.BrokenResourceError):
            await self._process.stdout.aclose()

    async def _exits(self) -> bool:
        """`wait` would also wait for such a child."""
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                while self._process.returncode is None:
                    await asyncio.sleep(0.01)
        return self._process.returncode is not None
