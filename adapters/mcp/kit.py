"""A server's tools without the proxy, for a person who settles its run."""

import asyncio
import atexit
from collections.abc import Sequence
from contextlib import ExitStack

from anyio.from_thread import start_blocking_portal

from ledger import InvalidValue, Tool
from ledger.adapters.mcp.catalog import Catalog
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.server import HANDSHAKE_SECONDS, Server
from ledger.adapters.mcp.wire import Json, RpcReply


class ServerTools:
    """Starts a stdio server, and has as `tools` what `ledger mcp` makes of it under that policy.

    The server runs until `close`, or until this process ends. `destination` is the proxy's
    `--destination`.
    """

    def __init__(
        self, command: Sequence[str], *, policy: str | None = None, destination: str | None = None
    ) -> None:
        if isinstance(command, str) or not command:
            raise InvalidValue('Give the command as a list, such as ["uvx", "mcp-server-git"].')
        rules = ServerPolicy(policy)
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            server = portal.call(_SharedServer, command, rules, destination)
            self.destination = server.destination
            stack.callback(portal.call, server.close)
            portal.call(server.start)
            portal.call(server.stand_in_for_host)
            self.tools: list[Tool] = []
            portal.call(Catalog(rules, server, self.tools.append).refresh)
            self._stack = stack.pop_all()
        atexit.register(self.close)  # Any later, the portal would wait for a thread that is gone.

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stack.close()


class _SharedServer(Server):
    """A blocking ledger runs each hook in a new event loop, and the pipes belong to one."""

    def __init__(
        self, command: Sequence[str], policy: ServerPolicy, destination: str | None
    ) -> None:
        super().__init__(command, located_by=policy.located_by, destination=destination)
        self._loop = asyncio.get_running_loop()

    async def request(
        self, method: str, params: Json, seconds: float = HANDSHAKE_SECONDS
    ) -> RpcReply:
        asking = super().request(method, params, seconds)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asking, self._loop))
