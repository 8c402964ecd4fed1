"""The Flask application: its addresses, what its templates may use, and its errors."""

from flask import Flask, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from ledger import Ledger, LedgerError
from ledger.adapters.ui import query, text
from ledger.adapters.ui.access import HEADERS
from ledger.adapters.ui.decisions import CHOICES, WITH_NO_RESULT, DecisionRecorder, outcome_of
from ledger.adapters.ui.errors import explain
from ledger.adapters.ui.inbox import Inbox
from ledger.adapters.ui.options import Setup
from ledger.adapters.ui.pages import Pages
from ledger.adapters.ui.run_page import RunPage
from ledger.adapters.views import commands, previews, questions, stores, verdicts, words
from ledger.adapters.views.references import pin
from ledger.secret_files import shown_args, shown_result


def create_app(ledger: Ledger, setup: Setup, recorder: DecisionRecorder | None) -> Flask:
    """`ledger` is read-only. With no `recorder`, nothing can be decided."""
    app, pages, inbox = Flask(__name__), Pages(ledger), Inbox(ledger, recorder)

    # People keep these addresses, so they never change. A run's name is in the query, since a
    # browser would rewrite a path that holds one such as `a/../b`.
    app.add_url_rule("/", view_func=pages.runs)
    app.add_url_rule("/run", view_func=RunPage(ledger, setup, inbox.unresolved).run)
    app.add_url_rule("/effect", view_func=pages.effect)
    app.add_url_rule("/effects", view_func=pages.effects)
    app.add_url_rule("/effects.csv", view_func=pages.effects_csv)
    app.add_url_rule("/inbox", view_func=inbox.inbox)
    app.add_url_rule("/stats", view_func=pages.stats)

    app.add_url_rule("/decide", view_func=inbox.decide, methods=["POST"])
    app.add_url_rule("/card", view_func=inbox.card)
    app.register_error_handler(LedgerError, explain)
    app.register_error_handler(HTTPException, explain)
    app.after_request(_finish)

    app.jinja_options = {"finalize": text.legible, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(
        arguments=words.arguments,
        brief=words.brief,
        by_fate=previews.by_fate,
        content=words.content_of,
        count=words.count,
        commands=lambda need: need.commands(*setup.db_flags, tools=setup.tool_flags),
        error_of=words.error_of,
        may_need_result=verdicts.may_need_result,
        outcome=outcome_of,
        question=lambda run: questions.question_of(ledger, run, *setup.db_flags),
        moment=words.when,
        pin=pin,
        pretty=text.pretty,
        shown_args=shown_args,
        shown_result=lambda effect: shown_result(effect.args, effect.result),
        unknown_programs=previews.unknown_programs,
        status_words=words.status_words,
    )
    app.jinja_env.globals.update(
        choices=CHOICES if recorder else {},
        here=query.here,
        badges=text.BADGES,
        recorded=inbox.recorded,
        store=stores.short_name(setup.db),
        turned=query.turned,
        with_no_result=WITH_NO_RESULT,
        command_line=lambda verb, subject, *flags: commands.line(
            verb, [subject], [*flags, *setup.db_flags]
        ),
        unresolved=inbox.unresolved,
    )
    return app


def _finish(response: Response) -> Response:
    """An open page polls with its last ETag, and gets a 304 if nothing has changed."""
    response.headers.update(HEADERS)
    if response.status_code == 200 and not response.is_streamed:
        response.add_etag()
        response.make_conditional(request)
    return response
