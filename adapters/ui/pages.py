"""The viewer's addresses, and what each shows."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import sqlalchemy as sa
from flask import Flask, make_response, redirect, render_template, request, url_for
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from ledger import (
    EffectMovedOn,
    Ledger,
    LedgerError,
    NotAllowed,
    RunInfo,
    StoreError,
    UnknownCheckpoint,
    UnknownEffect,
    UnknownRun,
)
from ledger.adapters import words
from ledger.adapters.needs import Kind, needs, pin, read_pinned
from ledger.adapters.stats import gather
from ledger.adapters.ui import asking, drawing, text
from ledger.adapters.ui.decisions import CHOICES, Desk, with_need
from ledger.adapters.ui.gate import HEADERS
from ledger.adapters.ui.run_page import RunPage

RUNS_A_PAGE, NEEDS_A_PAGE, MOST_COUNTED = 100, 25, 100
PERIODS = {"all": "All time", "30": "30 days", "7": "7 days", "1": "24 hours"}
_CODES = {
    (UnknownRun, UnknownEffect, UnknownCheckpoint): 404,
    (EffectMovedOn, NotAllowed): 409,
    (StoreError,): 503,
    (LedgerError,): 400,
}


def create_app(ledger: Ledger, db: str, desk: Desk | None) -> Flask:
    """`ledger` is read-only. With no `desk`, nothing can be decided."""
    app, pages = Flask(__name__), Pages(ledger, desk)
    app.jinja_options = {"finalize": text.legible, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(
        arguments=words.arguments,
        brief=words.brief,
        count=text.count,
        moment=text.moment,
        pin=pin,
        pretty=text.pretty,
        standing=drawing.standing,
    )
    app.jinja_env.globals.update(
        backtrack_command=text.backtrack_command,
        choices=CHOICES if desk else {},
        here=asking.here,
        marks=text.MARKS,
        store=_name_of(db),
    )
    app.context_processor(pages.context)
    app.add_url_rule("/", view_func=pages.runs)
    for view in (pages.run, pages.inbox, pages.stats):
        app.add_url_rule(f"/{view.__name__}", view_func=view)
    app.add_url_rule("/decide", view_func=pages.decide, methods=["POST"])
    app.register_error_handler(LedgerError, _explain)
    app.register_error_handler(HTTPException, _explain)
    app.after_request(_finish)
    return app


class Pages:
    def __init__(self, ledger: Ledger, desk: Desk | None) -> None:
        self.ledger, self.desk, self.run_page = ledger, desk, RunPage(ledger)

    def context(self) -> dict[str, Any]:
        """Functions, so that the page of an error need not ask the store anything."""
        return {"unresolved": self._unresolved, "recorded": self._recorded}

    def _unresolved(self) -> str:
        found = sum(1 for _ in islice(self.ledger.iter_effects(unresolved=True), MOST_COUNTED))
        return f"{found - 1}+" if found == MOST_COUNTED else str(found)

    def _recorded(self) -> Any:
        """The address only names a decision. What the page says of it comes from the log."""
        pinned = request.args.get("recorded")
        return pinned and read_pinned(self.ledger, pinned)

    def runs(self) -> str | Response:
        wanted = asking.words()
        runs = [each for each in self.ledger.runs() if _has(each, wanted)]
        if len(wanted) == 1 and not runs and (address := self._address_of(wanted[0])):
            return redirect(address)
        runs.sort(key=lambda each: each.changed_at, reverse=True)
        due = Counter(each.run for each in self.ledger.iter_effects(unresolved=True))
        return render_template("runs.html", page=asking.page_of(runs, RUNS_A_PAGE), due=due)

    def _address_of(self, effect_id: str) -> str | None:
        try:
            effect = self.ledger.effect(effect_id.partition("@")[0])
        except LedgerError:
            return None
        return url_for("run", name=effect.run, at=effect.offset)

    def run(self) -> Response:
        [run] = self.ledger.runs(request.args.get("name", ""))
        version = self.run_page.version(run)
        tag = f"{version}.{self._unresolved()}"
        is_known = tag in request.if_none_match  # Following an idle run must cost next to nothing.
        response = make_response("" if is_known else self.run_page.render(run, version))
        response.set_etag(tag)
        return response

    def inbox(self) -> str:
        found = list(needs(self.ledger, request.args.get("name") or None))
        counts = Counter(each.kind for each in found)
        kind = asking.one_of("kind", ("all", *get_args(Kind)))
        found = [each for each in found if kind in ("all", each.kind)]
        page = asking.page_of(found, NEEDS_A_PAGE)
        return render_template(
            "inbox.html", page=page, kind=kind, kinds=get_args(Kind), counts=counts
        )

    def stats(self) -> str:
        days = asking.one_of("days", PERIODS)
        since = None if days == "all" else datetime.now(UTC) - timedelta(days=int(days))
        stats = gather(self.ledger, request.args.get("by") or "task", since=since)
        tags = sorted({stats.tag, *(tag for run in self.ledger.runs() for tag in run.tags)})
        return render_template("stats.html", stats=stats, tags=tags, periods=PERIODS, days=days)

    def decide(self) -> Response | tuple[str, int]:
        pinned, action, reason = (request.form[name] for name in ("effect", "action", "reason"))
        try:
            if self.desk is None:
                raise NotAllowed("This viewer was started with --read-only.")
            recorded = self.desk.decide(pinned, action, reason)
        except LedgerError as error:
            return self._refuse(error, pinned, reason)
        if request.args.get("back") == "run":
            effect = read_pinned(self.ledger, recorded)
            back = url_for("run", name=effect.run, at=effect.offset, recorded=recorded)
        else:
            kept: dict[str, Any] = {key: request.args.get(key) for key in ("name", "kind", "page")}
            back = url_for("inbox", recorded=recorded, **kept)
        return redirect(back, 303)

    def _refuse(self, error: LedgerError, pinned: str, reason: str) -> tuple[str, int]:
        """Show the effect as it now stands, and keep what was typed."""
        shown: dict[str, Any] = {"reason": reason}
        with suppress(LedgerError):
            effect = self.ledger.effect(pinned.partition("@")[0])
            shown["effect"], shown["need"] = with_need(self.ledger, effect)
        return render_template("refused.html", problem=str(error), **shown), _code(error)


def _has(run: RunInfo, wanted: list[str]) -> bool:
    said = " ".join([run.name, *map("=".join, run.tags.items())]).casefold()
    return all(word in said for word in wanted)


def _name_of(db: str) -> str:
    """Short, and with no password."""
    if "://" not in db:
        return Path(db).name
    url = sa.make_url(db)
    return "/".join(filter(None, [url.host, Path(url.database or "").name]))


def _code(error: LedgerError) -> int:
    return next(code for kinds, code in _CODES.items() if isinstance(error, kinds))


def _explain(error: LedgerError | HTTPException) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        return render_template("error.html", problem=error.description), error.code or 500
    return render_template("error.html", problem=str(error)), _code(error)


def _finish(response: Response) -> Response:
    """An open page asks again with the tag that it last got, and is told if nothing changed."""
    response.headers.update(HEADERS)
    if response.status_code == 200 and request.endpoint != "static":
        response.add_etag()
        response.make_conditional(request)
    return response
