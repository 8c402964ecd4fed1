"""The pages that look across runs: the runs, their effects, and the statistics."""

from collections import Counter
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from typing import Any

from flask import redirect, render_template, request
from werkzeug import Response

from ledger import InvalidValue, Ledger, LedgerError, Status, UnknownRun
from ledger.adapters.ui import query
from ledger.adapters.ui.errors import code_of
from ledger.adapters.views import spreadsheet
from ledger.adapters.views.references import moment, parse_tags, read_latest
from ledger.adapters.views.searching import run_matches
from ledger.adapters.views.stats import ORDERS, TROUBLES, gather
from ledger.overview import Overview

RUNS_A_PAGE, EFFECTS_A_PAGE, ROWS_A_PAGE = 100, 100, 25
PERIODS = {"all": "All time", "30d": "30 days", "7d": "7 days", "1d": "24 hours"}
STATUSES = [each for each in Status if each not in (Status.REFUSED, Status.ADOPTED)]


class Pages:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.overview = ledger, Overview(ledger)

    def runs(self) -> str | Response:
        wanted, order = query.words(), query.one_of("sort", ("started", "changed"))
        test = partial(run_matches, wanted) if wanted else None
        find = partial(self.overview.runs, tags=_tags(), test=test, by_change=order == "changed")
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
        runs = self.overview.runs_named([*{each.run for each in page.items}])
        is_unknown = not page.total and not self.overview.runs(slice(0, 1), _tags()).total
        return render(page=page, runs={e.name: e for e in runs}, has_no_run=is_unknown), 200

    def effects_csv(self) -> Response:
        rows = map(spreadsheet.row_of, self.ledger.iter_effects(**_filters()))
        saved_as = {"Content-Disposition": "attachment; filename=effects.csv"}
        return Response(spreadsheet.lines(rows, to_open=True), 200, saved_as, "text/csv")

    def stats(self) -> str:
        period, order = query.one_of("since", PERIODS), query.one_of("sort", ORDERS)
        since, by = moment(None if period == "all" else period), request.args.get("group-by")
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
            periods=PERIODS,
            period=period,
            order=order,
            troubles=TROUBLES,
        )


def _tags() -> dict[str, str]:
    return parse_tags(filter(None, request.args.getlist("tag")), "A tag filter")


def _filters() -> dict[str, Any]:
    """Those of the audit. To a person, a period that ends on a day takes in that day."""
    given = {name: request.args.get(name) or None for name in ("run", "tool", "destination")}
    since, until = (request.args.get(name, "").strip() or None for name in ("since", "until"))
    period = {"since": moment(since), "until": moment(until)}
    with suppress(ValueError, OverflowError):
        period["until"] = moment((date.fromisoformat(until or "") + timedelta(1)).isoformat())
    if period["since"] and period["until"] and period["since"] >= period["until"]:
        raise InvalidValue(f"The period from {since} to {until} ends before it starts. Swap them.")
    status = [each for each in request.args.getlist("status") if each]
    return {**given, **period, "tags": _tags(), "status": status or None}
