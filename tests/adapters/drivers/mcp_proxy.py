"""The scenario through `ledger mcp`, with the SDK's client and the real filesystem server.

A proxy has one server, so the world's tools are served beside the filesystem's. The charge kills
the proxy, and the host then gives up. Started again, it still has its conversation.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from tests.adapters.mcp.unreliable import Unreliable
from tests.adapters.scenario import PROMPT, Move, World
from tests.support import node

REWINDS = False

POLICY = """
extends = "filesystem"

[tools.send_mail]
staged = true

[tools.charge]
target = "order"
lag = 0
check.look = { tool = "list_charges", value = "json(reply)" }
check.applied = "args.order in now"
check.result = "receipt-{{ args.order }}"
undo.tool = "refund"
undo.args = { order = "{{ args.order }}", cents = "{{ args.cents }}" }
undo.unchanged = true
"""


def serve(world):
    def list_charges():
        return json.dumps([order for order, _ in world.read("charges")])

    world.victim.write_text(str(os.getppid()))
    tools = [world.post, world.send_mail, world.charge, world.refund, list_charges]
    Unreliable(world.folder, tools, [node.FILESYSTEM, world.workspace]).serve()


def converse(world):
    from mcp import MCPError  # The server starts sooner without the SDK.

    from tests.adapters.mcp.host import Site, text

    site = Site(world.folder, str(world.store))
    server = [sys.executable, "-m", __spec__.name, world.folder, "serve"]
    with site.connect(server, site.policy(POLICY), as_command=True) as host, suppress(MCPError):
        seen = [PROMPT]
        if world.resumed:  # The last call has no result, so the host makes it again.
            *_, seen = requests = world.read("requests")
            lost = world.script[len(requests) - 1]
            seen.append(text(host.ask("call_tool", lost.tool, lost.args)))
        while isinstance(move := world.reply(seen), Move):
            seen.append(text(host.ask("call_tool", move.tool, move.args)))


if __name__ == "__main__":
    (serve if sys.argv[2:] else converse)(World(Path(sys.argv[1]), model_commits=True))
