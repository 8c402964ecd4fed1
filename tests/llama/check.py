"""The shipped schemas and the models against a real `llama-server`. Run it with `make llama`.

`LLAMA` names a folder that holds `bin/llama-server` and the `model.gguf` of `convert.py`.
"""

import asyncio
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from ledger import ContextOverflow, ModelError
from ledger.adapters.models import AnthropicModel, OpenAIModel
from ledger.agent import Prompt
from tests.support.postgres import free_port
from tests.support.schemas import BREAKS, FITS, SETS, shipped

APIS = {
    "chat": (OpenAIModel, "/v1", {"max_tokens": 12}),
    "responses": (OpenAIModel, "/v1", {"max_output_tokens": 12}),
    "streamed messages": (AnthropicModel, "", {"max_tokens": 64_000, "stop_sequences": ["."]}),
}


class Server:
    def __init__(self, folder):
        self.port, self.log = free_port(), folder / "llama.log"
        self.url = f"http://127.0.0.1:{self.port}"

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
        return False

    def ask(self, api, messages, tools=(), mode="sync", **more):
        kind, path, options = APIS[api]
        model = kind("smol", base_url=self.url + path, api_key="none", **options | more)
        prompt = Prompt("Be brief.", messages, tools, 1)
        with model._client:
            return asyncio.run(model.areply(prompt)) if mode == "async" else model.reply(prompt)

    def complaint_about(self, tools):
        """If a grammar does not parse, this build only logs that, and answers without one."""
        before = self.log.stat().st_size
        try:
            self.ask("chat", [user("Hello.")], tools, max_tokens=1)
        except ModelError as error:
            return str(error)
        logged = self.log.read_bytes()[before:].decode(errors="replace")
        return logged.partition("error parsing grammar")[2]


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home, server = Path(os.environ["LLAMA"]), Server(tmp_path_factory.mktemp("llama"))
    command = [home / "bin/llama-server", "--model", home / "model.gguf", "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(server.port), "--ctx-size", "2048"]
    command += ["--parallel", "1", "--threads", "1", "--temp", "0"]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja")]
    with (
        server.log.open("w") as output,
        subprocess.Popen(command, env={}, stdout=output, stderr=output) as process,
    ):
        try:
            while not server.is_ready():
                assert process.poll() is None, server.log.read_text()
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    return shipped(tmp_path_factory.mktemp("kits"))


@pytest.mark.parametrize("name", SETS)
def test_the_shipped_schemas_compile(server, specs, name):
    assert server.complaint_about(specs[name])[:300] == ""
    # With a bad tool added, the server logs the whole grammar. So each tool was in it.
    grammar = server.complaint_about([*specs[name], BREAKS[0]])
    for each in specs[name]:
        assert f"tool-{each.name.replace('_', '-')}-schema ::=" in grammar


def test_they_compile_all_together(server, specs):
    by_name = {each.name: each for name in reversed(SETS) for each in specs[name]}
    assert server.complaint_about(list(by_name.values()))[:300] == ""


@pytest.mark.parametrize("spec", [*FITS, *BREAKS], ids=lambda each: str(each.schema["properties"]))
def test_the_limits_are_where_the_fast_test_has_them(server, spec):
    complaint = server.complaint_about([spec])
    assert any(each in complaint for each in ("::=", "schema conversion")) == (spec in BREAKS)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("api", APIS)
def test_a_history_with_a_call_is_taken_and_answered(server, api, mode):
    made = {"id": "c1", "name": "say", "arguments": '{"it": "Hello"}'}
    messages = [
        user("Say hello."),
        {"role": "assistant", "content": "I will.", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c1", "content": "Said.", "failed": False},
        user("What is the capital of France?"),
    ]
    reply = server.ask(api, messages, FITS[:1], mode)
    assert "Paris" in reply.text
    assert reply.tokens > 40


@pytest.mark.parametrize("api", APIS)
def test_its_overflow_is_known_for_one(server, api):
    with pytest.raises(ContextOverflow, match="exceeds the available context size"):
        server.ask(api, [user("word " * 3000)])
