"""What no SDK would say passes too, and the server alone judges a call."""

import json
from contextlib import contextmanager
from decimal import Decimal

import pytest
from mcp.types.version import KNOWN_PROTOCOL_VERSIONS

from ledger.adapters.mcp.refusals import was_turned_away
from ledger.adapters.mcp.wire import RpcReply
from tests.adapters.mcp import odd
from tests.adapters.mcp.host import Site
from tests.adapters.mcp.plain_host import MODERN, US, PlainHost, heard_by, odd_server
from tests.support.command import PROGRAM
from tests.support.shop import eventually

pytestmark = pytest.mark.slow

CONTROLS = ["checkpoint", "backtrack", "commit", "audit"]
AMOUNT = "12345678901234567890.123456789"
BAD_COUNT = '"error": {"code": -32602, "message": "count?", "data": [1], "x": 2}'
SIGN_IN = '"error": {"code": -32042, "message": "Sign in", "data": {"elicitations": []}}'
RESULTS = [
    r'"result": {"content": [{"type": "text", "text": "Cut \ud83d \u0000 \u2028"}]}',
    f'"result": {{"structuredContent": {{"sum": {AMOUNT}, "huge": 1e999}}}}, "x-trace": 7',
    '"result": {"content": [7, {"type": "hologram"}]}, "error": null',
    '"result": {"toolResult": "done"}',
    '"result": null',
]
ERRORS = [BAD_COUNT, '"error": "Closed"', '"error": {"code": "E1"}', '"result": {"isError": true}']


def reply(body):
    return [f'{{"jsonrpc": "2.0", "id": $ID, {body}}}']


@contextmanager
def proxied(site, version="2025-11-25", policy=None):
    command = [PROGRAM, *site.arguments(odd_server(site), policy and site.policy(policy))]
    with PlainHost.of(command, version) as host:
        host.greet()
        yield host


def converse(host):
    """All that a host hears."""
    seen = [host.greet(), host.ask("tools/list"), host.ask("tools/list", cursor="2")]
    seen += [host.call(name, count=1) for name in [*odd.NAMES, "unlisted"]]
    seen += [host.call("order", count="3", note=None, half="\udc00"), host.call("order")]
    seen += [host.ask("tools/call", name="order", extra=1), host.ask("x/unknown", a="\ud83d")]
    seen += [host.call("order", say=reply(each), count=1) for each in RESULTS]
    seen += [host.call("order", say=reply(each)) for each in (BAD_COUNT, SIGN_IN)]
    for each in RESULTS + ERRORS:
        seen += [host.call("look", say=reply(each)), host.ask("x/unknown", say=reply(each))]
        seen.append(host.ask("resources/read", say=reply(each), uri="a:b"))
    seen.append(host.ask("tools/list", say=reply(BAD_COUNT)))
    seen.append(host.ask("tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "2099"}))

    asides = [
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32603, "message": "Closed"}}',
        '{"jsonrpc": "2.0", "id": [1], "result": {}}',
        '{"jsonrpc": "2.0", "method": "x/news", "params": [1], "x": 1}',
        '{"jsonrpc": "2.0", "id": 1.5, "method": "x/question"}',
    ]
    seen.append(host.call("order", say=[*asides, *reply(RESULTS[0])], count=1))
    seen += [host.hear() for _ in asides]
    host.send({"jsonrpc": "2.0", "id": 1.5, "result": "\ud83d", "x": 1})
    host.send({"jsonrpc": "2.0", "method": "x/note", "params": [1]})
    request = host.request("tools/call", name="order", arguments={"count": "$"}) | {
        "id": "",
        "x": 1,
    }
    host.send(json.dumps(request).replace('"$"', AMOUNT))
    return [*seen, host.hear()]


@pytest.mark.parametrize("version", KNOWN_PROTOCOL_VERSIONS)
def test_host_and_server_hear_the_same_with_the_proxy_as_without(site, version):
    (alone := Site(site.folder / "alone")).folder.mkdir()
    with PlainHost.of(odd_server(alone), version) as host:
        direct = converse(host)
    with PlainHost.of([PROGRAM, *site.arguments(odd_server(site))], version) as host:
        through = converse(host)

    tools = through[1]["result"]["tools"]
    assert [each["name"] for each in tools[-4:]] == CONTROLS
    del tools[-4:]
    assert through == direct

    def asked(site):
        return [each | {"id": 0} for each in heard_by(site) if each.get("method") != "tools/list"]

    assert asked(site) == asked(alone)
    assert asked(site)[-1]["params"]["arguments"] == {"count": Decimal(AMOUNT)}
    assert site.statuses() == ["applied"] * 15 + ["failed"] * 2 + ["applied"] * 2
    assert len({each.tool for each in site.effects()}) == len(odd.NAMES) + 1


def test_a_batch_gets_one_reply_without_what_was_cancelled(site):
    with proxied(site, "2025-03-26") as host:
        call, ping = host.request("tools/call", name="order"), host.request("ping")
        host.send([call, ping, slow := host.request("x/slow", say=[]), {"method": "x/note"}])
        host.send({"method": "notifications/cancelled", "params": {"requestId": slow["id"]}})
        assert {each["id"] for each in host.hear()} == {call["id"], ping["id"]}
    assert site.statuses() == ["applied"]


