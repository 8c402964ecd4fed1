"""The demo's outside world, in one folder, with the servers that stand in for other people's."""

import json
import mailbox
import socket
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from typing import Any

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox

HOST = "127.0.0.1"
SCHEMA = """
CREATE TABLE flights (flight TEXT PRIMARY KEY, seats INTEGER);
CREATE TABLE bookings (id INTEGER PRIMARY KEY, flight TEXT REFERENCES flights);
CREATE TABLE charges (reference TEXT, flight TEXT, cents INTEGER);
CREATE TABLE refunds (reference TEXT, charge TEXT);
INSERT INTO flights VALUES ('LX12', 0), ('LX34', 5), ('TP56', 0), ('TP78', 2), ('LX90', 9);
"""


class World:
    """A shop's database, a folder of files, a mailbox, and a chat channel with no delete.

    The shop ignores idempotency keys, so a repeated request would charge twice.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = folder / "files"
        self.channel = folder / "channel.txt"
        self.mail = mailbox.Maildir(folder / "mail")
        self.after_charge: Callable[[], object] = lambda: None

    def create(self) -> None:
        self.files.mkdir()
        self.channel.touch()
        with closing(sqlite3.connect(self.folder / "shop.db")) as shop:
            shop.executescript(SCHEMA)

    def sql(self, statement: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self.folder / "shop.db", isolation_level=None)) as shop:
            return shop.execute(statement, values).fetchall()

    def answer(self, path: str, body: dict[str, Any]) -> dict[str, Any] | None:
        """The shop's HTTP interface. None is a 404."""
        match path.split("/")[1:]:
            case ["charges", reference]:
                found = self.sql("SELECT cents FROM charges WHERE reference = ?", reference)
                return {"cents": found[0][0]} if found else None
            case ["charges"]:
                row = body["reference"], body["flight"], body["cents"]
                self.sql("INSERT INTO charges VALUES (?, ?, ?)", *row)
                self.after_charge()
                return {"cents": body["cents"]}
            case ["refunds"]:
                self.sql("INSERT INTO refunds VALUES (?, ?)", body["reference"], body["charge"])
                return {"refunded": True}
            case ["channel"]:
                with self.channel.open("a") as channel:
                    print(body["text"], file=channel)
                return {"posted": True}
        return None

    @contextmanager
    def serve(self) -> Iterator[tuple[int, int]]:
        """Run the HTTP and mail servers on loopback, and give their ports."""
        with ExitStack() as stack:
            # HTTPServer would look up this machine's name, which can be slow.
            web = stack.enter_context(TCPServer((HOST, 0), _handler(self)))
            threading.Thread(target=web.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(web.shutdown)
            with socket.create_server((HOST, 0)) as probe:
                port = probe.getsockname()[1]
            post = Controller(Mailbox(self.folder / "mail"), HOST, port, server_hostname="demo")
            post.start()
            stack.callback(post.stop)
            yield web.server_address[1], port


def _handler(world: World) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            answer = world.answer(self.path, json.loads(body or "{}"))
            with suppress(ConnectionError):  # The agent may be dead by now.
                self.send_response(200 if answer else 404)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler
