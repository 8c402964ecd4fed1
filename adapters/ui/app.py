"""The Flask application: its addresses, what its templates may use, and its errors."""

from pathlib import Path

import sqlalchemy as sa
from flask import Flask, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from ledger import Ledger, LedgerError
from ledger.adapters.ui import asking, errors, text
from ledger.adapters.ui.decisions import CHOICES, Desk
from ledger.adapters.ui.gate import HEADERS
from ledger.adapters.ui.pages import Pages
from ledger.adapters.views import words
from ledger.adapters.views.needs import pin


def create_app(ledger: Ledger, db: str, desk: Desk | None) -> Flask:
    """`ledger` is read-only. With no `desk`, nothing can be decided."""
    app, pages = Flask(__name__), Pages(ledger, desk)

    # People keep these addresses, so they never change. A run's name is in the query, since a
    # browser would rewrite a path that holds one such as `a/../b`.
    app.add_url_rule("/", view_func=pages.runs)
    app.add_url_rule("/run", view_func=pages.run)
    app.add_url_rule("/effect", view_func=pages.effect)
    app.add_url_rule("/inbox", view_func=pages.inbox)
    app.add_url_rule("/stats", view_func=pages.stats)

    app.add_url_rule("/decide", view_func=pages.decide, methods=["POST"])
    app.register_error_handler(LedgerError, errors.explain)
    app.register_error_handler(HTTPException, errors.explain)
    app.after_request(_finish)

    app.jinja_options = {"finalize": text.legible, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(
        arguments=words.arguments,
        brief=words.brief,
        content=text.content_of,
        count=text.count,
        moment=words.when,
        pin=pin,
        pretty=text.pretty,
        standing=text.standing,
    )
    app.jinja_env.globals.update(
        choices=CHOICES if desk else {},
        here=asking.here,
        marks=text.MARKS,
        recorded=pages.recorded,
        store=_name_of(db),
        unresolved=pages.unresolved,
    )
    return app


def _name_of(db: str) -> str:
    """Short, and with no password."""
    if "://" not in db:
        return Path(db).name
    url = sa.make_url(db)
    return "/".join(filter(None, [url.host, Path(url.database or "").name]))


def _finish(response: Response) -> Response:
    """An open page asks again with the tag that it last got, and is told if nothing changed."""
    response.headers.update(HEADERS)
    if response.status_code == 200 and request.endpoint != "static":
        response.add_etag()
        response.make_conditional(request)
    return response
