"""What the models send and how they read answers, through the SDKs but with no socket."""

import asyncio
import json

import anthropic
import httpx2
import openai
import pytest

from ledger import ContextOverflow, InvalidValue, ModelError
from ledger.adapters.models import AnthropicModel, OpenAIModel
from ledger.agent import Prompt, Reply, ToolSpec
from tests.support.providers import as_stream, events_of

LOCAL, OPENAI = "http://127.0.0.1/v1", "https://api.openai.com/v1"
TASK = {"role": "user", "content": "Pay."}
PAY = ToolSpec("pay", "Pay someone.", {"type": "object"})
ARGUMENTS = '{"to": "ana"}'


class Peer:
    """Gives the answers in order, and the last one from then on. Each may come with a status."""

    def __init__(self, kind, *answers, url=LOCAL, mode="sync", **options):
        self.answers, self.routes, self.sent, self.mode = list(answers), [], [], mode
        prefix = "Async" if mode == "async" else ""
        http = getattr(httpx2, f"{prefix}Client")(transport=httpx2.MockTransport(self.answer))
        sdk, name = (openai, "OpenAI") if kind is OpenAIModel else (anthropic, "Anthropic")
        make = getattr(sdk, prefix + name)
        client = make(base_url=url, api_key="none", http_client=http, max_retries=0)
        self.model = kind(options.pop("name", "test"), client=client, **options)

    def answer(self, request):
        self.routes.append(request.url.path.rpartition("/")[2])
        self.sent.append(json.loads(request.content))
        answer = self.answers.pop(0) if self.answers[1:] else self.answers[0]
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        if isinstance(body, dict | list):
            headers = {"content-type": "application/json"}
            return httpx2.Response(status, content=json.dumps(body), headers=headers)
        return httpx2.Response(status, content=body, headers={"content-type": "text/event-stream"})

    def ask(self, *history):
        prompt = Prompt("Be good.", [TASK, *history], [PAY], 1)
        if self.mode == "async":
            return asyncio.run(self.model.areply(prompt))
        return self.model.reply(prompt)

    def send_back(self, reply, text=None, arguments=ARGUMENTS):
        """What is sent for the reply, once the loop has given its calls new ids."""
        calls = [{"id": "new", "name": each.name, "arguments": arguments} for each in reply.calls]
        said = {"role": "assistant", "content": text or reply.text, "tool_calls": calls}
        self.ask(said | {"native": json.loads(json.dumps(reply.native))})
        request = self.sent[-1]
        return request["input"][1:] if "input" in request else request["messages"][-1]


def text(words):
    return {"type": "text", "text": words}


def chat(reason="tool_calls", on_call=None, **fields):
    made = {"id": "c", "function": {"name": "pay", "arguments": ARGUMENTS}, **(on_call or {})}
    message = {"role": "assistant", "content": "Paying ana.", "tool_calls": [made], **fields}
    return {"choices": [{"message": message, "finish_reason": reason}]}


def response(*items, status="completed", why=None):
    return {"output": list(items), "status": status, "incomplete_details": why and {"reason": why}}


def said(words, **fields):
    parts = [{"type": "output_text", "text": words, "annotations": []}]
    return {
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": parts,
    } | fields


def message(*blocks, reason="tool_use"):
    return {"content": list(blocks), "stop_reason": reason}


def error(words, status=400, **fields):
    return status, {"error": {"message": words, **fields}}


CALL = {"type": "function_call", "id": "fc", "call_id": "c", "name": "pay", "arguments": ARGUMENTS}
THOUGHT = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "gAAA", "new": 1}
USE = {"type": "tool_use", "id": "c", "name": "pay", "input": {"to": "ana"}}
SIGNED = {"type": "thinking", "thinking": "Who is owed?", "signature": "EqQB"}
EITHER = chat() | response(CALL)
MOVE = error("To use function tools, use /v1/responses or set reasoning_effort to 'none'.")


