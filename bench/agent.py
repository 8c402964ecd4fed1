"""The agent loop's own cost for a turn, deep into a run, with an instant model and tools."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import httpx2
import openai

from bench.measure import Measure, timed
from ledger import Ledger, tool
from ledger.adapters.models import OpenAIModel
from ledger.agent import Agent, Policy, Prompt, Reply, ToolCall
from ledger.store.store import Store

TURNS, WINDOW = 500, 50


@tool(read_only=True)
def look(page: int) -> str:
    return f"{page:>1024}"


@tool(target="page", decision=True)
def change(page: int) -> str:
    return "Changed."


class Stopwatch:
    """A model that reads and writes by turns, and notes the time between its replies."""

    def __init__(self) -> None:
        self.turns: list[float] = []
        self.commits: list[float] = []
        self.committing, self.replied = 0.0, time.perf_counter()

    def reply(self, prompt: Prompt, /) -> Reply:
        self.turns.append(time.perf_counter() - self.replied)
        self.commits.append(self.committing)
        self.prompt, self.committing = prompt, 0
        call = ToolCall("look" if prompt.turn % 2 else "change", {"page": prompt.turn})
        self.replied = time.perf_counter()
        return Reply("Done.") if prompt.turn > TURNS + WINDOW // 2 else Reply(calls=[call])


def measure(folder: Path) -> Iterator[Measure]:
    model, append = Stopwatch(), Store.append

    def timed_append(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        try:
            return append(*args, **kwargs)
        finally:
            model.committing += time.perf_counter() - start

    # No compaction, so that the last prompt holds every turn.
    policy = Policy.preset("default").replace(turns=None, context_tokens=10**9)
    with (
        patch.object(Store, "append", timed_append),
        Ledger(folder / "agent.db", [look, change]) as ledger,
        ledger.run("bench") as run,
    ):
        Agent(model, policy=policy).run(run, "Read and change every page.")

    whole, commits = (mean(each[-WINDOW:]) * 1000 for each in (model.turns, model.commits))
    early = mean(model.turns[10 : 10 + WINDOW]) - mean(model.commits[10 : 10 + WINDOW])
    yield Measure(
        f"Agent loop at turn {TURNS}, own ms a turn",
        whole - commits,
        2,
        f"{early * 1000:.2f} ms early on; apart: commits {commits:.2f} ms, "
        f"OpenAI SDK {_encoding_ms(model.prompt):.0f} ms for {len(model.prompt.messages)} messages",
    )


def _encoding_ms(prompt: Prompt) -> float:
    """Through the adapter and the SDK, to a transport that answers at once."""
    answer = {"choices": [{"message": {"role": "assistant", "content": "Done."}}]}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer))
    http = httpx2.Client(transport=transport)
    with openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http) as client:
        model = OpenAIModel("any", client=client)
        return min(timed(model.reply, prompt) for _ in range(5)) * 1000
