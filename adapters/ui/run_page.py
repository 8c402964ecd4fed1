"""One run: its tree, and beside it one of four views of the chosen point."""

from functools import lru_cache, partial
from itertools import islice
from typing import Any

from flask import render_template

from ledger import Event, Ledger, LedgerError, RunInfo, Status
from ledger.adapters import filediff
from ledger.adapters.ui import asking, conversation
from ledger.adapters.ui.decisions import with_need
from ledger.adapters.ui.drawing import Drawing

VIEWS = ("event", "conversation", "state", "backtrack")
MAX_FILES, TURNS_A_PAGE, VALUES_A_PAGE = 50, 50, 100


class RunPage:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._draw = lru_cache(maxsize=1)(lambda name, version: Drawing(ledger, name))

    def version(self, run: RunInfo) -> str:
        """It changes whenever the run does. A process that dies makes a doubt but logs nothing."""
        under_way = self.ledger.iter_effects(run.name, status=[Status.RUNNING, Status.UNDOING])
        return f"{run.id}.{run.events}.{sum(1 for _ in under_way)}"

    def render(self, run: RunInfo, version: str) -> str:
        drawing, at = self._draw(run.name, version), asking.number("at")
        words, view = asking.words(), asking.one_of("view", VIEWS)
        event, following = drawing.event(at, words), at is None and not words
        line = drawing.line_of(event)
        position = drawing.head if following else drawing.position(event.offset)
        views = {
            "event": partial(self._event, drawing, event),
            "conversation": partial(self._conversation, drawing, position),
            "state": partial(self._state, run.name, position),
            "backtrack": partial(self._backtrack, run.name, drawing, position),
        }
        try:
            shown = views[view]()
        except LedgerError as error:  # Such as a barrier. The tree is still worth showing.
            shown = {"problem": str(error)}
        return render_template(
            "run.html",
            run=run,
            drawing=drawing,
            window=drawing.window(line, words),
            chosen=line,
            event=event,
            position=position,
            following=following,
            views=VIEWS,
            view=view,
            **shown,
        )

    def _event(self, drawing: Drawing, event: Event) -> dict[str, Any]:
        if event.kind == "child_started" and not event.erased:
            named = (each for each in self.ledger.runs() if each.id == event.content.get("run"))
            return {"child": next(named, None)}
        if event.kind in conversation.KINDS:
            return {"turn": conversation.turn(event)}
        if not (effect := drawing.effects.get(event.effect or "")):
            return {}
        effect, need = with_need(self.ledger, effect)
        files = list(islice(filediff.diffs(effect), MAX_FILES + 1))
        return {
            "effect": effect,
            "need": need,
            "files": files[:MAX_FILES],
            "more": files[MAX_FILES:],
        }

    def _conversation(self, drawing: Drawing, position: int) -> dict[str, Any]:
        page = asking.page_of(conversation.spoken(drawing.path(position))[::-1], TURNS_A_PAGE)
        return {"page": page, "turns": [conversation.turn(each) for each in page.items[::-1]]}

    def _state(self, run: str, position: int) -> dict[str, Any]:
        values = self.ledger.state(run, position).values
        return {"page": asking.page_of(list(values.items()), VALUES_A_PAGE)}

    def _backtrack(self, run: str, drawing: Drawing, position: int) -> dict[str, Any]:
        now, then = (
            {each.offset for each in drawing.path(end) if each.kind == "appended"}
            for end in (drawing.head, position)
        )
        report = self.ledger.preview(run, position, reason="WHY")
        return {"report": report, "dropped": len(now - then), "regained": len(then - now)}
