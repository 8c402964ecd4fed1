"""The runs of a proxy that was given no `--run`.

A server has as many as it has had proxies at once. A proxy resumes the one that was used last
among those that are free, and also sees to what is left in the other free ones.
"""

import asyncio
import hashlib
import logging
import re
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath

from ledger import Ledger, LedgerError, Run, RunBusy

logger = logging.getLogger("ledger")

HANDOVER_SECONDS = 2
"""When a host restarts a server, the last proxy may still be closing its run."""
SWEEP_SECONDS = 10

_LAUNCHERS = {"bash", "bunx", "deno", "docker", "node", "npx", "pipx", "python", "sh", "uv", "uvx"}


class ServerRuns:
    def __init__(self, ledger: Ledger, destination: str, folder: Path | None) -> None:
        """A server may act on its working `folder`, so another folder's work is not its own."""
        words = [PurePath(each).stem for each in destination.removeprefix("mcp:").split()]
        words = [re.sub(r"[^\w-]", "", each) for each in words if not each.startswith("#")]
        label = next((each for each in words if each and each not in _LAUNCHERS), "server")
        digest = hashlib.sha256(ascii((destination, folder and str(folder))).encode()).hexdigest()
        self._ledger, self._name = ledger, f"{label[:40]}-{digest[:10]}"
        self._tags = {"mcp": self._name}

    async def _names(self) -> list[str]:
        runs = await self._ledger.aruns(tags=self._tags)
        return [each.name for each in sorted(runs, key=lambda run: run.changed_at, reverse=True)]

    async def claim(self) -> Run:
        known, clock = await self._names(), asyncio.get_running_loop().time
        deadline = clock() + HANDOVER_SECONDS
        while known:
            for name in known:
                with suppress(RunBusy):
                    return await self._ledger.arun(name)
            if clock() >= deadline:
                break
            await asyncio.sleep(HANDOVER_SECONDS / 4)
        numbers = count(1)
        while True:
            name = self._name if (number := next(numbers)) == 1 else f"{self._name}-{number}"
            with suppress(RunBusy):
                return await self._ledger.arun(name, tags=self._tags)

    async def keep_sweeping(self, own: str) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await self.sweep(own)

    async def sweep(self, own: str) -> None:
        """A live proxy's run is left to it, since its server may keep a state of its own."""
        try:
            for name in await self._names():
                if name == own:
                    continue
                if await asyncio.to_thread(self._is_closed, name):
                    await self._ledger.awork(once=True, run=name)
                    continue
                with suppress(RunBusy):
                    async with self._ledger.arun(name):
                        pass  # Its proxy was killed, and opening it recovers it.
        except LedgerError as error:
            logger.warning("The proxy will try again to recover its other runs. %s", error)

    def _is_closed(self, name: str) -> bool:
        kinds = [each.kind for each in self._ledger.iter_events(name, kinds=["opened", "closed"])]
        return kinds[-1:] == ["closed"]
