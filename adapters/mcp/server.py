"""The server: starting it, asking it, and starting it again when it has died.

The host's messages pass with their own ids, and the host's handshake is the server's. The
proxy's own requests travel between them, under ids that no host would choose.
"""

import asyncio
import importlib.metadata
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from uuid import uuid4

from mcp.types import CONNECTION_CLOSED, METHOD_NOT_FOUND, PROTOCOL_VERSION_META_KEY
from mcp.types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from ledger import InDoubt, InvalidValue, NotApplied
from ledger.adapters.mcp.peer import Peer
from ledger.adapters.mcp.process import ServerProcess
from ledger.adapters.mcp.tasks import params_without_tasks
from ledger.adapters.mcp.wire import Json, RpcReply, key_of, object_at, params_of, without
from ledger.adapters.upstream.command import ServerCommand
from ledger.adapters.upstream.destination import databases_among, destination_of
from ledger.tools.secrets import scrub

HANDSHAKE_SECONDS = 120
"""Long enough for `npx` or `uvx` to fetch the server first."""

_GONE = "The server stopped before it answered."
_RESERVED = PROTOCOL_VERSION_META_KEY.rpartition("/")[0]


class NoListing(InvalidValue):
    """The server did not say what tools it has."""


@dataclass
class _Asked:
    answer: asyncio.Future[RpcReply | None]
    """None if the server stops first."""
    progress_token: object
    silent_since: float


