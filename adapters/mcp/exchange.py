"""One request of the host's that the proxy answers itself."""

import asyncio
import secrets

from ledger import InDoubt
from ledger.adapters.mcp.server import Server
from ledger.adapters.mcp.wire import Json, Peer, RpcReply

_TASKS = "io.modelcontextprotocol/tasks"


class Exchange:
    """A server may ask for input, which the host then brings in a new request. To the ledger
    all those rounds are one attempt, so the exchange takes on each new request's id."""

    def __init__(self, request: Json, host: Peer, server: Server) -> None:
        self.id: object = request["id"]
        self.method: str = request["method"]
        self.params: Json = request.get("params") or {}
        self.reply: RpcReply | None = None
        """What the server last answered."""
        self.awaits: str | None = None
        """The `requestState` under which the host is to bring the input."""
        self.must_finish = False
        """It goes on to its end, even if the host stops waiting."""
        self._host, self._server = host, server
        self._next = asyncio.Queue[Json]()

    @property
    def is_awaited(self) -> bool:
        return self.id is not None and not self._host.has_left

    async def ask(self, changes: Json, seconds: float) -> RpcReply:
        """Put the request to the server. Its progress token goes along, so progress comes back."""
        self.reply, self.must_finish = None, False
        # A task would be reported as done when it has only been accepted.
        first = params = _without(self.params, "task") | changes
        while True:
            reply = await self._server.request(self.method, params, seconds)
            if reply.result.get("resultType") != "input_required":
                # Cancelling now would turn a known outcome into a doubt.
                self.reply, self.must_finish = reply, True
                return reply
            brought = await self._get_input(reply.result, seconds)
            params = first | _only(brought, "_meta", "inputResponses")
            params |= _only(reply.result, "requestState")

    async def _get_input(self, question: Json, seconds: float) -> Json:
        self.awaits = secrets.token_hex(16)
        try:
            await self.answer(RpcReply(question | {"requestState": self.awaits}))
            return await asyncio.wait_for(self._next.get(), seconds)
        except TimeoutError:
            raise InDoubt("The server asked for input, and the host brought none.") from None
        finally:
            self.awaits = None

    def resume(self, request: Json) -> None:
        self.id, self.awaits = request["id"], None
        self._next.put_nowait(request["params"])

    async def answer(self, reply: RpcReply) -> bool:
        """Say whether the host was still waiting for it."""
        was_awaited, id, self.id = self.is_awaited, self.id, None
        if self._server.envelope and not reply.error:
            reply = RpcReply({"resultType": "complete"} | reply.result)
        return id is not None and await self._host.send(reply.to(id)) and was_awaited


def with_tools(greeting: Json) -> Json:
    """The server's account of itself, as it is behind the proxy: with tools, and without tasks."""
    can = _without(greeting.get("capabilities") or {}, "tasks")
    if "extensions" in can:
        can["extensions"] = _without(can["extensions"], _TASKS)
    return greeting | {"capabilities": {"tools": {}} | can}


def _without(data: Json, key: str) -> Json:
    return {name: each for name, each in data.items() if name != key}


def _only(data: Json, *keys: str) -> Json:
    return {name: data[name] for name in keys if name in data}
