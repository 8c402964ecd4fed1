"""The proxy: calls go through the run, and every other message is passed on unchanged.

Host and server make their own handshake, so each sees what the other can do. Only then are the
server's tools known, and so only then is the policy checked against them and the run opened.
"""

import asyncio
import logging
import sys
import threading
from collections.abc import Coroutine
from typing import Any

from mcp.types import INTERNAL_ERROR, INVALID_PARAMS, PROTOCOL_VERSION_META_KEY

from ledger import Ledger, LedgerError, RunBusy
from ledger.adapters.mcp import controls
from ledger.adapters.mcp.calls import READS, Calls
from ledger.adapters.mcp.catalog import Catalog
from ledger.adapters.mcp.exchange import Exchange, with_tools
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.server import HANDSHAKE_SECONDS, Server
from ledger.adapters.mcp.wire import Json, Peer, RpcReply

logger = logging.getLogger("ledger")

GRACE_SECONDS = 5
"""How long calls may go on once the host has left. The next proxy waits twice that for the run."""

_OWN = {"initialize", "server/discover", "tools/list", "tools/call", *READS}


class Proxy:
    def __init__(
        self,
        ledger: Ledger,
        run: str,
        policy: ServerPolicy,
        command: list[str],
        host: Peer,
        destination: str | None = None,
    ) -> None:
        self._ledger, self._name, self._policy, self._host = ledger, run, policy, host
        self._server = Server(
            command, self._from_server, located_by=policy.located_by, destination=destination
        )
        self._catalog = Catalog(policy, self._server, ledger.register)
        self._exchanges: dict[asyncio.Task[None], Exchange] = {}
        self._tasks: list[asyncio.Task[Any]] = []
        self._opening: asyncio.Task[Calls] | None = None
        self._failed: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._leaving = threading.Event()

    async def serve(self) -> None:
        """Go on until the host leaves, or raise what makes that impossible."""
        await self._server.start()
        try:
            listening = self._start_task(self._listen())
            await asyncio.wait([listening, self._failed], return_when=asyncio.FIRST_COMPLETED)
            if self._exchanges:
                await asyncio.wait(self._exchanges, timeout=GRACE_SECONDS)
            if self._failed.done():
                raise self._failed.result()
        finally:
            self._leaving.set()
            tasks = [*self._exchanges, *self._tasks]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._server.close()

    def _start_task(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start something without which the proxy cannot go on."""

        def ended(task: asyncio.Task[Any]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def _fail(self, error: BaseException) -> None:
        if not self._failed.done():
            self._failed.set_result(error)

    # Opening the run.

    def _open(self) -> asyncio.Future[Calls]:
        self._opening = self._opening or self._start_task(self._resume())
        return self._opening

    async def _resume(self) -> Calls:
        await self._catalog.refresh(check=True)
        try:
            run = await self._ledger.arun(self._name, wait=2 * GRACE_SECONDS)
        except RunBusy:
            raise RunBusy(
                f"Run {self._name!r} is in use, perhaps by another window of the host. Each "
                "proxy needs a --run of its own."
            ) from None
        own = controls.ProxyControls(run, await run.aeffects())
        # It carries out what people decide. Other runs have proxies or workers of their own.
        self._start_task(self._ledger.awork(stop=self._leaving, run=self._name))
        return Calls(self._ledger, run, self._catalog, own)

    async def _go_without_host(self) -> None:
        """With nobody there, the policy can still be checked and the run recovered."""
        await self._server.stand_in_for_host()
        await self._open()
        print(self._catalog.summary(), file=sys.stderr)

    # Routing.

    async def _from_server(self, message: Json) -> None:
        if message.get("method") == "notifications/tools/list_changed":
            self._catalog.is_stale = True
        await self._host.send(message)

    async def _listen(self) -> None:
        heard = False
        async for message in self._host.messages():
            heard, method, params = True, message.get("method"), message.get("params") or {}
            self._server.note_envelope(params)
            if method in _OWN:
                if "id" in message:  # Without one, a call would reach the server unlogged.
                    self._take(message, params)
                continue
            if method == "notifications/cancelled" and self._cancel(params.get("requestId")):
                continue
            await self._server.pass_on(message)
            if method == "notifications/initialized":
                self._open()
        if not heard:
            await self._go_without_host()
        elif self._opening is not None:
            await asyncio.wait([self._opening], timeout=GRACE_SECONDS)

    def _take(self, request: Json, params: Json) -> None:
        state = params.get("requestState")
        for exchange in self._exchanges.values():
            if state is not None and exchange.awaits == state:
                exchange.resume(request)
                return
        exchange = Exchange(request, self._host, self._server)
        self._exchanges[task := asyncio.create_task(self._answer(exchange))] = exchange
        task.add_done_callback(self._exchanges.pop)

    def _cancel(self, id: object) -> bool:
        """Say whether the request was one of the proxy's."""
        for task, exchange in self._exchanges.items():
            if id is not None and exchange.id == id:
                exchange.id = None
                if not exchange.must_finish:
                    task.cancel()
                return True
        return False

    async def _answer(self, exchange: Exchange) -> None:
        try:
            if exchange.method in ("initialize", "server/discover"):
                await exchange.answer(await self._greet(exchange.method, exchange.params))
                return
            calls = await asyncio.shield(self._open())
            if exchange.params.get("requestState") is not None:
                over = "The call that asked for this input is over. See the audit for its fate."
                await exchange.answer(RpcReply.refusing(INVALID_PARAMS, over))
            elif exchange.method == "tools/list":
                await exchange.answer(await self._list_tools())
            elif exchange.method == "tools/call":
                await calls.call(exchange)
            else:
                await calls.read(exchange, self._policy.timeout)
        except Exception as error:
            if not isinstance(error, LedgerError):
                logger.exception("The proxy failed on %s.", exchange.method)
            await exchange.answer(RpcReply.refusing(INTERNAL_ERROR, f"ledger: {error}"))

    async def _greet(self, method: str, params: Json) -> RpcReply:
        server = self._server
        try:
            if method == "initialize":
                reply = await server.initialize(params)
            else:
                reply = await server.request(method, params, HANDSHAKE_SECONDS)
        except LedgerError as error:
            failure = server.did_not_start(error)
            if method == "initialize":  # After a failed discovery, a host tries this.
                self._fail(failure)
            raise failure from error
        if reply.error:
            return reply
        agreed = reply.result.get("supportedVersions") or ()
        if server.envelope.get(PROTOCOL_VERSION_META_KEY) in agreed:
            self._open()
        return RpcReply(with_tools(reply.result))

    async def _list_tools(self) -> RpcReply:
        await self._catalog.refresh()
        entries = self._catalog.entries
        staged = [name for name, each in entries.items() if each.rule.staged]
        own = [controls.offer(*each, staged) for each in controls.names_beside(entries).items()]
        caching = {"ttlMs": 0, "cacheScope": "private"} if self._server.envelope else {}
        return RpcReply({"tools": [*(each.offered for each in entries.values()), *own], **caching})
