"""Loopback servers that speak the providers' APIs, and refuse what those providers refuse."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Invalid(Exception):
    pass


def expect(condition, complaint):
    if not condition:
        raise Invalid(complaint)


class Provider(ThreadingHTTPServer):
    """Answers valid requests from a script: text, a list of `ToolCall`s, or (status, body)."""

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        self.script, self.requests = list(script), []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        try:
            self.check(request)
        except Invalid as error:
            return 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        self.requests.append(request)
        line = self.script.pop(0)
        if isinstance(line, tuple):
            return line
        return 200, self.reply(request, *((line, []) if isinstance(line, str) else ("", line)))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer = self.server.answer(request)
        is_stream = request.get("stream") and status == 200
        body = as_stream(events_of(answer)) if is_stream else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class OpenAIServer(Provider):
    """Like many local servers, it numbers the calls of every reply from 0."""

    prefix = "/v1"

    def check(self, request):
        due, seen = set(), set()
        for each in request["messages"]:
            if each["role"] == "tool":
                expect(each["tool_call_id"] in due, "a result without its call")
                due.remove(each["tool_call_id"])
                continue
            expect(not due, "a call without its result")
            expect(each["content"] or each.get("tool_calls"), "an empty message")
            expect(each.get("tool_calls") != [], "an empty list of calls")
            for made in each.get("tool_calls", ()):
                expect(made["id"] not in seen, "a call id used twice")
                expect(made["function"]["arguments"].endswith("}"), "malformed arguments")
                seen.add(made["id"])
                due.add(made["id"])
        expect(not due, "a call without its result")

    def reply(self, request, text, calls):
        made = [
            {
                "id": f"call_{index}",
                "type": "function",
                "function": {"name": each.name, "arguments": as_text(each.arguments)},
            }
            for index, each in enumerate(calls)
        ]
        message = {"role": "assistant", "content": text or None, "tool_calls": made or None}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"total_tokens": 10}}


class ResponsesServer(Provider):
    """Takes tools only through Responses, and pairs each reasoning item with the item after it."""

    prefix = "/v1"

    def check(self, request):
        expect("input" in request, "To use function tools with this model, use /v1/responses.")
        expect(request["store"] is False, "this organisation stores nothing")
        expect(all(each["strict"] is False for each in request["tools"]), "not a strict schema")
        due, seen, thought = set(), set(), None
        for each in request["input"]:
            if each.get("type") == "reasoning":
                expect(each["encrypted_content"] == f"sealed-{each['id']}", "altered reasoning")
                thought = each["id"]
                continue
            if thought or each.get("id", "").endswith("_0"):
                expect(each.get("id") == f"{thought}_0", "reasoning and its item were parted")
            thought = None
            if each.get("type") == "function_call":
                expect(each["call_id"] not in seen, "a call id used twice")
                expect(each["arguments"].endswith("}"), "malformed arguments")
                seen.add(each["call_id"])
                due.add(each["call_id"])
            elif each.get("type") == "function_call_output":
                expect(each["call_id"] in due, "a result without its call")
                due.remove(each["call_id"])
            else:
                expect(not due, "a call without its result")
        expect(not due, "a call without its result")

    def reply(self, request, text, calls):
        id = f"rs{len(self.requests)}"
        said = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        items = [said] * bool(text) + [
            {"type": "function_call", "call_id": f"call_{index}", "name": each.name}
            | {"arguments": as_text(each.arguments)}
            for index, each in enumerate(calls)
        ]
        output = [
            {"type": "reasoning", "id": id, "summary": [], "encrypted_content": f"sealed-{id}"},
            *(each | {"id": f"{id}_{index}"} for index, each in enumerate(items)),
        ]
        return {"status": "completed", "output": output, "usage": {"total_tokens": 10}}


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


class AnthropicServer(Provider):
    """Each reply opens with an empty thinking block, which is bound to all that came before it."""

    prefix = ""

    def signature(self, request, count):
        before = [request["system"], request["tools"], request["messages"][:count]]
        return hashlib.sha256(json.dumps(before, sort_keys=True).encode()).hexdigest()

    def check(self, request):
        due, seen = [], set()
        for index, message in enumerate(request["messages"]):
            blocks = message["content"]
            expect(message["role"] == ("user", "assistant")[index % 2], "roles must alternate")
            expect(blocks and all(e.get("text", "-").strip() for e in blocks), "an empty message")
            results = [each.get("tool_use_id") for each in blocks]
            expect(set(results[: len(due)]) == set(due), "a call without its result")
            expect(not any(results[len(due) :]), "a result without its call")
            due = [each["id"] for each in blocks if each["type"] == "tool_use"]
            for id in due:
                expect(re.fullmatch(r"[\w-]+", id) and id not in seen, "a call id used twice")
                seen.add(id)
            for each in blocks:
                if each["type"] == "thinking":
                    expect(each["signature"] == self.signature(request, index), "unbound thinking")
        expect(len(request["messages"]) % 2, "the last message must be the user's")

    def reply(self, request, text, calls):
        signature = self.signature(request, len(request["messages"]))
        content = [
            {"type": "thinking", "thinking": "", "signature": signature},
            *([{"type": "text", "text": text}] if text else []),
            *(
                {"type": "tool_use", "id": f"toolu_{index}", "name": e.name, "input": e.arguments}
                for index, e in enumerate(calls)
            ),
        ]
        usage = {"input_tokens": 3, "cache_read_input_tokens": 5, "output_tokens": 2}
        return {"role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}


def events_of(message):
    """One of Anthropic's messages as its stream's events, with each text in two pieces."""
    usage = message.get("usage", {})
    start = {"content": [], "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        texts = {key: block[key] for key in ("text", "thinking") if key in block}
        empty = {key: "" for key in (*texts, "signature") if key in block}
        if "input" in block:
            texts["partial_json"], empty["input"] = as_text(block["input"] or ""), {}
        deltas = [
            {"type": "input_json_delta" if key == "partial_json" else f"{key}_delta", key: piece}
            for key, text in texts.items()
            for piece in (text[:3], text[3:])
        ]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": e} for e in deltas)
        yield {"type": "content_block_stop", "index": index}
    counts = {"input_tokens": None, "output_tokens": usage.get("output_tokens", 0)}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"]},
        "usage": counts,
    }
    yield {"type": "message_stop"}


def as_stream(events):
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
