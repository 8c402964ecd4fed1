"""What needs a person, and taking their decision."""

from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any, get_args

from flask import redirect, render_template, request, url_for
from werkzeug import Response

from ledger import Effect, Ledger, LedgerError, NotAllowed
from ledger.adapters.ui import query
from ledger.adapters.ui.decisions import DecisionRecorder, Form
from ledger.adapters.ui.errors import code_of
from ledger.adapters.views import questions
from ledger.adapters.views.needs import Kind, Need, for_showing, grouped, needs, with_need
from ledger.adapters.views.references import read_latest, read_pinned
from ledger.adapters.views.verdicts import NoResult

NEEDS_A_PAGE, MOST_IN_THE_BADGE, COUNTED_AHEAD = 25, 100, 1000
KINDS = (*get_args(Kind), "question")


class Inbox:
    def __init__(self, ledger: Ledger, recorder: DecisionRecorder | None) -> None:
        self.ledger, self.recorder = ledger, recorder

    # The template that every page extends calls these two.

    def unresolved(self) -> str:
        found = 0
        for each in (self.ledger.iter_runs(asking=True), self.ledger.iter_effects(unresolved=True)):
            found += len(list(islice(each, MOST_IN_THE_BADGE - found)))
        return f"{MOST_IN_THE_BADGE - 1}+" if found >= MOST_IN_THE_BADGE else str(found)

    def recorded(self) -> Effect | None:
        """The address only names a decision. What the page says of it comes from the log."""
        with suppress(LedgerError):  # A bookmark may outlast the effect.
            if pinned := request.args.get("recorded"):
                return read_pinned(self.ledger, pinned)
        return None

    # The pages.

    def inbox(self) -> str:
        run, kind = request.args.get("run") or None, query.one_of("need", ("all", *KINDS))
        asking, found = questions.asking(self.ledger, run), list[Need]()
        counts, has_more = Counter({"question": len(asking)}), False
        enough = query.span(NEEDS_A_PAGE).start + COUNTED_AHEAD
        for need in needs(self.ledger, run):
            # One run's flags may shrink to one card, so counting stops only between runs.
            if has_more := len(found) >= enough and need.run.id != found[-1].run.id:
                break
            counts[need.kind] += 1
            found += [need] * (kind in ("all", need.kind))
        items = [*asking * (kind in ("all", "question")), *grouped(self.ledger, found)]
        page = query.page_of(items, NEEDS_A_PAGE)._replace(has_more=has_more)
        shown = for_showing(self.ledger, (e for e in page.items if isinstance(e, Need)))
        page = page._replace(items=[*(e for e in page.items if not isinstance(e, Need)), *shown])
        return render_template("inbox.html", page=page, kind=kind, kinds=KINDS, counts=counts)

    def decide(self) -> Response | tuple[str, int]:
        form = Form(*(request.form.get(name, "") for name in Form._fields))
        try:
            if self.recorder is None:
                raise NotAllowed("This viewer was started with --read-only.")
            recorded = self.recorder.decide(form)
        except LedgerError as error:
            return self._refuse(error, form)
        if request.args.get("back") == "run":
            effect = read_latest(self.ledger, recorded)
            return redirect(query.address_of(effect, recorded=recorded), 303)
        kept: dict[str, Any] = {key: request.args.get(key) for key in ("run", "need", "page")}
        return redirect(url_for("inbox", recorded=recorded, **kept), 303)

    def card(self) -> str:
        """The card of a refused decision, which its page asks for in order to stay current."""
        effect, need = with_need(self.ledger, read_latest(self.ledger, query.required("id")))
        return render_template("refused.html", effect=effect, need=need, lacks_result=False)

    def _refuse(self, error: LedgerError, form: Form) -> tuple[str, int]:
        """Show the effect as it now stands, and keep what was typed."""
        shown: dict[str, Any] = {"typed": form, "lacks_result": isinstance(error, NoResult)}
        with suppress(LedgerError):
            effect = read_latest(self.ledger, form.effect)
            shown["effect"], shown["need"] = with_need(self.ledger, effect)
        return render_template("refused.html", problem=str(error), **shown), code_of(error)
