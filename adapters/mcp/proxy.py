"""The proxy: calls go through the run, and every other message is passed on unchanged.

Host and server make their own handshake, so each sees what the other can do. Only then are the
server's tools known, and so only then is the policy checked against them and the run opened.
"""

import asyncio
import logging
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp.types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    PROTOCOL_VERSION_META_KEY,
)

from ledger import Ledger, LedgerError, Run, RunBusy
from ledger.adapters.mcp import controls
from ledger.adapters.mcp.calls import READS, Calls
from ledger.adapters.mcp.catalog import Catalog
from ledger.adapters.mcp.exchange import Exchange, with_tools
from ledger.adapters.mcp.peer import Peer
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.runs import ServerRuns
from ledger.adapters.mcp.server import HANDSHAKE_SECONDS, NoListing, Server, is_named
from ledger.adapters.mcp.wire import Json, RpcReply, params_of

logger = logging.getLogger("ledger")

GRACE_SECONDS = 5
"""How long calls may go on once the host has left. The next proxy waits twice that for the run."""

_GREETINGS = ("initialize", "server/discover")
_OWN = (*_GREETINGS, "tools/list", "tools/call", *READS)


class Proxy:
    def __init__(
        self,
        ledger: Ledger,
        run: str | None,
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
        folder = Path.cwd() if run is None and destination is None else None
        self._runs = ServerRuns(ledger, self._server.destination, folder)
        self._exchanges: dict[asyncio.Task[None], Exchange] = {}
        self._tasks: list[asyncio.Task[Any]] = []
        self._warming: asyncio.Task[None] | None = None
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
            for exchange in self._exchanges.values():
                exchange.cancel({})
            # Together, because a write that is allowed to finish ends when its server does.
            await asyncio.gather(*tasks, self._server.close(), return_exceptions=True)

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

    def _open_early(self) -> None:
        """Recovery needs the server's tools. If it will not list them yet, the run can wait."""

        async def warm_up() -> None:
            with suppress(NoListing):
                await self._catalog.refresh()
                await asyncio.shield(self._open())

        self._warming = self._warming or self._start_task(warm_up())

    async def _resume(self) -> Calls:
        if not self._catalog.is_listed:
            with suppress(NoListing):
                await self._catalog.refresh()
        run = await self._claim()
        own = controls.ProxyControls(run, await run.aeffects())
        # It carries out what people decide. Other runs have proxies or workers of their own.
        self._start_task(self._ledger.awork(stop=self._leaving, run=run.name))
        return Calls(self._ledger, run, self._catalog, own)

    async def _claim(self) -> Run:
        if self._name is None:
            run = await self._runs.claim()
            print(f"ledger: The run is {run.name}.", file=sys.stderr)
            await self._runs.sweep(run.name)
            self._start_task(self._runs.keep_sweeping(run.name))
            return run
        try:
            return await self._ledger.arun(self._name, wait=2 * GRACE_SECONDS)
        except RunBusy:
            raise RunBusy(
                f"Run {self._name!r} is in use, perhaps by another window of the host. Leave "
                "out --run, and each proxy gets a run of its own."
            ) from None

    async def _go_without_host(self) -> None:
        """With nobody there, the policy can still be checked and the run recovered."""
        await self._server.stand_in_for_host()
        await self._catalog.refresh()
        await self._open()
        print(self._catalog.summary(), file=sys.stderr)

    # Routing.

    def _from_server(self, message: Json) -> None:
        if message.get("method") == "notifications/tools/list_changed":
            self._catalog.is_stale = True
        self._host.send(message)

    async def _listen(self) -> None:
        heard = False
        async for message in self._host.messages():
            heard = True
            if isinstance(message, str):  # The server might find a call in it, and run it unlogged.
                self._host.send(RpcReply.refusing(PARSE_ERROR, "Parse error").to(None))
                continue
            method, params = message.get("method"), params_of(message)
            self._server.note_envelope(params)
            if method in _OWN:
                if "id" in message:  # Without one, a call would reach the server unlogged.
                    self._take(message, params)
                    await asyncio.sleep(0)  # A greeting goes out ahead of what follows it.
                continue
            if method == "notifications/cancelled" and self._cancel(params):
                continue
            await self._server.pass_on(message)
            if method == "notifications/initialized":
                self._open_early()
        if not heard:
            await self._go_without_host()
        elif opening := [each for each in (self._warming, self._opening) if each]:
            await asyncio.wait(opening, timeout=GRACE_SECONDS)

    def _take(self, request: Json, params: Json) -> None:
        state = params.get("requestState")
        for exchange in self._exchanges.values():
            if state is not None and exchange.awaits == state:
                exchange.resume(request)
                return
        exchange = Exchange(request, self._host, self._server)
        self._exchanges[task := asyncio.create_task(self._answer(exchange))] = exchange
        task.add_done_callback(self._exchanges.pop)

    def _cancel(self, params: Json) -> bool:
        """Say whether the request was one of the proxy's."""
        for task, exchange in self._exchanges.items():
            if exchange.is_open and exchange.id == params.get("requestId"):
                exchange.cancel(params)
                if not exchange.must_finish:
                    task.cancel()
                return True
        return False

    async def _answer(self, exchange: Exchange) -> None:
        try:
            if exchange.method in _GREETINGS:
                exchange.answer(await self._greet(exchange))
            elif exchange.method == "tools/list":
                exchange.answer(await self._list_tools(exchange))
            elif exchange.params.get("requestState") is not None:
                over = "The call that asked for this input is over. See the audit for its fate."
                exchange.answer(RpcReply.refusing(INVALID_PARAMS, over))
            elif exchange.method == "tools/call":
                await (await asyncio.shield(self._open())).call(exchange)
            else:
                await (await asyncio.shield(self._open())).read(exchange, self._policy.timeout)
        except Exception as error:
            if not isinstance(error, LedgerError):
                logger.exception("The proxy failed on %s.", exchange.method)
            exchange.answer(RpcReply.refusing(INTERNAL_ERROR, f"ledger: {error}"))

    async def _greet(self, exchange: Exchange) -> RpcReply:
        try:
            reply = await exchange.relay(HANDSHAKE_SECONDS)
        except LedgerError as error:
            failure = self._server.did_not_start(error)
            if exchange.method == "initialize":  # After a failed discovery, a host tries this.
                self._fail(failure)
            raise failure from error
        if reply.is_refusal:
            return reply
        agreed = reply.result.get("supportedVersions") or ()
        if self._server.envelope.get(PROTOCOL_VERSION_META_KEY) in agreed:
            self._open_early()
        return with_tools(reply)

    async def _list_tools(self, exchange: Exchange) -> RpcReply:
        """The server's page. The first has the controls too, since a host may ask for no other."""
        reply, catalog = await exchange.relay(self._policy.timeout), self._catalog
        is_first = not exchange.params.get("cursor")
        if is_first and reply.error.get("code") == METHOD_NOT_FOUND:
            reply = exchange.complete(RpcReply({"result": {}}))
        if reply.failure is not None:
            return reply
        tools = [catalog.offer(each) if is_named(each) else each for each in reply.tools]
        if is_first:
            with suppress(NoListing):
                await catalog.refresh()
            await asyncio.shield(self._open())
            staged = [name for name, each in catalog.entries.items() if each.rule.staged]
            names = controls.names_beside(
                {*catalog.entries, *(e["name"] for e in tools if is_named(e))}
            )
            tools += [controls.offer(*each, staged) for each in names.items()]
        return reply.with_result({"tools": tools})