@pytest.mark.parametrize(
    ("url", "options", "route"),
    [
        (None, {}, "responses"),
        ("https://eu.api.openai.com/v1", {}, "responses"),
        (OPENAI, {"max_tokens": 4000, "stop": None}, "responses"),
        (OPENAI, {"seed": 1}, "completions"),
        (OPENAI, {"extra_body": {"max_tokens": 9}}, "completions"),
        (LOCAL, {}, "completions"),
        (LOCAL, {"reasoning": {"effort": "low"}}, "responses"),
    ],
)
def test_the_server_and_the_options_choose_the_api(monkeypatch, url, options, route):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    peer = Peer(OpenAIModel, EITHER, url=url, **options)
    assert (peer.ask().calls[0].name, peer.routes) == ("pay", [route])


def test_chat_options_are_translated_and_nothing_is_stored():
    peer = Peer(
        OpenAIModel,
        EITHER,
        url=OPENAI,
        max_completion_tokens=4000,
        temperature=0,
        reasoning_effort="low",
        verbosity="low",
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": {}}},
        tool_choice={"type": "function", "function": {"name": "pay"}},
    )
    peer.ask()
    tool = {"name": "pay", "description": "Pay someone.", "parameters": PAY.schema}
    assert peer.sent[0] == {
        "model": "test",
        "instructions": "Be good.",
        "input": [TASK],
        "tools": [{"type": "function", "strict": False, **tool}],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 4000,
        "temperature": 0,
        "reasoning": {"effort": "low"},
        "text": {"verbosity": "low", "format": {"type": "json_schema", "name": "a", "schema": {}}},
        "tool_choice": {"type": "function", "name": "pay"},
    }


@pytest.mark.parametrize(
    ("url", "refusal", "first", "then"),
    [
        (LOCAL, MOVE, "completions", "responses"),
        (LOCAL, error("Only supported in v1/responses.", 404), "completions", "responses"),
        (OPENAI, error("It is not supported with the Responses API."), "responses", "completions"),
        (OPENAI, error("Missing scopes: api.responses.write", 401), "responses", "completions"),
        (OPENAI, (404, {}), "responses", "completions"),
    ],
)
def test_a_server_that_wants_the_other_api_is_asked_wrongly_once(url, refusal, first, then, mode):
    peer = Peer(OpenAIModel, refusal, EITHER, url=url, mode=mode)
    assert peer.ask().calls == peer.ask().calls != []
    assert peer.routes == [first, then, then]


def test_a_change_of_api_that_does_not_help_ends_and_is_not_kept():
    peer = Peer(OpenAIModel, MOVE, MOVE, EITHER)
    with pytest.raises(ModelError, match="refused"):
        peer.ask()
    peer.ask()
    assert peer.routes == ["completions", "responses", "completions"]


def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning_again():
    refusal = error("Encrypted content is not supported with this model.")
    peer = Peer(OpenAIModel, refusal, EITHER, url=OPENAI)
    assert peer.ask() == peer.ask()
    assert ["include" in each for each in peer.sent] == [True, False, False]


def test_an_option_is_never_dropped_to_reach_an_api():
    with pytest.raises(ModelError, match="has no seed="):
        Peer(OpenAIModel, MOVE, seed=1).ask()
    with pytest.raises(InvalidValue, match=r"seed=.*reasoning="):
        Peer(OpenAIModel, seed=1, reasoning={})
    with pytest.raises(InvalidValue, match="decides previous_response_id="):
        Peer(OpenAIModel, previous_response_id="resp")


def test_reasoning_items_and_phases_go_back_in_their_places():
    items = [
        THOUGHT,
        said("First ana.", id="m1", phase="commentary"),
        THOUGHT | {"id": "rs2"},
        CALL,
        said("Then bo.", id="m2", phase="final_answer"),
    ]
    peer = Peer(OpenAIModel, response(*items), url=OPENAI)
    reply = peer.ask()
    assert reply.text == "First ana.\n\nThen bo."
    assert peer.send_back(reply) == [*items[:3], CALL | {"call_id": "new"}, items[4]]


