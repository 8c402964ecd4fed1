"""The scenario through the OpenAI Agents SDK."""

import sys

from ledger import Ledger
from ledger.tools import Workspace
from tests.adapters.scenario import ANSWER, PROMPT, RUN, World
from tests.support.frameworks import OpenAIAgents

world = World(sys.argv[1])
files = Workspace(world.workspace)

with Ledger(world.store, tools=world.declarations()) as ledger:
    answer = OpenAIAgents(ledger).ask(
        None if world.resumed else PROMPT,
        world.reply,
        [world.post, world.send_mail, world.charge],
        run=RUN,
        own=[files["write_file"]],
    )
assert answer == ANSWER
