"""What each of the viewer's addresses shows."""

from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any, get_args

from flask import make_response, redirect, render_template, request, url_for
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from ledger import (
    Effect,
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
from ledger.adapters.ui import query
from ledger.adapters.ui.decisions import DecisionRecorder
from ledger.adapters.ui.run_page import RunPage
from ledger.adapters.views.needs import (
    HOW_TO_ANSWER,
    Kind,
    count_by_run,
    grouped,
    needs,
    questions,
    with_need,
)
from ledger.adapters.views.references import parse_moment, read_latest, read_pinned
from ledger.adapters.views.stats import gather

RUNS_A_PAGE, NEEDS_A_PAGE, MOST_COUNTED = 100, 25, 100
PERIODS = {"all": "All time", "30d": "30 days", "7d": "7 days", "1d": "24 hours"}
_CODES = {
    (UnknownRun, UnknownEffect, UnknownCheckpoint): 404,
    (EffectMovedOn, NotAllowed): 409,
    (StoreError,): 503,
    (LedgerError,): 400,
}


class Pages:
    def __init__(self, ledger: Ledger, db: str, recorder: DecisionRecorder | None) -> None:
        self.ledger, self.recorder, self.run_page = ledger, recorder, RunPage(ledger, db)

    # The template that every page extends calls these two.

    def unresolved(self) -> str:
        found = sum(1 for _ in islice(self.ledger.iter_effects(unresolved=True), MOST_COUNTED))
        found += len(questions(self.ledger))
        return f"{MOST_COUNTED - 1}+" if found >= MOST_COUNTED else str(found)

    def recorded(self) -> Effect | None:
        """The address only names a decision. What the page says of it comes from the log."""
        with suppress(LedgerError):  # A bookmark may outlast the effect.
            if pinned := request.args.get("recorded"):
                return read_pinned(self.ledger, pinned)
        return None

    # The pages.

    def runs(self) -> str | Response:
        wanted, tag = query.words(), request.args.get("tag")
        runs = [each for each in self.ledger.runs() if _run_matches(each, wanted, tag)]
        if len(wanted) == 1 and not runs:
            with suppress(LedgerError):
                return redirect(_address_of(read_latest(self.ledger, wanted[0])))
        runs.sort(key=lambda each: each.changed_at, reverse=True)
        due = count_by_run(self.ledger)
        return render_template("runs.html", page=query.page_of(runs, RUNS_A_PAGE), due=due)

    def run(self) -> Response:
        [run] = self.ledger.runs(query.required("name"))
        family = self.run_page.family(run)
        version = self.run_page.version(family)
        if request.args.get("view") == "backtrack":  # It depends on the disk too.
            return make_response(self.run_page.render(family, version))
        tag = f"{version}.{self.unresolved()}"
        is_known = tag in request.if_none_match  # Following an idle run must cost next to nothing.
        response = make_response("" if is_known else self.run_page.render(family, version))
        response.set_etag(tag)
        return response

    def effect(self) -> Response:
        return redirect(_address_of(read_latest(self.ledger, query.required("id"))))

    def inbox(self) -> str:
        found = list(needs(self.ledger, request.args.get("run") or None))
        counts = Counter[str](each.kind for each in found)
        asking = questions(self.ledger, request.args.get("run") or None)
        counts.update({"question": len(asking)})
        kind = query.one_of("need", ("all", *(kinds := (*get_args(Kind), "question"))))
        found = [each for each in found if kind in ("all", each.kind)]
        items = [*asking * (kind in ("all", "question")), *grouped(self.ledger, found)]
        page = query.page_of(items, NEEDS_A_PAGE)
        return render_template(
            "inbox.html", page=page, kind=kind, kinds=kinds, counts=counts, how=HOW_TO_ANSWER
        )

    def stats(self) -> str:
        period = query.one_of("since", PERIODS)
        since = None if period == "all" else parse_moment(period)
        stats = gather(self.ledger, request.args.get("group-by") or "task", since=since)
        tags = sorted({stats.tag, *(tag for run in self.ledger.runs() for tag in run.tags)})
        return render_template("stats.html", stats=stats, tags=tags, periods=PERIODS, period=period)

    def decide(self) -> Response | tuple[str, int]:
        pinned, action, reason = (request.form[name] for name in ("effect", "action", "reason"))
        try:
            if self.recorder is None:
                raise NotAllowed("This viewer was started with --read-only.")
            recorded = self.recorder.decide(pinned, action, reason, request.form.get("tell", ""))
        except LedgerError as error:
            return self._refuse(error, pinned, reason)
        if request.args.get("back") == "run":
            return redirect(_address_of(read_latest(self.ledger, recorded), recorded=recorded), 303)
        kept: dict[str, Any] = {key: request.args.get(key) for key in ("run", "need", "page")}
        return redirect(url_for("inbox", recorded=recorded, **kept), 303)

    def _refuse(self, error: LedgerError, pinned: str, reason: str) -> tuple[str, int]:
        """Show the effect as it now stands, and keep what was typed."""
        shown: dict[str, Any] = {"reason": reason}
        with suppress(LedgerError):
            effect = read_latest(self.ledger, pinned)
            shown["effect"], shown["need"] = with_need(self.ledger, effect)
        return render_template("refused.html", problem=str(error), **shown), _code_of(error)


def _address_of(effect: Effect, **more: Any) -> str:
    return url_for("run", name=effect.run, at=effect.offset, **more)


def _run_matches(run: RunInfo, wanted: list[str], tag: str | None) -> bool:
    """A word with `=` in it is a whole tag, so that `customer=7` does not find customer 72."""
    tags = [*map("=".join, run.tags.items())]
    name, tagged = run.name.casefold(), f" {' '.join(tags)} ".casefold()
    return (not tag or tag in tags) and all(
        word in name or (f" {word} " if "=" in word[:-1] else word) in tagged for word in wanted
    )


def _code_of(error: LedgerError) -> int:
    return next(code for kinds, code in _CODES.items() if isinstance(error, kinds))


def explain(error: LedgerError | HTTPException) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        return render_template("error.html", problem=error.description), error.code or 500
    return render_template("error.html", problem=str(error)), _code_of(error)
