"""A framework's tool that an MCP server serves has that server for its destination."""

import asyncio
import sys
from types import SimpleNamespace

import pytest
from agents.mcp import MCPServerStdio
from pydantic_ai import Agent
from pydantic_ai.toolsets import FunctionToolset

from ledger import Ledger, Settings
from ledger.adapters.openai_agents import LedgerSession, declare
from ledger.adapters.pydantic_ai import LedgerCapability
from tests.adapters.mcp.host import Site
from tests.support.frameworks import OpenAIAgents, PydanticAI
from tests.support.shop import statuses

MAIL = {"subject": "Booked"}


@pytest.fixture
def opened(tmp_path):
    def open_ledger(name="send_mail", **options):
        tools = [declare(name, outbox=True, **options)]
        return Ledger(tmp_path / "agent.db", tools, settings=Settings(backoff_seconds=0))

    return open_ledger


def test_what_is_staged_for_one_server_is_not_sent_to_another(opened, tmp_path):
    staging, production = (Site(tmp_path / each) for each in ("staging", "production"))

    async def ask(site, prompt, script, *, commit):
        site.folder.mkdir(exist_ok=True)
        parameters = {"command": sys.executable, "args": [*map(str, site.unreliable()[1:])]}
        server = MCPServerStdio(parameters, client_session_timeout_seconds=60)
        with opened() as ledger:
            fake = OpenAIAgents(ledger)
            async with server, LedgerSession(ledger, "trip") as session:
                agent = session.wrap(fake.agent(script, mcp_servers=[server]))
                await fake.drive(session, agent, prompt)
                return statuses(await session.run.acommit()) if commit else None

    asyncio.run(ask(staging, "Book.", [("send_mail", MAIL), "Staged."], commit=False))
    assert asyncio.run(ask(production, None, ["Done."], commit=True)) == ["queued"]
    asyncio.run(ask(staging, None, ["Done."], commit=True))
    assert (staging.saw("send_mail"), production.saw("send_mail")) == ([MAIL], [])


def stage(ledger, run, url, sent):
    """Through a toolset with a client's transport, as an `MCPToolset` has."""

    def send_mail(subject: str) -> None:
        sent.append(url)

    served = FunctionToolset([send_mail])
    served.client = SimpleNamespace(transport=SimpleNamespace(url=url))
    agent = Agent(
        PydanticAI(ledger).model([("shop_send_mail", MAIL), "Staged."]),
        toolsets=[served.prefixed("shop"), FunctionToolset()],
        capabilities=[LedgerCapability(ledger, run)],
    )
    asyncio.run(agent.run("Book."))


def test_a_toolsets_server_is_logged_without_its_token(opened):
    with opened("shop_send_mail") as ledger:
        stage(ledger, "trip", url := "https://shop.example/mcp?token=plum-tart", sent := [])
        [effect] = ledger.run("trip").commit()
    assert (effect.destination, sent) == ("mcp:https://shop.example/mcp", [url])


@pytest.mark.parametrize("declared", [False, True])
def test_runs_with_a_server_each_never_get_each_others(opened, declared):
    urls, sent = ["https://a.example", "https://b.example"], []
    with opened("shop_send_mail", **{"destination": "shops"} if declared else {}) as ledger:
        for url in urls:
            stage(ledger, url, url, sent)
        [effect] = ledger.run(urls[0]).commit()
        logged = [each.destination for each in ledger.effects()]
    assert logged == (["shops"] * 2 if declared else [f"mcp:{each}" for each in urls])
    assert (effect.status, sent) == ("applied", urls[:1])
