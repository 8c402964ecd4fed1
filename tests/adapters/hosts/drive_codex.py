"""Run Codex against a scripted model. It is started in a network namespace that has only loopback.

The arguments are Codex, its own home, and JSON with the script and what to do to it. It prints the
requests that the model got.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", metrics_exporter = "none" }}
features.plugins = false
sandbox_workspace_write = {{ exclude_slash_tmp = true, exclude_tmpdir_env_var = true }}
model_providers.scripted = {{ name = "Scripted", base_url = "{url}", wire_api = "responses" }}
projects.{project}.trust_level = "trusted"
"""


def item_of(call_id, name, given):
    if isinstance(given, str):
        return {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": given}
    return {
        "type": "function_call",
        "call_id": call_id,
        "name": name,
        "arguments": json.dumps(given),
    }


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        id, calls = f"{time.time_ns()}", replies.pop(0) if replies else []
        text = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Done."}],
        }
        items = [item_of(f"{id}-{at}", *each) for at, each in enumerate(calls)] or [text]
        events = [{"type": "response.output_item.done", "item": each} for each in items]
        events.append({"type": "response.completed", "response": {"id": id}})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(each)}\n\n" for each in events).encode())

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    codex, home, job = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
    requests, replies = [], job["replies"]
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    url = f"http://127.0.0.1:{server.server_port}/v1"
    (home / ".codex/config.toml").write_text(
        CONFIG.format(url=url, project=json.dumps(str(Path.cwd())))
    )
    env = {"HOME": str(home), "CODEX_HOME": str(home / ".codex"), "PATH": "/usr/bin:/bin"}
    env |= {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
    trust = ["--dangerously-bypass-hook-trust"] * job["is_trusted"]  # Only in this throwaway home.
    words = [codex, "exec", *trust, "--sandbox", job["sandbox"], *job["words"]]
    with subprocess.Popen(words, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr) as process:
        while job["signal"] and process.poll() is None and not Path("ready").exists():
            time.sleep(0.01)
        if job["signal"]:
            process.send_signal(getattr(signal, job["signal"]))
    print(json.dumps([each["input"] for each in requests]))
