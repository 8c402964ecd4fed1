"""One request of the host's that the proxy answers itself."""

import asyncio
import secrets
from typing import Any

from mcp.types import PROTOCOL_VERSION_META_KEY

from ledger import InDoubt
from ledger.adapters.mcp.peer import Peer
from ledger.adapters.mcp.server import Server
from ledger.adapters.mcp.tasks import capabilities_without_tasks, params_without_tasks
from ledger.adapters.mcp.wire import Json, RpcReply, object_at, params_of


class Exchange:
    """A server may ask for input, which the host then brings in a new request. To the ledger
    all those rounds are one attempt, so the exchange takes on each new request's id."""

    def __init__(self, request: Json, host: Peer, server: Server) -> None:
        self.id: object = request["id"]
        self.method: str = request["method"]
        self.params = params_of(request)
        self.is_open = True
        """The request with that id has been neither answered nor cancelled."""
        self.reply: RpcReply | None = None
        """What the server last answered."""
        self.awaits: str | None = None
        """The `requestState` under which the host is to bring the input."""
        self.must_finish = False
        """It goes on to its end, even if the host stops waiting."""
        self._request, self._host, self._server = request, host, server
        self._cancellation: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._brought: asyncio.Future[Json] = asyncio.get_running_loop().create_future()

    @property
    def is_awaited(self) -> bool:
        return self.is_open and not self._host.has_left

    async def relay(self, seconds: float) -> RpcReply:
        """Put the request to the server once, as the host wrote it."""
        return await self._server.relay(self._request, seconds, self._cancellation)

    async def ask(self, changes: Json, seconds: float) -> RpcReply:
        """Put the request to the server. Its progress token goes along, so progress comes back."""
        self.reply, self.must_finish = None, False
        first = params = self.params | changes
        while True:
            request = self._request | {"params": params_without_tasks(params)}
            reply = await self._server.relay(request, seconds, self._cancellation)
            if reply.result.get("resultType") != "input_required":
                # Cancelling now would turn a known outcome into a doubt.
                self.reply, self.must_finish = reply, True
                return reply
            brought = await self._get_input(reply, seconds)
            params = first | _only(brought, "_meta", "inputResponses")
            params |= _only(reply.result, "requestState")

    async def _get_input(self, question: RpcReply, seconds: float) -> Json:
        self.awaits = secrets.token_hex(16)
        self._brought = asyncio.get_running_loop().create_future()
        ends: list[asyncio.Future[Any]] = [self._brought, self._cancellation]
        try:
            self.answer(question.with_result({"requestState": self.awaits}))
            await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.awaits = None
        if not self._brought.done():
            raise InDoubt("The server asked for input, and the host brought none.")
        return self._brought.result()

    def resume(self, request: Json) -> None:
        self.id, self.is_open, self.awaits = request["id"], True, None
        self._brought.set_result(params_of(request))

    def cancel(self, params: Json) -> None:
        """The server hears of it at once, though the ledger would let a write finish."""
        self.is_open = False
        if not self._cancellation.done():
            self._cancellation.set_result(params)

    def complete(self, own: RpcReply) -> RpcReply:
        """A reply of the proxy's own, in the form that the request's protocol needs."""
        if own.is_refusal or PROTOCOL_VERSION_META_KEY not in object_at(self.params, "_meta"):
            return own
        caching = {"ttlMs": 0, "cacheScope": "private"} if self.method == "tools/list" else {}
        return own.with_result({"resultType": "complete", **caching})

    def answer(self, reply: RpcReply) -> bool:
        """Say whether the host was still waiting for it."""
        was_awaited, was_open, self.is_open = self.is_awaited, self.is_open, False
        return was_open and self._host.send(reply.to(self.id)) and was_awaited


def with_tools(greeting: RpcReply) -> RpcReply:
    """The server's account of itself, as it is behind the proxy: with tools, and without tasks."""
    can = capabilities_without_tasks(object_at(greeting.result, "capabilities"))
    return greeting.with_result({"capabilities": can | {"tools": object_at(can, "tools")}})


def _only(data: Json, *keys: str) -> Json:
    return {name: data[name] for name in keys if name in data}
