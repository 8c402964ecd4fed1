"""A host for the tests: the SDK's own client, driven from plain functions."""

import asyncio
import os
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from ledger import Ledger, Settings
from ledger.adapters.mcp.peer import Peer
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.proxy import Proxy
from tests.adapters.mcp import unreliable
from tests.support import processes
from tests.support.command import PROGRAM

RUN = "trip"
PROXY = ("ledger.adapters.mcp.*",)
"""What to preload for `ledger mcp`."""


def text(result):
    return "\n".join(each.text for each in result.content if each.type == "text")


@asynccontextmanager
async def _proxy_here(db, run, policy, command):
    """The proxy without a process of its own, which saves each test a second of imports."""
    to_proxy, from_host = anyio.create_memory_object_stream(100)
    to_host, from_proxy = anyio.create_memory_object_stream(100)
    settings = Settings(backoff_seconds=0, poll_seconds=0.02)

    async def lines():
        async for each in from_host:
            yield each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"

    async def write(line):
        await to_host.send(SessionMessage(jsonrpc_message_adapter.validate_json(line)))

    async with Ledger(db, settings=settings) as ledger, from_host, to_host, from_proxy:
        host = Peer(lines(), write)
        serving = asyncio.create_task(
            Proxy(ledger, run, ServerPolicy(policy), command, host).serve()
        )
        try:
            async with to_proxy:
                yield from_proxy, to_proxy
        finally:
            await asyncio.wait([serving])
            await host.close(1)
            serving.result()


class Site:
    """A folder with a store, a policy, and whatever the unreliable server keeps."""

    def __init__(self, folder, db=None, run=RUN):
        self.run = run
        self.folder, self.db = folder, db or str(folder / "agent.db")

    def unreliable(self, *behind):
        return [sys.executable, unreliable.__file__, self.folder, *behind]

    def fail(self, tool, *faults):
        (self.folder / f"{tool}.fault").write_text("\n".join(faults))

    def saw(self, tool):
        return [args for name, args in unreliable.calls_in(self.folder) if name == tool]

    def policy(self, toml):
        (path := self.folder / "policy.toml").write_text(toml)
        return str(path)

    def arguments(self, command, policy=None, *more):
        options = ["--db", self.db, *(["--policy", policy] if policy else []), *more]
        options += ["--run", self.run] if self.run else []
        return [str(each) for each in ["mcp", *options, "--", *command]]

    @contextmanager
    def connect(self, command, policy=None, *, as_command=False, **options):
        if as_command:
            args = self.arguments(command, policy)
            env = {"TMPDIR": tempfile.gettempdir()}  # Where lock files go. The SDK would drop it.
            env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
            server = StdioServerParameters(command=str(PROGRAM), args=args, env=env)
        else:
            server = _proxy_here(self.db, self.run, policy, list(map(str, command)))
        with Host.of(server, **options) as host:
            yield host
        with Ledger(self.db, read_only=True) as ledger:
            assert ledger.verify().problems == []

    def run_alone(self, command, policy=None):
        """The exit code and the messages of the command, when it has no host."""
        command = [PROGRAM, *self.arguments(command, policy)]
        done = processes.run(command, input="", capture_output=True, text=True, preload=PROXY)
        assert done.stdout == ""
        return done.returncode, done.stderr

    def effects(self):
        with Ledger(self.db, read_only=True) as ledger:
            return ledger.effects(self.run)

    def statuses(self):
        return [each.status for each in self.effects()]

    def answered(self):
        """The calls that made no effect, as the log has them."""
        with Ledger(self.db, read_only=True) as ledger:
            calls = [each.content for each in ledger.events(RUN) if each.kind == "answered"]
        return [(each["tool"], each.get("status", "failed")) for each in calls]

    def decide(self, decision, effect, **options):
        """What a person does, beside the proxy."""
        with Ledger(self.db) as ledger:
            getattr(ledger, decision)(effect, **options)


class Host:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    @classmethod
    @contextmanager
    def of(cls, server, **options):
        with start_blocking_portal() as portal:
            client = portal.wrap_async_context_manager(Client(server, **options))
            host = cls(portal, client.__enter__())
            try:
                yield host
            finally:  # Passed on, a test's failure would come out wrapped in groups.
                client.__exit__(None, None, None)

    def ask(self, method, *args, **options):
        return self.portal.call(partial(getattr(self.client, method), *args, **options))

    def start(self, tool, /, **args):
        """Make a call without waiting. Cancelling the future cancels the request."""
        return self.portal.start_task_soon(self.client.call_tool, tool, args)

    def call(self, tool, /, **args):
        result = self.ask("call_tool", tool, args)
        assert not result.is_error, text(result)
        return text(result)

    def error(self, tool, /, **args):
        result = self.ask("call_tool", tool, args)
        assert result.is_error, text(result)
        return text(result)

    def backtrack(self, to="start"):
        return self.call("backtrack", to=to, reason="It was a mistake.")

    def tools(self):
        return {each.name: each for each in self.ask("list_tools").tools}
