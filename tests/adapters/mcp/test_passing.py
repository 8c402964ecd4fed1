"""What a host gets through the proxy is what it gets from the server, in both eras of MCP."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from mcp import MCPError, StdioServerParameters
from mcp.types import ElicitResult, PromptReference

from tests.adapters.mcp.host import Host, Site

pytestmark = pytest.mark.slow

LIBRARY = [sys.executable, str(Path(__file__).with_name("library.py"))]
VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}


async def give_card(context, params):
    return ElicitResult(action="accept", content={"number": 7})


@pytest.fixture(scope="module", params=VERSIONS)
def era(request):
    return request.param


@pytest.fixture(scope="module")
def site(era, tmp_path_factory):
    return Site(tmp_path_factory.mktemp(era))


@pytest.fixture(scope="module")
def host(site, era):
    env = {"SHOP_TOKEN": "secret", "LEDGER_DB": "elsewhere.db"}
    options = {"mode": era, "elicitation_callback": give_card}
    with ExitStack() as stack:
        with patch.dict(os.environ, env):
            host = stack.enter_context(site.connect(LIBRARY, **options))
        yield host


@pytest.fixture(scope="module")
def direct(era):
    with Host.of(StdioServerParameters(command=LIBRARY[0], args=LIBRARY[1:]), mode=era) as host:
        yield host


def test_the_handshake_is_the_servers(host, direct, era):
    assert host.client.protocol_version == VERSIONS[era]
    assert host.client.instructions == "Be quiet."
    assert host.client.server_capabilities == direct.client.server_capabilities


@pytest.mark.parametrize(
    "question",
    [
        ("list_resources",),
        ("list_resource_templates",),
        ("read_resource", "library://hours"),
        ("read_resource", "library://scan/3"),
        ("list_prompts",),
        ("get_prompt", "review", {"title": "Dune"}),
        ("complete", PromptReference(name="review"), {"name": "title", "value": "Du"}),
        ("call_tool", "cover"),
        ("call_tool", "shelve", {"books": 1}),
        ("call_tool", "shelve", {"books": "1"}),
        ("call_tool", "setting", {}),
    ],
    ids=lambda question: question[0],
)
def test_answers_are_unchanged(host, direct, question):
    assert host.ask(*question) == direct.ask(*question)


@pytest.mark.parametrize("call", [("shelve", {"books": "many"}), ("shelve", {}), ("burn", {})])
def test_a_write_that_the_sdk_turns_away_has_only_failed(host, direct, site, call):
    assert host.ask("call_tool", *call) == direct.ask("call_tool", *call)
    assert site.statuses()[-1] == "failed"


def test_errors_are_unchanged(host, direct):
    errors = []
    for each in (host, direct):
        with pytest.raises(MCPError) as raised:
            each.ask("read_resource", "library://nothing")
        errors.append(raised.value.error)
    assert errors[0] == errors[1]


def test_tools_are_unchanged_and_keep_their_names(host, direct):
    theirs, ours = direct.tools(), host.tools()
    assert {name: ours[name] for name in theirs} == theirs
    assert list(ours)[-4:] == ["checkpoint", "backtrack", "commit", "ledger_audit"]
    assert "none, so it is not needed" in ours["commit"].description
    assert host.call("ledger_audit").startswith('Checkpoints: ["start"]')


def test_a_tool_that_appears_later_is_logged_too(host, site):
    assert host.call("audit") == "12 books"
    assert host.call("weed") == "weeded"
    assert [each.tool for each in site.effects()[-2:]] == ["audit", "weed"]


def test_progress_comes_through(host):
    reports = []

    async def hear(*report):
        reports.append(report)

    host.ask("call_tool", "shelve", {"books": 2}, progress_callback=hear)
    assert reports == [(1, 2, "Book 1"), (2, 2, "Book 2")]


def test_a_call_that_asks_the_user_is_one_effect(host, site):
    assert host.call("borrow", title="Dune") == "Dune is on card 7"
    assert [each.status for each in site.effects() if each.tool == "borrow"] == ["applied"]


def test_reads_are_logged_and_are_not_effects(host, site):
    effects = site.effects()
    host.call("cover")
    host.ask("get_prompt", "review", {"title": "Emma"})
    host.ask("read_resource", "library://scan/4")
    assert site.answered()[-3:] == [
        ("cover", "applied"),
        ("prompts:get", "applied"),
        ("resources:read", "applied"),
    ]
    assert site.effects() == effects


def test_the_server_gets_the_environment_but_for_the_store(host):
    assert host.call("setting", name="SHOP_TOKEN") == "secret"
    assert host.call("setting", name="LEDGER_DB") == "unset"
