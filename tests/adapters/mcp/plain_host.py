"""A host that speaks plain JSON, and so sees what the SDK's client would drop or tidy."""

import json
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager
from decimal import Decimal
from itertools import count

from tests.adapters.mcp import odd
from tests.adapters.mcp.host import PROXY
from tests.support import processes
from tests.support.command import PROGRAM

US = {"name": "host", "version": "1"}
MODERN = "2026-07-28"


def odd_server(site, *options):
    return [sys.executable, odd.__file__, str(site.folder), *options]


def heard_by(site):
    lines = (site.folder / "heard.jsonl").read_bytes().splitlines()
    return [json.loads(each, parse_float=Decimal) for each in lines]


class PlainHost:
    def __init__(self, process, version):
        self.process, self.version, self._ids = process, version, count(1)
        self._lines = queue.Queue()
        self.reader = threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)])
        self.reader.start()

    @classmethod
    @contextmanager
    def of(cls, command, version="2025-11-25", **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
        if command[0] == PROGRAM:
            process = processes.Popen(command, preload=PROXY, **pipes)
        else:
            process = subprocess.Popen(command, **pipes)
        with process:
            host = cls(process, version)
            try:
                yield host
            finally:
                process.stdin.close()
                host.reader.join()

    def greet(self):
        if self.version == MODERN:
            return self.ask("server/discover")
        reply = self.ask("initialize", protocolVersion=self.version, capabilities={}, clientInfo=US)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return reply

    def request(self, method, /, say=None, **params):
        meta = params.pop("_meta", {}) | ({} if say is None else {"say": say})
        if self.version == MODERN:
            meta = {"io.modelcontextprotocol/protocolVersion": MODERN} | meta
        params |= {"_meta": meta} if meta else {}
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def send(self, message):
        line = message if isinstance(message, str) else json.dumps(message)
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def hear(self):
        return json.loads(self._lines.get(timeout=30).decode(), parse_float=Decimal)

    def ask(self, method, /, **params):
        self.send(self.request(method, **params))
        return self.hear()

    def call(self, name, /, say=None, **arguments):
        return self.ask("tools/call", say=say, name=name, arguments=arguments)
