"""The disk that a chat takes when the model sees only a sliding window of it."""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message
from langchain_core.messages import RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import FunctionModel

from bench.frameworks import text
from bench.measure import Measure
from ledger import Ledger
from ledger.adapters.langgraph import LedgerSaver
from ledger.adapters.openai_agents import LedgerSession
from ledger.adapters.pydantic_ai import LedgerCapability

TURNS, WINDOW, CHARS = 100, 41, 4000


def plain(ledger: Ledger) -> None:
    with ledger.run("chat") as run:
        run.append({"role": "user", "content": text(CHARS)})
        run.rewrite(run.context()[-WINDOW:])
        run.append({"role": "assistant", "content": text(CHARS)})


def langgraph(ledger: Ledger) -> None:
    def answer(state: MessagesState) -> Any:
        dropped = [RemoveMessage(each.id or "") for each in state["messages"][:-WINDOW]]
        return {"messages": [*dropped, ("ai", text(CHARS))]}

    saver = LedgerSaver(ledger, idle=0)
    app: Any = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(saver)
    with saver.run("chat"):
        app.invoke({"messages": [("user", text(CHARS))]}, {"configurable": {"thread_id": "chat"}})


def pydantic(ledger: Ledger) -> None:
    model = FunctionModel(lambda *_: pydantic_ai.ModelResponse([pydantic_ai.TextPart(text(CHARS))]))
    window: Any = ProcessHistory(lambda messages: messages[-WINDOW:])
    agent = pydantic_ai.Agent(model, capabilities=[window, LedgerCapability(ledger, "chat")])
    agent.run_sync(text(CHARS))


async def _openai(ledger: Ledger, limit: int | None) -> None:
    agent = agents.Agent("chat", model=ScriptedModel([[assistant_message(text(CHARS))]]))
    settings = agents.SessionSettings(limit=limit)
    async with LedgerSession(ledger, "chat", session_settings=settings) as session:
        options = session.options(run_config=agents.RunConfig(tracing_disabled=True))
        await agents.Runner.run(session.wrap(agent), text(CHARS), **options)
        if limit is None:
            kept = await session.get_items(WINDOW - 1)
            await session.clear_session()
            await session.add_items(kept)


SIDES: dict[str, Callable[[Ledger], None]] = {
    "run.rewrite": plain,
    "LangGraph": langgraph,
    "pydantic-ai": pydantic,
    "OpenAI, a limit": lambda ledger: asyncio.run(_openai(ledger, WINDOW - 1)),
    "OpenAI, clear and add": lambda ledger: asyncio.run(_openai(ledger, None)),
}


def measure(folder: Path) -> Iterator[Measure]:
    for number, (name, turn) in enumerate(SIDES.items()):
        (own := folder / str(number)).mkdir()
        with Ledger(own / "chat.db") as ledger:
            for _ in range(TURNS):
                turn(ledger)
        disk = sum(each.stat().st_size for each in own.rglob("*") if each.is_file())
        detail = f"{disk / 2**20:.1f} MiB for {TURNS} turns, with {WINDOW} messages in sight"
        yield Measure(f"Disk / conversation: {name}", disk / (2 * TURNS * CHARS), 3, detail)
