"""An MCP server that goes wrong on request, alone or in front of a real one.

`python unreliable.py FOLDER [COMMAND...]`. Without a command it is a shop. A test asks for a fault
by writing its name to `FOLDER/TOOL.fault`, and finds each call that was carried out in
`FOLDER/calls.jsonl`. It speaks the protocol by hand, since no SDK would misbehave like this.
"""

import inspect
import json
import os
import subprocess
import sys
import time
from pathlib import Path

TYPES = {str: "string", int: "integer"}


def saying(text, *, is_error=False):
    content = [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": is_error, "resultType": "complete"}}


def describe(function):
    parameters = inspect.signature(function).parameters.values()
    schema = {
        "type": "object",
        "properties": {each.name: {"type": TYPES[each.annotation]} for each in parameters},
        "required": [each.name for each in parameters if each.default is each.empty],
    }
    hints = {"annotations": {"readOnlyHint": True}} if function.__name__.startswith("list_") else {}
    return {"name": function.__name__, "inputSchema": schema, **hints}


def calls_in(folder):
    path = folder / "calls.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class Unreliable:
    def __init__(self, folder, tools=(), behind=()):
        self.folder, self.tools = folder, {each.__name__: each for each in tools}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.behind = subprocess.Popen(behind, **pipes) if behind else None

    def serve(self):
        (self.folder / "server.pid").write_text(str(os.getpid()))
        for line in sys.stdin:
            message = json.loads(line)
            if "id" not in message:
                self.forward(message)
            elif (answer := self.answer(message)) is not None:
                print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)

    def forward(self, message):
        if self.behind:
            print(json.dumps(message), file=self.behind.stdin, flush=True)
            if "id" in message:
                return next(each for each in map(json.loads, self.behind.stdout) if "id" in each)
        return None

    def answer(self, request):
        method, params = request["method"], request.get("params", {})
        subject = params["name"] if method == "tools/call" else method.replace("/", "-")
        path = self.folder / f"{subject}.fault"
        fault, *rest = path.read_text().split("\n") if path.exists() else [None]
        if fault is not None:
            path.write_text("\n".join(rest))
        match fault:
            case "lost request":
                return saying("Gateway timeout", is_error=True)
            case "declined":
                return saying("Card declined", is_error=True)
            case "bad token":
                return saying(f"{os.environ['SHOP_TOKEN']} has expired", is_error=True)
            case "refusal":
                return {"error": {"code": -32603, "message": "Not now"}}
        answer = self.carry_out(request, method, params)
        match fault:
            case "lost reply":
                return saying("Gateway timeout", is_error=True)
            case "silence":
                return None
            case "death":
                os._exit(1)
            case "delay":
                while not (self.folder / "go").exists() and os.getppid() != 1:
                    time.sleep(0.01)
        return answer

    def carry_out(self, request, method, params):
        if method == "tools/call":
            name, args = params["name"], params.get("arguments", {})
            answer = saying(self.tools[name](**args)) if name in self.tools else None
            answer = answer or self.forward(request)
            with (self.folder / "calls.jsonl").open("a") as file:
                print(json.dumps([name, args]), file=file)
            return answer
        answer = self.forward(request)
        if method == "tools/list":
            theirs = answer["result"] if answer else {"tools": []}
            tools = [*theirs["tools"], *map(describe, self.tools.values())]
            return {"result": theirs | {"tools": tools}}
        if method == "initialize" and not answer:
            info = {"name": "shop", "version": "1"}
            agreed = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
            return {"result": {**agreed, "serverInfo": info}}
        return answer or {"error": {"code": -32601, "message": "Method not found"}}


def shop(folder):
    def charge(order: str, cents: int, reference: str = ""):
        return f"receipt-{order}"

    def refund(order: str, reference: str = ""):
        return "refunded"

    def list_charges():
        calls = calls_in(folder)
        refunded = [args["order"] for name, args in calls if name == "refund"]
        charges = [args for name, args in calls if name == "charge"]
        return json.dumps([each | {"refunded": each["order"] in refunded} for each in charges])

    def send_mail(subject: str):
        return "sent"

    return [charge, refund, list_charges, send_mail]


if __name__ == "__main__":
    folder, command = Path(sys.argv[1]), sys.argv[2:]
    Unreliable(folder, () if command else shop(folder), command).serve()