class Server:
    """A failed request raises as a tool does: `NotApplied` if nothing was sent, or `InDoubt`."""

    def __init__(
        self,
        command: Sequence[str],
        to_host: Callable[[Json], object] | None = None,
        *,
        located_by: Sequence[str] | None = None,
        destination: str | None = None,
    ) -> None:
        self.name = shlex.quote(command[0])  # Its arguments may hold secrets.
        self.envelope: Json = {}
        """What each request must carry, where the protocol has no handshake."""

        # The host set the environment for the server, so it gets all but the store's address.
        env = {name: value for name, value in os.environ.items() if name != "LEDGER_DB"}
        self._launch = command, env
        located_by = databases_among(env) if located_by is None else located_by
        self._command = ServerCommand(command, env, located_by=located_by)
        self.destination = destination_of(self._command) if destination is None else destination
        self._to_host = to_host or self._refuse
        self._peer: Peer | None = None
        self._processes: set[asyncio.Task[None]] = set()
        self._unwanted = asyncio.Event()
        """Setting it ends the latest process, in the orderly way."""
        self._is_closed = False
        self._starting = asyncio.Lock()
        self._handshake: Json | None = None
        self._prefix, self._numbers = f"ledger-{uuid4()}-", count(1)
        self._asked: dict[str, _Asked] = {}
        self._passed: dict[str, object] = {}

    async def start(self) -> Peer:
        started: asyncio.Future[Peer] = asyncio.get_running_loop().create_future()
        self._unwanted = asyncio.Event()
        process = asyncio.create_task(self._run_process(started, self._unwanted))
        self._processes.add(process)
        process.add_done_callback(self._processes.discard)
        return await asyncio.shield(started)

    async def close(self) -> None:
        self._is_closed = True
        self._unwanted.set()
        await asyncio.gather(*self._processes, return_exceptions=True)

    async def _run_process(self, started: asyncio.Future[Peer], unwanted: asyncio.Event) -> None:
        try:
            process = await ServerProcess.start(*self._launch)
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            started.set_exception(InvalidValue(f"Cannot start the server {self.name}: {why}."))
            return
        self._peer = process.peer
        started.set_result(process.peer)
        listening = asyncio.create_task(self._listen(process.peer))
        listening.add_done_callback(lambda _: unwanted.set())
        try:
            await unwanted.wait()
        finally:
            await process.stop()
            await asyncio.wait([listening], timeout=0.5)  # For its last words.
            listening.cancel()
            await process.close()

    async def _listen(self, peer: Peer) -> None:
        try:
            async for message in peer.messages():
                if isinstance(message, str):  # Such as a banner, which a person may want to see.
                    print(scrub(message, self._command.secrets), file=sys.stderr)
                else:
                    self._receive(message)
        finally:
            if self._peer is peer:
                self._lose_peer()

    def _lose_peer(self) -> None:
        self._peer = None
        for asked in self._asked.values():
            if not asked.answer.done():
                asked.answer.set_result(None)
        unanswered, self._passed = self._passed, {}
        for id in unanswered.values():
            self._to_host(RpcReply.refusing(CONNECTION_CLOSED, _GONE).to(id))

    def _receive(self, message: Json) -> None:
        id = message.get("id")
        if "method" in message:
            if message["method"] == "notifications/progress":
                self._note_progress(params_of(message).get("progressToken"))
            self._to_host(message)
        elif not (isinstance(id, str) and id.startswith(self._prefix)):
            # An error with a null id is tied to no request: some servers answer notifications so.
            self._passed.pop(key_of(id), None)
            self._to_host(message)
        elif (asked := self._asked.get(id)) and not asked.answer.done():
            reply = RpcReply(without(message, "id"))
            if reply.is_refusal or reply.result.get("isError"):  # An undo needs a success as it is.
                reply = RpcReply(scrub(reply.body, self._command.secrets))
            asked.answer.set_result(reply)

    def _note_progress(self, token: object) -> None:
        for asked in self._asked.values():
            if token is not None and asked.progress_token == token:
                asked.silent_since = asyncio.get_running_loop().time()

    async def _running(self) -> Peer:
        async with self._starting:
            if self._is_closed:
                raise NotApplied("The proxy is stopping.", retry=True)
            if self._peer is not None:
                return self._peer
            try:
                peer = await self.start()
                if self._handshake is not None:
                    reply = await self._ask(peer, self._handshake, HANDSHAKE_SECONDS)
                    if reply.failure is not None:
                        raise InDoubt(reply.failure)
                    peer.send({"method": "notifications/initialized"})
            except (InvalidValue, InDoubt) as error:
                self._lose_peer()  # Without a handshake, it must get no requests.
                self._unwanted.set()
                raise NotApplied(f"The server is down. {error}", retry=True) from error
            return peer

    # The host's messages.

    def note_envelope(self, params: Json) -> None:
        if PROTOCOL_VERSION_META_KEY in (meta := object_at(params_without_tasks(params), "_meta")):
            self.envelope = {key: each for key, each in meta.items() if key.startswith(_RESERVED)}

    async def pass_on(self, message: Json) -> None:
        if "method" in message and "id" in message:
            try:
                peer = await self._running()
            except NotApplied as error:
                self._to_host(RpcReply.refusing(CONNECTION_CLOSED, str(error)).to(message["id"]))
                return
            self._passed[key_of(message["id"])] = message["id"]
            peer.send(message)
        elif self._peer is not None:
            if message.get("method") == "notifications/cancelled":
                self._passed.pop(key_of(params_of(message).get("requestId")), None)
            self._peer.send(message)

    async def relay(
        self, request: Json, seconds: float, cancellation: asyncio.Future[Json] | None = None
    ) -> RpcReply:
        """Send a request as it is, but for its id. The host's `cancellation` follows it."""
        if is_handshake := request["method"] == "initialize":
            self.envelope = {}
        # A restart is never cancelled, or the next request could find a handshake half done.
        if (peer := self._peer) is None or self._starting.locked():
            peer = await asyncio.shield(self._running())
        reply = await self._ask(peer, request, seconds, cancellation)
        if is_handshake and reply.failure is None:
            self._handshake = request
        return reply

    # Without a host.

    async def stand_in_for_host(self) -> None:
        self._to_host = self._refuse
        us = {"name": "ledger", "version": importlib.metadata.version("ghostless-ledger")}
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": us}
        try:
            if (failure := (await self.request("initialize", hello)).failure) is None:
                await self.pass_on({"method": "notifications/initialized"})
                return
            self.envelope = {  # It may speak only a protocol that has no handshake.
                PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
                f"{_RESERVED}/clientCapabilities": {},
                f"{_RESERVED}/clientInfo": us,
            }
            if (await self.request("server/discover", {})).failure is None:
                return
        except (InDoubt, NotApplied) as error:
            raise self.did_not_start(error) from error
        raise InvalidValue(f"The server {self.name} refused the handshake: {failure}")

    def _refuse(self, message: Json) -> None:
        if "method" in message and "id" in message and self._peer is not None:
            refusal = RpcReply.refusing(METHOD_NOT_FOUND, "There is no host.")
            self._peer.send(refusal.to(message["id"]))

    # The proxy's own requests.

    def did_not_start(self, error: Exception) -> InvalidValue:
        return InvalidValue(f"{self.name} did not start as an MCP server. {error}")

    async def request(
        self, method: str, params: Json, seconds: float = HANDSHAKE_SECONDS
    ) -> RpcReply:
        params = params | {"_meta": self.envelope} if self.envelope else params
        return await self.relay({"method": method, "params": params}, seconds)

    async def _ask(
        self,
        peer: Peer,
        request: Json,
        seconds: float,
        cancellation: asyncio.Future[Json] | None = None,
    ) -> RpcReply:
        loop, id = asyncio.get_running_loop(), f"{self._prefix}{next(self._numbers)}"
        cancellation = cancellation or loop.create_future()
        if cancellation.done():
            raise NotApplied("The host cancelled it before it was sent.")
        if peer is not self._peer or not peer.send(request | {"id": id}):
            raise NotApplied("The server stopped before it was asked.", retry=True)
        token = object_at(params_of(request), "_meta").get("progressToken")
        self._asked[id] = asked = _Asked(loop.create_future(), token, loop.time())
        ends: list[asyncio.Future[Any]] = [asked.answer, cancellation]
        try:
            while not asked.answer.done():
                if cancellation.done():
                    raise InDoubt("The host cancelled it before the server answered.")
                if (left := asked.silent_since + seconds - loop.time()) <= 0:
                    raise InDoubt(f"The server did not answer within {seconds:g} s.")
                await asyncio.wait(ends, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._asked[id]
            if not asked.answer.done():
                params = (cancellation.result() if cancellation.done() else {}) | {"requestId": id}
                peer.send({"method": "notifications/cancelled", "params": params})
        if (reply := asked.answer.result()) is None:
            raise InDoubt(_GONE)
        return reply

    async def list_tools(self) -> dict[str, Json]:
        specs: dict[str, Json] = {}
        cursors: list[object] = []
        while True:
            try:
                reply = await self.request("tools/list", {"cursor": cursors[-1]} if cursors else {})
            except (InDoubt, NotApplied) as error:
                raise NoListing(f"The server did not list its tools. {error}") from error
            if reply.error.get("code") == METHOD_NOT_FOUND:
                return specs
            if reply.failure is not None:
                raise NoListing(f"The server would not list its tools: {reply.failure}")
            specs |= {each["name"]: each for each in reply.tools if is_named(each)}
            if not (cursor := reply.result.get("nextCursor")) or cursor in cursors:
                return specs
            cursors.append(cursor)


def is_named(spec: object) -> bool:
    return isinstance(spec, dict) and isinstance(spec.get("name"), str)
