"""HTTP servers on loopback: a payment service that honours idempotency keys, and localstripe."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from ledger import Effect, NotApplied
from ledger.tools import Api, Request

DROP = "the request lands, and the connection is dropped"


class Payments(ThreadingHTTPServer):
    """Each of `faults` is DROP, or the (status, headers, body) to answer a request with instead."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.faults, self.answers, self.balance = [], [], {}, 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def act(self, path, key, body):
        if key is None or key not in self.answers:
            cents = json.loads(body or "{}").get("cents", 0)
            self.balance += -cents if path.endswith("/refunds") else cents
            self.answers[key] = {"id": f"ch/{len(self.answers)}", "cents": cents}
        return 201, {"Content-Type": "application/json"}, json.dumps(self.answers[key])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.server
        key = self.headers["Idempotency-Key"]
        server.requests.append(
            SimpleNamespace(path=self.path, key=key, headers=self.headers, body=body)
        )
        fault = server.faults.pop(0) if server.faults else None
        answer = server.act(self.path, key, body) if fault in (None, DROP) else fault
        if fault != DROP:
            status, headers, text = answer
            self.send_response(status)
            for name, value in ({"Content-Length": len(text)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


def charge_tool(url, keys=None, **settings):
    api = Api(url, keys=keys, key_lifetime=keys and timedelta(hours=1), **settings)

    @api.tool(target="order")
    def charge(order: str = "7", cents: int = 500):
        return Request("POST", "/orders/{}/charges", order, json={"cents": cents})

    @api.undo(charge)
    def refund(cents, effect):
        return Request("POST", "/charges/{}/refunds", effect.result["id"], json={"cents": cents})

    return charge


# Its own command would listen on every interface, and write to one shared file.
LOCALSTRIPE = """
import socket, sys
from aiohttp import web
from localstripe import resources, server
resources.Store.dump_to_disk = lambda self: None
web.run_app(server.app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
"""


@contextmanager
def localstripe():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", LOCALSTRIPE, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            finally:
                process.kill()


STRIPE_KEY = {"Authorization": "Bearer sk_test_12345"}


def stripe_tool(url):
    """localstripe ignores idempotency keys, so this settles its doubts by looking them up."""
    stripe = Api(url, credentials=STRIPE_KEY)

    def find(path, query, key):
        for each in stripe.look_up(Request("GET", path, query=query | {"limit": 100}))["data"]:
            if each["metadata"].get("key") == key:
                return each
        raise NotApplied("Stripe has none.")

    @stripe.tool(target="customer")
    def charge(customer: str, cents: int, effect: Effect):
        form = {"customer": customer, "amount": cents, "currency": "eur"}
        return Request("POST", "/charges", form=form | {"metadata[key]": effect.key})

    @stripe.undo(charge)
    def refund(effect):
        form = {"charge": effect.result["id"], "metadata[key]": effect.undo_key}
        return Request("POST", "/refunds", form=form)

    charge.check(lambda customer, effect: find("/charges", {"customer": customer}, effect.key))
    charge.check_undo(
        lambda effect: find("/refunds", {"charge": effect.result["id"]}, effect.undo_key)
    )
    return charge
