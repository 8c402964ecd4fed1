"""A lenient server that says whatever it is told to, in any version of the protocol.

`python odd.py FOLDER [modern]`. It keeps each line that it hears in `FOLDER/heard.jsonl`. A request
whose `_meta` has `say` gets those lines, with its id in place of `$ID`.
"""

import json
import sys
from pathlib import Path

NAMES = ["order", "github/create issue", "größe:✓", "half\ud83d", "x" * 200 + "1", "x" * 200 + "2"]
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
TOOLS = [{"name": name, "inputSchema": SCHEMA, "x-price": 1} for name in NAMES]
LOOK = {"name": "look", "annotations": {"readOnlyHint": True}}
ABOUT = {"capabilities": {"tools": {}, "x-can": {}}, "serverInfo": {"name": "odd", "version": "1"}}


def answer(request, *, only_modern):
    params = request["params"] if isinstance(request.get("params"), dict) else {}
    version = params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
    if version not in ("2026-07-28", *([] if only_modern else [None])):
        data = {"supported": ["2026-07-28"], "requested": version}
        return {"error": {"code": -32022, "message": "Unsupported", "data": data}}
    match request["method"]:
        case "initialize":
            result = {"protocolVersion": params["protocolVersion"], **ABOUT}
        case "server/discover":
            result = {"supportedVersions": ["2026-07-28"], **ABOUT}
        case "tools/list" if "cursor" in params:
            result = {"tools": [LOOK, {"title": "No name"}], "ttlMs": 9}
        case "tools/list":
            result = {"tools": TOOLS, "nextCursor": "2", "ttlMs": 9, "_meta": {"page": 1}}
        case _:
            result = {"content": [{"type": "text", "text": params.get("name", "")}]}
    return {"result": result | ({"resultType": "complete"} if version else {}), "x-took": 1}


def lines_for(request):
    meta = request["params"].get("_meta", {}) if isinstance(request.get("params"), dict) else {}
    if "say" in meta:
        return [each.replace("$ID", json.dumps(request.get("id"))) for each in meta["say"]]
    if not {"id", "method"} <= request.keys():
        return []
    reply = answer(request, only_modern="modern" in sys.argv[2:])
    return [json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})]


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        with Path(sys.argv[1], "heard.jsonl").open("ab") as heard:
            heard.write(line)
        if isinstance(message := json.loads(line), list):
            lines = [f"[{','.join(each for request in message for each in lines_for(request))}]"]
        else:
            lines = lines_for(message)
        for each in lines:
            print(each, flush=True)
