"""The official SDKs drive the loop against servers that refuse invalid transcripts."""

import asyncio
import copy
import socket
import sys
from contextlib import ExitStack

import openai
import pytest

from ledger import Ledger, MissingExtra, ModelError
from ledger.adapters.models import AnthropicModel, OpenAIModel
from ledger.agent import Agent, Policy, ToolCall
from tests.support.providers import AnthropicServer, OpenAIServer, ResponsesServer
from tests.support.script import call
from tests.support.shop import Shop

PROVIDERS = {
    "chat": (OpenAIServer, OpenAIModel),
    "responses": (ResponsesServer, OpenAIModel),
    "messages": (AnthropicServer, AnthropicModel),
}
ASK = [call("ask_human", question="Go on?")]


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def run(tmp_path, shop):
    tools = [shop.tool("book", decision=True), shop.mail()]
    with Ledger(tmp_path / "agent.db", tools) as ledger, ledger.run("job") as opened:
        yield opened


@pytest.fixture(params=PROVIDERS)
def serve(request):
    server_type, model_type = PROVIDERS[request.param]
    with ExitStack() as stack:

        def start(*script, **options):
            server = stack.enter_context(server_type(*script))
            model = model_type("test", base_url=server.url, api_key="none", **options)
            stack.callback(model._client.close)
            return server, model

        yield start


@pytest.mark.slow
def test_a_whole_run(serve, run, shop, mode):
    server, model = serve(
        [call("book", order="A")],
        [call("book", order="B"), call("mail", order="B")],
        [ToolCall("book", '{"order": "C"')],
        [call("backtrack", to="before-book-2", reason="B is full.")],
        " ",
        [call("mail", order="A"), call("note", text="\ud800")],
        [call("finish", answer="Booked A.")],
        max_tokens=64_000,
    )
    agent = Agent(model)
    result = asyncio.run(agent.arun(run, "Book.")) if mode == "async" else agent.run(run, "Book.")
    assert (result.status, result.answer, result.spent.tokens) == ("done", "Booked A.", 70)
    assert shop.saw == ["book A", "book B", "unbook B", "mail A"]
    limit = "max_output_tokens" if isinstance(server, ResponsesServer) else "max_tokens"
    assert all(each[limit] == 64_000 for each in server.requests)


def test_forks_at_every_offset_compactions_and_a_changed_prompt(serve, run):
    first = [call("book", order="A"), call("mail", order="A"), call("note", text="x" * 1500)]
    server, model = serve(first, [call("book", order="B")], *[ASK] * 99)
    Agent(model).run(run, "Book.")
    for offset in range(run.head, -1, -1):
        run.backtrack(offset, reason="A person rewound it.")
        assert Agent(model).run(run).status == "blocked"
    assert len(server.requests) > 12
    assert Agent(model, instructions="Be brief.").run(run, answer="Yes.").status == "blocked"
    assert Agent(model, policy=Policy(context_tokens=500)).run(run, answer="Do.").reason == "Go on?"
    assert "compacted" in str(server.requests[-1])


def test_the_servers_do_refuse_what_a_rewind_can_break(serve, run):
    server, model = serve([call("book", order="A")], "Done.")
    Agent(model).run(run, "Book.")
    valid = server.requests[-1]
    history = "input" if isinstance(server, ResponsesServer) else "messages"
    said = next(
        at for at, e in enumerate(valid[history]) if e.get("role") not in ("system", "user")
    )
    for lost in (said, said + 1):
        del (broken := copy.deepcopy(valid))[history][lost]
        assert server.answer(broken)[0] == 400
    if isinstance(server, AnthropicServer):
        assert valid["messages"][said]["content"][0]["type"] == "thinking"
        assert "unbound" in str(server.answer(valid | {"system": "Another."}))


def test_a_run_can_change_provider(run, shop):
    with AnthropicServer([call("book", order="A")], ASK) as one, OpenAIServer("Done.") as other:
        first = AnthropicModel("test", base_url=one.url, api_key="none")
        with first._client, openai.OpenAI(base_url=other.url, api_key="none") as client:
            Agent(first).run(run, "Book.")
            second = Agent(OpenAIModel("test", client=client))
            assert asyncio.run(second.arun(run, answer="Yes.")).status == "done"
    assert "signature" not in str(other.requests)


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ((401, {"error": {"message": "No."}}), "Check the API key"),
        ((404, {}), "Check the model's name"),
        ((200, {"hello": "world"}), "Check the base URL"),
    ],
)
def test_a_servers_refusal_says_what_to_do_and_loses_nothing(serve, run, shop, answer, why):
    _, model = serve([call("book", order="A")], answer, "Done.")
    with pytest.raises(ModelError, match=why):
        Agent(model).run(run, "Book.")
    assert (Agent(model).run(run).status, shop.saw) == ("done", ["book A"])


def test_a_reply_that_stopped_for_an_unknown_reason_is_no_answer(serve, run):
    unfinished = {
        "choices": [{"message": {"content": "One moment"}, "finish_reason": "error"}],
        "content": [{"type": "text", "text": "One moment"}],
        "stop_reason": "pause_turn",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "One moment"}]}],
        "status": "cancelled",
    }
    assert Agent(serve((200, unfinished), "Done.")[1]).run(run, "Book.").answer == "Done."


def test_a_server_that_is_down_is_named(run):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unheard.getsockname()[1]}"
        with (
            openai.OpenAI(base_url=f"http://{host}", api_key="none", max_retries=0) as client,
            pytest.raises(ModelError, match=f"no answer at {host}"),
        ):
            Agent(OpenAIModel("test", client=client)).run(run, "Book.")


@pytest.mark.parametrize(("name", "kind"), [("openai", OpenAIModel), ("anthropic", AnthropicModel)])
def test_a_missing_sdk_names_its_extra(monkeypatch, name, kind):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingExtra, match=rf"\[{name}\]"):
        kind("test")
