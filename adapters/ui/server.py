"""Serving the pages on loopback."""

import gc
import logging
import secrets
import socket
import zlib
from contextlib import suppress
from pathlib import Path

from flask import Flask
from waitress.server import create_server

from ledger import InvalidValue, Ledger
from ledger.adapters.ui.access import guard
from ledger.adapters.ui.app import create_app
from ledger.adapters.ui.decisions import DecisionRecorder
from ledger.adapters.ui.options import Setup
from ledger.adapters.views.stores import short_name

_MAX_REQUEST_BYTES = 2**20
_USUAL_PORTS = range(20_000, 30_000)
"""Browsers refuse none of these, and systems do not hand them out."""


def serve(setup: Setup, port: int | None, by: str | None, *, read_only: bool) -> None:
    """Print the address, and serve until interrupted."""
    with (
        Ledger(setup.db, **setup.code, read_only=True) as ledger,
        _listen(port, setup.db) as listener,
    ):
        token = secrets.token_urlsafe(18)
        app = create_app(ledger, setup, None if read_only else DecisionRecorder(setup, by))
        _warm_up(app)
        # It warns whenever a request has to wait for a thread, or is dropped by Ctrl+C.
        logging.getLogger("waitress").setLevel(logging.ERROR)
        server = create_server(
            guard(app, token), sockets=[listener], max_request_body_size=_MAX_REQUEST_BYTES
        )
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
        may = "read the store" if read_only else "read the store and decide"
        print(f"Anyone on this machine with that address can {may}. Ctrl+C stops.", flush=True)
        server.run()


def _warm_up(app: Flask) -> None:
    for name in app.jinja_env.list_templates():
        app.jinja_env.get_template(name)
    # Reading a long run makes many objects and no garbage, which the collector would keep scanning.
    gc.freeze()
    gc.set_threshold(100_000)


def _listen(port: int | None, db: str) -> socket.socket:
    """A browser keeps what was typed for one port, so a restart takes the same if it can."""
    store = short_name(db) if "://" in db else str(Path(db).resolve())
    usual = _USUAL_PORTS[zlib.crc32(store.encode(errors="replace")) % len(_USUAL_PORTS)]
    if port is None:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", usual))
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        raise InvalidValue(
            f"Cannot listen on port {port}: {error.strerror}. Choose another, or leave out --port."
        ) from error
