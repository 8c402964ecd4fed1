"""The pages that look across runs: the runs, their effects, and the statistics."""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from flask import redirect, render_template, request
from werkzeug import Response

from ledger import InvalidValue, Ledger, LedgerError, Status, UnknownRun
from ledger.adapters.ui import query
from ledger.adapters.ui.errors import code_of
from ledger.adapters.views import searching, spreadsheet
from ledger.adapters.views.references import moment, parse_tags, period, read_latest
from ledger.adapters.views.secrets import hidden
from ledger.adapters.views.stats import ORDERS, TROUBLES, gather
from ledger.overview import Overview

RUNS_A_PAGE, EFFECTS_A_PAGE, ROWS_A_PAGE = 100, 100, 25
PERIODS = {"all": "All time", "30d": "30 days", "7d": "7 days", "1d": "24 hours"}
STATUSES = [each for each in searching.STATUSES if each != Status.ADOPTED]


class Pages:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.overview = ledger, Overview(ledger)

    def runs(self) -> str | Response:
        wanted, order = query.words(), query.one_of("sort", ("started", "changed"))
        test = partial(searching.run_matches, wanted) if wanted else None
        find = partial(
            self.overview.runs,
            tags=_tags(),
            test=test,
            by_change=order == "changed",
            since=_since(),
        )
        page = query.page_from(find, RUNS_A_PAGE)
        if len(wanted) == 1 and not page.total:
            with suppress(LedgerError):
                return redirect(query.address_of(read_latest(self.ledger, wanted[0])))
        due = Counter(each.run for each in self.overview.unresolved_in(page.items))
        return render_template("runs.html", page=page, due=due, order=order)

    def effect(self) -> Response:
        return redirect(query.address_of(read_latest(self.ledger, query.required("id"))))

    def effects(self) -> tuple[str, int]:
        render = partial(
            render_template, "effects.html", statuses=STATUSES, tools=self.overview.tool_names()
        )
        try:
            page = query.page_from(partial(self.overview.effects, **_filters()), EFFECTS_A_PAGE)
        except (InvalidValue, UnknownRun) as error:  # The form stays, to be mended.
            return render(problem=str(error)), code_of(error)
        page = page._replace(items=list(hidden(self.ledger, page.items)))
        runs = self.overview.runs_named([*{each.run for each in page.items}])
        is_unknown = not page.total and not self.overview.runs(slice(0, 1), _tags()).total
        return render(page=page, runs={e.name: e for e in runs}, has_no_run=is_unknown), 200

    def effects_csv(self) -> Response:
        rows = spreadsheet.rows(self.ledger, searching.effects(self.ledger, **_filters()))
        saved_as = {"Content-Disposition": "attachment; filename=effects.csv"}
        return Response(spreadsheet.lines(rows, to_open=True), 200, saved_as, "text/csv")

    def stats(self) -> str:
        chosen, order = request.args.get("since") or "all", query.one_of("sort", ORDERS)
        since, by = _since(), request.args.get("group-by")
        stats = gather(self.ledger, by or "task", tags=_tags(), since=since, order=order)
        tables = [
            (title, query.page_of(rows, ROWS_A_PAGE, name))
            for title, rows, name in (
                (stats.tag, stats.by_tag, "page"),
                ("checkpoint", stats.by_checkpoint, "checkpoint-page"),
                ("tool", stats.by_tool, "tool-page"),
            )
            if rows
        ]
        return render_template(
            "stats.html",
            tag=stats.tag,
            tables=tables,
            tags=sorted({stats.tag, *self.overview.tag_names()}),
            periods=PERIODS | {chosen: PERIODS.get(chosen, f"Since {chosen}")},
            period=chosen,
            order=order,
            troubles=TROUBLES,
        )


def _tags() -> dict[str, str]:
    return parse_tags(filter(None, request.args.getlist("tag")), "A tag filter")


def _filters() -> dict[str, Any]:
    """Those of the audit."""
    given = {name: request.args.get(name) or None for name in ("run", "tool", "destination")}
    since, until = (request.args.get(name, "").strip() or None for name in ("since", "until"))
    searching.check_statuses(status := [each for each in request.args.getlist("status") if each])
    return {**given, **period(since, until), "tags": _tags(), "status": status or None}


def _since() -> datetime | None:
    given = request.args.get("since", "").strip()
    return None if given in ("", "all") else moment(given)
