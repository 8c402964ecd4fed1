"""One run: its tree, and beside it one of four views of the chosen point."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from flask import make_response, render_template, request
from werkzeug import Response

from ledger import Event, InvalidValue, Ledger, LedgerError, RunInfo
from ledger.adapters.ui import backtracking, query
from ledger.adapters.ui.drawing import Drawing
from ledger.adapters.ui.options import Setup
from ledger.adapters.views import family, filediff, forks, graphs, messages, tree
from ledger.adapters.views.commands import HOST_TAG
from ledger.adapters.views.needs import with_need
from ledger.log.lifecycle import UNDER_WAY
from ledger.overview import Overview

VIEWS = ("event", "conversation", "state", "backtrack")
_OF_FORKS = ("child_started", "adopted", "dropped")
MAX_FILES, FILES_A_TURN, TURNS_A_PAGE, VALUES_A_PAGE = 50, 10, 50, 100


class RunPage:
    def __init__(self, ledger: Ledger, setup: Setup, unresolved: Callable[[], str]) -> None:
        self.ledger, self._setup, self._unresolved = ledger, setup, unresolved
        self._draw = lru_cache(maxsize=1)(lambda name, version: Drawing(ledger, name))
        self._explore = lru_cache(maxsize=1)(lambda name, version: forks.explorations(ledger, name))

    def run(self) -> Response:
        [run] = self.ledger.runs(query.required("name"))
        descendants = family.descendants(self.ledger, run)  # A backtrack reaches their effects.
        version = self._version(run, descendants)
        if request.args.get("view") == "backtrack":  # It depends on the disk too.
            return make_response(self._render(run, descendants, version))
        tag = f"{version}.{self._unresolved()}"
        is_known = tag in request.if_none_match  # Following an idle run must cost next to nothing.
        response = make_response("" if is_known else self._render(run, descendants, version))
        response.set_etag(tag)
        return response

    def _version(self, run: RunInfo, descendants: list[RunInfo]) -> str:
        """Changes when the page would. A death logs nothing, so live attempts are counted too."""
        # An erasure further up may change a name, or what a fork starts with.
        kin = [run, *descendants, *family.ancestors(self.ledger, run)]
        under_way = self.ledger.iter_effects(run.name, status=UNDER_WAY)
        return f"{run.id}.{len(kin)}.{sum(e.events for e in kin)}.{sum(1 for _ in under_way)}"

    def _render(self, run: RunInfo, descendants: list[RunInfo], version: str) -> str:
        drawing, at, words = self._draw(run.name, version), query.number("at"), query.words()
        event, following = drawing.event(at, words), at is None and not words
        is_a_story = following and HOST_TAG in run.tags and not request.args.get("view")
        view = "conversation" if is_a_story else query.one_of("view", VIEWS)
        offset = len(drawing.events) - 1 if following else event.offset
        line, position = drawing.line_of(event), drawing.position(offset)
        views: dict[str, Callable[[], dict[str, Any]]] = {
            "event": partial(self._event, drawing, event, descendants),
            "conversation": partial(self._conversation, drawing, offset),
            "state": lambda: {
                "page": query.page_of([*drawing.values(offset).items()], VALUES_A_PAGE)
            },
            "backtrack": partial(
                backtracking.view, self.ledger, self._setup, run, drawing, position
            ),
        }
        try:
            found = self._exploration(run.name, version, event) if view == "event" else None
            shown = {"exploration": found, "most_files": MAX_FILES} if found else views[view]()
        except LedgerError as error:  # Such as a barrier. The tree is still worth showing.
            shown = {"problem": str(error)}
        try:
            tree.check_filter(words)
        except InvalidValue as error:
            shown["not_understood"] = str(error)
        return render_template(
            "run.html",
            run=run,
            due_below=Counter(e.run for e in Overview(self.ledger).unresolved_in(descendants)),
            drawing=drawing,
            window=drawing.window(line, words),
            words=words,
            chosen=line,
            event=event,
            position=offset if drawing.graph and view != "backtrack" else position,
            following=following,
            views=VIEWS,
            view=view,
            **shown,
        )

    def _exploration(self, run: str, version: str, event: Event) -> forks.Exploration | None:
        """The one whose fork this event starts or ends."""
        if event.kind not in _OF_FORKS or event.erased:
            return None
        for found in reversed(self._explore(run, version)):
            for each in found.alternatives:
                if each.id == event.content.get("run") and each.offset <= event.offset:
                    return found
        return None

    def _event(self, drawing: Drawing, event: Event, descendants: list[RunInfo]) -> dict[str, Any]:
        if event.kind == "child_started" and not event.erased:
            named = (each for each in descendants if each.id == event.content.get("run"))
            return {"child": next(named, None)}
        if event.kind in messages.KINDS:
            return {"turns": messages.turns(event)}
        if (line := drawing.line_of(event)).event.offset == event.offset and line.unpacked:
            if isinstance(line.unpacked, graphs.Update):
                return {"update": line.unpacked}
            return {"turns": messages.turns_of(event.offset, line.unpacked)}
        if event.kind == graphs.VALUE and not event.erased:
            return {"update": graphs.Update("", {"value": drawing.graph.value_of(event)})}
        if not (effect := drawing.effects.get(event.effect or "")):
            return {}
        files = list(islice(filediff.diffs(effect), MAX_FILES + 1))
        effect, need = with_need(self.ledger, effect)
        return {"effect": effect, "need": need, "files": files, "most_files": MAX_FILES}

    def _conversation(self, drawing: Drawing, offset: int) -> dict[str, Any]:
        page = query.page_of(drawing.turns(offset)[::-1], TURNS_A_PAGE)
        effects = (each.effect for each in page.items if each.effect)
        files = {e.id: list(islice(filediff.diffs(e), FILES_A_TURN + 1)) for e in effects}
        return {"page": page, "turns": page.items[::-1], "files": files, "most_files": FILES_A_TURN}