@pytest.mark.parametrize(
    "items",
    [[CALL, THOUGHT], [THOUGHT | {"encrypted_content": None}, CALL]],
    ids=["nothing follows it", "it is only an id"],
)
def test_reasoning_that_the_server_would_refuse_is_left_out(items):
    peer = Peer(OpenAIModel, response(*items), url=OPENAI)
    bare = {"type": "function_call", "call_id": "new", "name": "pay", "arguments": ARGUMENTS}
    assert peer.send_back(peer.ask()) == [bare]


def test_thinking_of_one_api_is_not_sent_to_the_other():
    reply = Peer(OpenAIModel, response(THOUGHT, CALL), url=OPENAI).ask()
    assert "gAAA" not in str(Peer(OpenAIModel, EITHER).send_back(reply))
    reply = Peer(OpenAIModel, chat(reasoning="Hm.")).ask()
    assert "Hm." not in str(Peer(OpenAIModel, EITHER, url=OPENAI).send_back(reply))


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "gA"}]},
        {"reasoning_content": ""},
        {"reasoning_text": "Hm.", "reasoning_opaque": "gA"},
        {"thinking_blocks": [SIGNED]},
        {"content": [text("So. "), {"type": "thinking", "thinking": [text("Hm.")]}, text("Pay.")]},
    ],
    ids=min,
)
def test_a_compatible_servers_reasoning_goes_back_where_it_came(fields):
    signed = {
        "extra_content": {"google": {"thought_signature": "Cg"}},
        "provider_specific_fields": {"thought_signature": "Cg"},
    }
    peer = Peer(OpenAIModel, chat(on_call=signed, annotations=[], **fields))
    sent = peer.send_back(peer.ask())
    assert fields.items() <= sent.items()
    assert signed.items() <= sent["tool_calls"][0].items()
    assert "annotations" not in sent


def test_a_server_that_insists_on_thinking_gets_a_stand_in_only_where_there_is_none():
    own = {"extra_content": {"google": {"thought_signature": "Cg"}}}
    thinker = chat(reasoning_content="Hm.", on_call=own)
    first = error("The `reasoning_content` in the thinking mode must be passed back to the API.")
    second = error("Function call is missing a thought_signature in functionCall parts.")
    peer = Peer(OpenAIModel, thinker, first, second, thinker)
    reply = peer.ask()
    sent = peer.send_back(Reply(reply.text, reply.calls))
    assert sent["reasoning_content"] == " "
    assert "skip_thought_signature_validator" in str(sent["tool_calls"][0]["extra_content"])
    sent = peer.send_back(reply)
    assert sent["reasoning_content"] == "Hm."
    assert own.items() <= sent["tool_calls"][0].items()
    assert len(peer.sent) == 5


@pytest.mark.parametrize("streamed", [False, True])
def test_signed_blocks_go_back_in_their_places(streamed, mode):
    hidden, empty = {"type": "redacted_thinking", "data": "Em"}, SIGNED | {"thinking": ""}
    blocks = [SIGNED, text("First ana. "), hidden, text("Now."), empty, USE]
    answer = as_stream(events_of(message(*blocks))) if streamed else message(*blocks)
    peer = Peer(AnthropicModel, answer, mode=mode, max_tokens=64_000 if streamed else 99)
    assert peer.send_back(peer.ask())["content"] == [*blocks[:-1], USE | {"id": "new"}]
    assert [each.get("stream", False) for each in peer.sent] == [streamed] * 2


