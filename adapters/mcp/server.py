"""The server's process: starting it, asking it, and starting it again when it has died.

The host's messages pass with their own ids, and the host's handshake is the server's. The
proxy's own requests travel between them, under ids that no host would choose.
"""

import asyncio
import importlib.metadata
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from uuid import uuid4

import anyio
from mcp import StdioServerParameters, stdio_client
from mcp.types import CONNECTION_CLOSED, METHOD_NOT_FOUND, PROTOCOL_VERSION_META_KEY
from mcp.types.version import LATEST_HANDSHAKE_VERSION

from ledger import InDoubt, InvalidValue, NotApplied
from ledger.adapters.mcp.wire import Json, Peer, RpcReply
from ledger.adapters.upstream.command import ServerCommand
from ledger.adapters.upstream.destination import databases_among, destination_of
from ledger.tools.secrets import scrub

HANDSHAKE_SECONDS = 120
"""Long enough for `npx` or `uvx` to fetch the server first."""

_GONE = "The server stopped before it answered."


class Server:
    """A failed `request` raises as a tool does: `NotApplied` if nothing was sent, or `InDoubt`."""

    def __init__(
        self,
        command: Sequence[str],
        to_host: Callable[[Json], Awaitable[object]] | None = None,
        *,
        located_by: Sequence[str] | None = None,
        destination: str | None = None,
    ) -> None:
        self.name = shlex.quote(command[0])  # Its arguments may hold secrets.
        self.envelope: Json = {}
        """What each request must carry, where the protocol has no handshake."""

        # The host set the environment for the server, so it gets all but the store's address.
        env = {name: value for name, value in os.environ.items() if name != "LEDGER_DB"}
        self._launch = StdioServerParameters(command=command[0], args=list(command[1:]), env=env)
        located_by = databases_among(env) if located_by is None else located_by
        self._command = ServerCommand(command, env, located_by=located_by)
        self.destination = destination_of(self._command) if destination is None else destination
        self._to_host = to_host or self._refuse
        self._peer: Peer | None = None
        self._processes: set[asyncio.Task[None]] = set()
        self._listening = anyio.CancelScope()
        """Cancelling it ends the latest process, in the orderly way."""
        self._is_closed = False
        self._starting = asyncio.Lock()
        self._handshake: Json | None = None
        self._asked: dict[object, asyncio.Future[RpcReply | None]] = {}
        self._passed: set[object] = set()

    async def start(self) -> Peer:
        started: asyncio.Future[Peer] = asyncio.get_running_loop().create_future()
        self._listening = anyio.CancelScope()
        process = asyncio.create_task(self._run_process(started, self._listening))
        self._processes.add(process)
        process.add_done_callback(self._processes.discard)
        return await asyncio.shield(started)

    async def close(self) -> None:
        self._is_closed = True
        self._listening.cancel()
        await asyncio.gather(*self._processes, return_exceptions=True)

    async def _run_process(
        self, started: asyncio.Future[Peer], listening: anyio.CancelScope
    ) -> None:
        try:
            async with stdio_client(self._launch, sys.stderr) as streams:
                self._peer = peer = Peer(*streams)
                started.set_result(peer)
                try:
                    with listening:
                        async for message in peer.messages():
                            await self._receive(message)
                finally:
                    self._peer = None
                    for answer in self._asked.values():
                        if not answer.done():
                            answer.set_result(None)
                unanswered, self._passed = self._passed, set()
                for id in unanswered:
                    await self._to_host(RpcReply.refusing(CONNECTION_CLOSED, _GONE).to(id))
        except (OSError, ValueError) as error:
            if started.done():
                raise
            why = getattr(error, "strerror", error)
            started.set_exception(InvalidValue(f"Cannot start the server {self.name}: {why}."))

    async def _receive(self, message: Json) -> None:
        id = message.get("id")
        if "method" in message:
            await self._to_host(message)
        elif id in self._passed:
            self._passed.discard(id)
            await self._to_host(message)
        elif (answer := self._asked.get(id)) and not answer.done():
            reply = RpcReply(message.get("result", {}), message.get("error"))
            if reply.error or reply.result.get("isError"):  # An undo needs a success unchanged.
                reply = RpcReply(*scrub([reply.result, reply.error], self._command.secrets))
            answer.set_result(reply)

    async def _running(self) -> Peer:
        async with self._starting:
            if self._peer is not None:
                return self._peer
            if self._is_closed:
                raise NotApplied("The proxy is stopping.", retry=True)
            try:
                peer = await self.start()
                if self._handshake is not None:
                    reply = await self._ask(peer, "initialize", self._handshake, HANDSHAKE_SECONDS)
                    if reply.failure is not None:
                        raise InDoubt(reply.failure)
                    await peer.send({"method": "notifications/initialized"})
            except (InvalidValue, InDoubt) as error:
                self._peer = None  # Without a handshake, it must get no requests.
                self._listening.cancel()
                raise NotApplied(f"The server is down. {error}", retry=True) from error
            return peer

    # The host's messages.

    def note_envelope(self, params: Json) -> None:
        if isinstance(meta := params.get("_meta"), dict) and PROTOCOL_VERSION_META_KEY in meta:
            reserved = PROTOCOL_VERSION_META_KEY.rpartition("/")[0]
            self.envelope = {key: each for key, each in meta.items() if key.startswith(reserved)}

    async def pass_on(self, message: Json) -> None:
        if "method" in message and "id" in message:
            try:
                peer = await self._running()
            except NotApplied as error:
                refusal = RpcReply.refusing(CONNECTION_CLOSED, str(error))
                await self._to_host(refusal.to(message["id"]))
                return
            self._passed.add(message["id"])
            await peer.send(message)
        elif self._peer is not None:
            await self._peer.send(message)

    # Without a host.

    async def stand_in_for_host(self) -> None:
        self._to_host = self._refuse
        us = {"name": "ledger", "version": importlib.metadata.version("ghostless-ledger")}
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": us}
        try:
            failure = (await self.initialize(hello)).failure
        except (InDoubt, NotApplied) as error:
            raise self.did_not_start(error) from error
        if failure is not None:
            raise InvalidValue(f"The server {self.name} refused the handshake: {failure}")
        await self.pass_on({"method": "notifications/initialized"})

    async def _refuse(self, message: Json) -> None:
        if "id" in message:
            refusal = RpcReply.refusing(METHOD_NOT_FOUND, "There is no host.")
            await self.pass_on(refusal.to(message["id"]))

    # The proxy's own requests.

    def did_not_start(self, error: Exception) -> InvalidValue:
        return InvalidValue(f"{self.name} did not start as an MCP server. {error}")

    async def initialize(self, params: Json) -> RpcReply:
        self.envelope = {}
        reply = await self.request("initialize", params, HANDSHAKE_SECONDS)
        if reply.failure is None:
            self._handshake = params
        return reply

    async def request(self, method: str, params: Json, seconds: float) -> RpcReply:
        if self.envelope:
            params = params | {"_meta": self.envelope | (params.get("_meta") or {})}
        # A restart is never cancelled, or the next request could find a handshake half done.
        if (peer := self._peer) is None or self._starting.locked():
            peer = await asyncio.shield(self._running())
        return await self._ask(peer, method, params, seconds)

    async def _ask(self, peer: Peer, method: str, params: Json, seconds: float) -> RpcReply:
        id = f"ledger-{uuid4()}"
        request = {"id": id, "method": method, "params": params}
        self._asked[id] = answer = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(seconds):
                if peer is not self._peer or not await peer.send(request):
                    raise NotApplied("The server stopped before it was asked.", retry=True)
                reply: RpcReply | None = await answer
        except (TimeoutError, asyncio.CancelledError) as error:
            cancellation = {"method": "notifications/cancelled", "params": {"requestId": id}}
            with suppress(TimeoutError):
                async with asyncio.timeout(1):  # A server that hangs may not be reading either.
                    await peer.send(cancellation)
            if isinstance(error, TimeoutError):
                raise InDoubt(f"The server did not answer within {seconds:g} s.") from None
            raise
        finally:
            del self._asked[id]
        if reply is None:
            raise InDoubt(_GONE)
        return reply

    async def list_tools(self) -> dict[str, Json]:
        specs: dict[str, Json] = {}
        cursors: list[str] = []
        while True:
            params = {"cursor": cursors[-1]} if cursors else {}
            reply = await self.request("tools/list", params, HANDSHAKE_SECONDS)
            if reply.error and reply.error["code"] == METHOD_NOT_FOUND:
                return specs
            if reply.failure is not None:
                raise InvalidValue(f"The server would not list its tools: {reply.failure}")
            specs |= {each["name"]: each for each in reply.result.get("tools") or ()}
            if not (cursor := reply.result.get("nextCursor")) or cursor in cursors:
                return specs
            cursors.append(cursor)