def test_a_host_need_not_wait_for_its_answers(site):
    with PlainHost.of([PROGRAM, *site.arguments(odd_server(site))]) as host:
        hello = host.request("initialize", protocolVersion="2024-11-05", clientInfo=US)
        rest = [host.request("tools/call", name="order"), host.request("ping")]
        messages = [hello, {"method": "notifications/initialized"}, *rest]
        host.send("\n".join(map(json.dumps, messages)))
    assert {host.hear()["id"] for _ in range(3)} == {1, 2, 3}
    assert [e["method"] for e in heard_by(site)[:2]] == ["initialize", "notifications/initialized"]


def test_what_is_no_message_stops_nothing(site):
    with proxied(site) as host:
        host.send('{"method": "tools/call", ')
        assert host.hear()["error"]["code"] == -32700
        assert "result" in host.call("order", say=["Welcome!", "", *reply(RESULTS[0])])


def test_an_error_that_leaves_a_doubt_keeps_all_that_the_server_said(site):
    result = {"isError": True, "content": [{"type": "image"}], "structuredContent": {"left": 2}}
    with proxied(site) as host:
        error = host.call("order", say=reply(BAD_COUNT), count=1)["error"]
        told = host.call("order", say=reply(f'"result": {json.dumps(result)}'), count=2)["result"]
    assert error.pop("message").startswith("count?\n\n[Ledger notice] in_doubt: ")
    assert error == {"code": -32602, "data": [1], "x": 2}
    assert (told["content"][0], told["structuredContent"]["left"]) == ({"type": "image"}, 2)
    assert "in_doubt" in told["content"][1]["text"]
    assert site.statuses() == ["in_doubt"] * 2


def test_a_cancellation_reaches_the_server_with_its_reason(site):
    with proxied(site) as host:
        host.send(call := host.request("tools/call", say=[], name="order"))
        eventually(lambda: heard_by(site)[-1]["method"] == "tools/call")
        params = {"requestId": call["id"], "reason": "Stop"}
        host.send({"method": "notifications/cancelled", "params": params})
        eventually(lambda: site.statuses() == ["in_doubt"])
    sent, cancellation = heard_by(site)[-2:]
    assert cancellation["params"] == {"requestId": sent["id"], "reason": "Stop"}


def test_a_call_is_not_turned_into_a_task(site):
    key, extensions = "io.modelcontextprotocol/clientCapabilities", {"x/other": {}}
    meta = {key: {"extensions": extensions | {"io.modelcontextprotocol/tasks": {}}}}
    with proxied(site, MODERN) as host:
        host.ask("tools/call", name="order", task={"ttl": 1}, _meta=meta)
    [sent] = [each["params"] for each in heard_by(site) if each["method"] == "tools/call"]
    assert ("task" in sent, sent["_meta"][key]) == (False, {"extensions": extensions})


def test_a_server_that_lists_nothing_yet_can_still_be_called(site):
    site.fail("tools-list", *["refusal"] * 9)
    with PlainHost.of([PROGRAM, *site.arguments(site.unreliable())]) as host:
        host.greet()
        assert host.ask("tools/list")["error"] == {"code": -32603, "message": "Not now"}
        assert host.call("send_mail", subject="Hello")["result"]["content"][0]["text"] == "sent"
    assert site.statuses() == ["applied"]


def test_arguments_of_another_type_or_another_name_do_not_evade_approval(site):
    with proxied(site, policy="tools.order.approval = 'args.count == 3'") as host:
        host.call("order", count=2, note=None)
        host.call("order", count="3")
        assert "allows no other" in str(host.call("ORDER", count=3))
    assert site.statuses() == ["applied", "awaiting_approval"]


def test_a_server_with_no_handshake_gets_deliveries_with_or_without_a_host(site):
    name = odd.NAMES[1]
    server, policy = odd_server(site, "modern"), site.policy(f"tools.'{name}'.approval = true")
    with PlainHost.of([PROGRAM, *site.arguments(server, policy)], MODERN) as host:
        assert host.call(name, count=1)["result"]["resultType"] == "complete"
    site.decide("approve", site.effects()[0])
    assert site.run_alone(server, policy)[0] == 0
    assert (site.statuses(), heard_by(site)[-1]["params"]["name"]) == (["applied"], name)


@pytest.mark.parametrize(
    ("said", "count", "is_certain"),
    [
        ("MCP error -32602: Input validation error: Invalid arguments for tool order: no", 1, True),
        ("MCP error -32602: Invalid arguments for tool pay: no", 1, False),
        ("Input validation error: '3' is not of type 'integer'", "3", True),
        ("Invalid input from the bank", 3, False),
        ("MCP error -32602: Output validation error: Invalid structured content", "3", False),
        ("Error executing tool order: 1 validation error for Receipt\n", "3", False),
        ("Gateway timeout", "3", False),
    ],
)
def test_only_a_refusal_ahead_of_the_tool_proves_that_nothing_happened(said, count, is_certain):
    error = RpcReply.saying(said, is_error=True)
    assert was_turned_away(error, "order", {"count": count}, odd.TOOLS[0]) == is_certain