@pytest.mark.parametrize(
    ("kind", "url", "answer"),
    [
        (OpenAIModel, OPENAI, response(THOUGHT, said("Paying ana.", id="m"), CALL)),
        (OpenAIModel, LOCAL, chat(content=[SIGNED, text("Paying ana.")])),
        (AnthropicModel, LOCAL, message(SIGNED, text("Paying ana."), USE)),
    ],
)
def test_what_a_redactor_takes_from_a_reply_is_not_in_its_native(kind, url, answer):
    peer = Peer(kind, answer, url=url)
    reply = peer.ask()
    assert reply.native
    assert "ana" not in str(reply.native)
    sent = str(peer.send_back(reply, "Paying [a name].", '{"to": "[a name]"}'))
    assert (sent.count("[a name]"), "ana" in sent) == (2, False)


@pytest.mark.parametrize(
    ("kind", "url", "answer"),
    [
        (OpenAIModel, OPENAI, response(THOUGHT | {"summary": ["Hm\ud83d"]}, CALL)),
        (OpenAIModel, LOCAL, chat(reasoning_content="Hm\ud83d")),
        (AnthropicModel, LOCAL, message(SIGNED | {"thinking": "Hm\ud83d"}, USE)),
    ],
    ids=["responses", "chat", "messages"],
)
def test_thinking_with_half_a_character_is_left_out(kind, url, answer):
    peer = Peer(kind, answer, url=url)
    sent = str(peer.send_back(peer.ask()))
    assert ("pay" in sent, "Hm" in sent) == (True, False)


@pytest.mark.parametrize(("total", "tokens"), [(12, 12), (12.0, 12), (0, None), ("n/a", None)])
def test_the_loop_is_left_to_estimate_tokens_that_a_server_does_not_count(total, tokens):
    for answer, url in (chat(), LOCAL), (response(CALL), OPENAI):
        peer = Peer(OpenAIModel, answer | {"usage": {"total_tokens": total}}, url=url)
        assert peer.ask().tokens == tokens


def test_thinking_that_was_stored_with_its_text_still_goes_back():
    layout = [SIGNED, text("Paying."), {"type": "tool_use"}]
    peer = Peer(AnthropicModel, message(USE))
    stored = Reply("Paying.", peer.ask().calls, native={"model": "anthropic:test", "data": layout})
    assert peer.send_back(stored)["content"] == [*layout[:2], USE | {"id": "new"}]


def test_a_stream_that_ends_at_any_event_is_no_reply(mode):
    events = list(events_of(message(SIGNED, text("Paying."), USE)))
    answers = [as_stream(events[:count]) for count in range(len(events) + 1)]
    peer = Peer(AnthropicModel, *answers, mode=mode, max_tokens=64_000)
    for _ in events:
        with pytest.raises(ModelError, match="broke off"):
            peer.ask()
    assert peer.ask().calls[0].arguments == ARGUMENTS


def test_a_connection_that_drops_in_a_stream_is_no_reply(mode):
    def chunks():
        yield as_stream(list(events_of(message(USE)))[:-1])
        raise httpx2.ReadError("Connection reset")

    async def async_chunks():
        for each in chunks():
            yield each

    body = async_chunks() if mode == "async" else chunks()
    with pytest.raises(ModelError, match=r"no answer at 127\.0\.0\.1: Connection reset"):
        Peer(AnthropicModel, body, mode=mode, max_tokens=64_000).ask()


def test_streamed_arguments_that_are_unfinished_are_not_completed():
    body = as_stream(events_of(message(USE | {"input": '{"cents": 5'}, USE | {"input": {}})))
    calls = Peer(AnthropicModel, body, max_tokens=64_000).ask().calls
    assert [each.arguments for each in calls] == ['{"cents": 5', {}]


@pytest.mark.parametrize(
    ("words", "raised"),
    [("prompt is too long: 9 > 8", ContextOverflow), ("Overloaded", ModelError)],
)
def test_an_error_inside_a_stream_is_raised(words, raised, mode):
    events = [*list(events_of(message(USE)))[:-2], {"type": "error", "error": {"message": words}}]
    with pytest.raises(ModelError, match=words) as caught:
        Peer(AnthropicModel, as_stream(events), mode=mode, max_tokens=64_000).ask()
    assert caught.type is raised


REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}


