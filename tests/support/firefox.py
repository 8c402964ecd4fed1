"""The Firefox that is installed, headless, and able to look up no name.

Playwright needs a command that this release lacks, so this speaks WebDriver BiDi itself. `Page` has
the few methods of Playwright's that the tests of both browsers use.
"""

import base64
import json
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from websockets.sync.client import connect

PROGRAM = shutil.which("firefox-esr") or shutil.which("firefox")
MISSING = "Firefox is not installed (no firefox-esr or firefox on PATH), so its tests were skipped."
_QUIET = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
}
_PATIENCE_SECONDS = 60


class Page:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, count(1), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self.set_viewport_size({"width": 1280, "height": 720})

    def _send(self, method, **params):
        self._socket.send(
            json.dumps({"id": (id := next(self._ids)), "method": method, "params": params})
        )
        while (reply := json.loads(self._socket.recv(_PATIENCE_SECONDS))).get("id") != id:
            if reply.get("params", {}).get("type") == "javascript":
                self.errors.append(reply["params"]["text"])
        if reply["type"] == "error":
            raise RuntimeError(f"{method}: {reply['message']}")
        return reply["result"]

    def _act(self, **source):
        self._send("input.performActions", context=self._context, actions=[source])

    def set_viewport_size(self, size):
        self._send("browsingContext.setViewport", context=self._context, viewport=size)

    def goto(self, address):
        self._send("browsingContext.navigate", context=self._context, url=address, wait="complete")

    def evaluate(self, expression):
        done = self._send(
            "script.evaluate",
            expression=f"JSON.stringify({expression}) ?? 'null'",
            target={"context": self._context},
            awaitPromise=False,
        )
        if done["type"] != "success":
            raise RuntimeError(done["exceptionDetails"]["text"])
        return json.loads(done["result"]["value"])

    def click(self, selector):
        x, y = self.evaluate(
            f"(each => (each.scrollIntoView({{block: 'center'}}), [each.getBoundingClientRect()]"
            ".flatMap(box => [box.x + box.width / 2, box.y + box.height / 2])))"
            f"(document.querySelector({json.dumps(selector)}))"
        )
        move = {"type": "pointerMove", "x": int(x), "y": int(y)}
        press = [{"type": each, "button": 0} for each in ("pointerDown", "pointerUp")]
        self._act(type="pointer", id="mouse", actions=[move, *press])

    def type(self, selector, text):
        self.click(selector)
        keys = text.replace("\n", "\ue006")
        strokes = [{"type": each, "value": key} for key in keys for each in ("keyDown", "keyUp")]
        self._act(type="key", id="keys", actions=strokes)

    def screenshot(self, path):
        taken = self._send("browsingContext.captureScreenshot", context=self._context)
        Path(path).write_bytes(base64.b64decode(taken["data"]))


@contextmanager
def open_page():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        prefs = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in _QUIET.items())
        Path(profile, "user.js").write_text("".join(prefs))
        command = [PROGRAM, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
        with (
            (log := Path(profile, "log")).open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=output) as process,
        ):
            try:
                deadline = time.monotonic() + _PATIENCE_SECONDS
                while not (found := re.search(r"ws://127\.0\.0\.1:\d+(?=\s)", log.read_text())):
                    assert process.poll() is None, log.read_text()
                    assert time.monotonic() < deadline, log.read_text()
                    time.sleep(0.05)
                with connect(f"{found[0]}/session", proxy=None, max_size=None) as socket:
                    yield Page(socket)
            finally:
                process.terminate()
