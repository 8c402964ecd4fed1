"""The scenario through `create_agent`, at LangGraph's default durability."""

import sys

from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from ledger import Ledger
from ledger.adapters.langgraph import LedgerMiddleware, LedgerSaver
from ledger.tools import Workspace
from tests.adapters.langgraph.support import Model
from tests.adapters.scenario import ANSWER, PROMPT, RUN, World


def main(folder):
    world = World(folder)

    def reply(messages):
        move = world.reply(each.text for each in messages if each.type != "ai")
        if isinstance(move, str):
            return AIMessage(move)
        return AIMessage("", tool_calls=[{"name": move.tool, "args": move.args, "id": "call_0"}])

    files = Workspace(world.workspace).tools
    with Ledger(world.store, [*files, *world.declarations()]) as ledger:
        saver = LedgerSaver(ledger)
        agent = create_agent(
            Model(reply=reply),
            [world.post, world.send_mail, world.charge],
            middleware=[LedgerMiddleware(saver, tools=files)],
            checkpointer=saver,
        )
        given = None if world.resumed else {"messages": [("user", PROMPT)]}
        state = agent.invoke(given, {"configurable": {"thread_id": RUN}})
        assert state["messages"][-1].text == ANSWER
        with saver.run(RUN) as run:
            run.commit()


if __name__ == "__main__":
    main(sys.argv[1])