@pytest.mark.parametrize(
    ("answer", "stop", "calls"),
    [
        (message(SIGNED, USE, USE, reason="schema_enforcement_failed"), "cut", 0),
        (message(SIGNED, USE, reason="refusal"), "refused", 0),
        (message(USE, USE, reason="max_tokens"), "cut", 2),
        (chat("error", reasoning="Hm."), "cut", 0),
        (chat("content_filter"), "refused", 0),
        (chat("length"), "cut", 1),
        (response(THOUGHT, CALL, status="failed"), "cut", 0),
        (response(THOUGHT, CALL, status="incomplete", why="content_filter"), "refused", 0),
        (response(CALL, REFUSAL), "refused", 0),
        (response(CALL, status="incomplete", why="max_output_tokens"), "cut", 1),
    ],
)
def test_a_reply_that_the_provider_disowns_has_no_calls(answer, stop, calls):
    kind = AnthropicModel if "content" in answer else OpenAIModel
    reply = Peer(kind, answer, url=OPENAI if "output" in answer else LOCAL).ask()
    assert (reply.stop, len(reply.calls)) == (stop, calls)
    assert calls or reply.native is None


TOO_LONG = "This model's maximum context length is 8192 tokens."
OVERFLOWS = {
    "OpenAI": error("No.", code="context_length_exceeded"),
    "Responses": error("Your input exceeds the context window of this model."),
    "vLLM": (400, {"object": "error", "message": TOO_LONG}),
    "OpenRouter": error("Provider returned error", metadata={"raw": json.dumps([TOO_LONG])}),
    "with status 200": error(TOO_LONG, 200),
    "llama.cpp": error("request (3018 tokens) exceeds the available context size (2048 tokens)"),
    "llama.cpp, later": error("Context size has been exceeded.", 500),
    "LM Studio": (400, {"error": "The number of tokens is greater than the context length"}),
    "SGLang": error("The input (9 tokens) is longer than the model's context length (8 tokens)."),
    "Ollama": error("prompt too long; exceeded max context length by 4 tokens"),
    "Groq": error("Please reduce the length of the messages or completion."),
    "Gemini": (400, [error("The count (9) exceeds the maximum number of tokens allowed (8)")[1]]),
    "xAI": error("This model's maximum prompt length is 8 but the request contains 9 tokens."),
    "Anthropic": error("prompt is too long: 9 tokens > 8 maximum"),
    "with max_tokens": error("input length and `max_tokens` exceed context limit: 7 + 2 > 8"),
    "Bedrock": (400, {"message": "Input is too long for requested model."}),
    "a proxy": (413, b"<h1>Request Entity Too Large</h1>"),
}
ROUTES = {
    "chat": (OpenAIModel, LOCAL),
    "responses": (OpenAIModel, OPENAI),
    "messages": (AnthropicModel, LOCAL),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_overflow_is_told_from_other_errors(route):
    others = {
        "a rate limit": error("Too many tokens: wait.", 429),
        "a bad option": error("max_tokens: 99999 > 64000, which is the maximum allowed"),
        "a long name": error("Invalid 'tools[0].name': string too long."),
        "a quoted request": (422, {"detail": [{"msg": "Field required", "input": TOO_LONG}]}),
        "a failure with status 200": error("The server had an error.", 200),
    }
    kind, url = ROUTES[route]
    peer = Peer(kind, *OVERFLOWS.values(), *others.values(), url=url)
    for name in (*OVERFLOWS, *others):
        with pytest.raises(ModelError) as caught:
            peer.ask()
        assert (caught.type is ContextOverflow) == (name in OVERFLOWS), name


@pytest.mark.parametrize("kind", [OpenAIModel, AnthropicModel])
def test_a_reply_that_ran_into_the_end_of_the_window_is_an_overflow(kind):
    reason = "model_context_window_exceeded"
    with pytest.raises(ContextOverflow):
        Peer(kind, chat(reason) | message(USE, reason=reason)).ask()
